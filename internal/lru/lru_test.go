package lru_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/internal/lru"
)

func TestListAgreesWithASliceInOrderOfUse(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var list lru.List[int, int]
	var order []int
	values := make(map[int]int)

	for step := range 5000 {
		key := rng.IntN(8)
		order = slices.DeleteFunc(order, func(k int) bool { return k == key })
		switch rng.IntN(3) {
		case 0:
			list.Put(key, step)
			values[key] = step
		case 1:
			list.Delete(key)
			delete(values, key)
		default:
			got, found := list.Get(key)
			want, present := values[key]
			require.Equal(t, present, found)
			require.Equal(t, want, got)
		}
		if _, present := values[key]; present {
			order = append(order, key)
		}

		require.Len(t, order, list.Len())
		require.Equal(t, slices.Sorted(maps.Values(values)), slices.Sorted(slices.Values(list.Values())))
		if len(order) > 0 {
			oldest, _ := list.Oldest()
			require.Equal(t, order[0], oldest)
		}
	}
}
