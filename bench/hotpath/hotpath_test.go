package hotpath_test

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bench/hotpath"
)

func each(b *testing.B, cases map[string]hotpath.Wrapper, callers int, refused bool) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		b.Run(name, func(b *testing.B) { hotpath.Run(b, cases[name](hotpath.Watchful), callers, refused) })
	}
}

func BenchmarkSerial(b *testing.B)   { each(b, hotpath.Successes, 1, false) }
func BenchmarkParallel(b *testing.B) { each(b, hotpath.Successes, runtime.NumCPU(), false) }
func BenchmarkRefusal(b *testing.B)  { each(b, hotpath.Refusals, 1, true) }

func BenchmarkInFlight(b *testing.B) {
	for _, name := range []string{"three/brace", "three/failsafe", "standard/brace", "standard/failsafe", "timeout/context"} {
		for _, callers := range []int{10, 100, 1000, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", name, callers), func(b *testing.B) {
				hotpath.Run(b, hotpath.Successes[name](hotpath.Yielding), callers, false)
			})
		}
	}
}

func TestEveryCaseDoesWhatItsNameSays(t *testing.T) {
	runs := func(wrap hotpath.Wrapper) (n int, err error) {
		err = wrap(func(context.Context) error { n++; return nil })(t.Context())
		return n, err
	}
	for name, wrap := range hotpath.Successes {
		n, err := runs(wrap)
		assert.NoError(t, err, name)
		assert.Equal(t, 1, n, name)
	}
	for name, wrap := range hotpath.Refusals {
		n, err := runs(wrap)
		assert.Error(t, err, name)
		assert.Zero(t, n, name)
	}
}
