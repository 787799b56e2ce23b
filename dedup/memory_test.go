package dedup_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/dedup/storetest"
)

func TestMemoryStoreConforms(t *testing.T) {
	storetest.Run(t, storetest.Config{Store: dedup.NewMemoryStore(dedup.MemoryConfig{}), Strict: true})
}

func TestFullMemoryStoreRefusesNewKeysAndKeepsOldOnes(t *testing.T) {
	for name, cfg := range map[string]dedup.MemoryConfig{
		"records": {MaxRecords: 3},
		"bytes":   {MaxBytes: 4400},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runner := dedup.NewRunner(dedup.NewMemoryStore(cfg), dedup.Config{TTL: time.Hour})
				receipt := strings.Repeat("r", 1000)
				for _, key := range []string{"a", "b", "c"} {
					_, err := runner.Do(t.Context(), order(key), returns(receipt))
					require.NoError(t, err)
					time.Sleep(time.Minute)
				}

				_, err := runner.Do(t.Context(), order("d"), mustNotRun(t))
				assert.ErrorIs(t, err, dedup.ErrStoreFailure)
				assert.ErrorIs(t, err, dedup.ErrStoreFull)
				assertReplays(t, runner, "a", receipt)

				time.Sleep(57 * time.Minute) // only a has expired
				_, err = runner.Do(t.Context(), order("d"), returns(receipt))
				assert.NoError(t, err)
				_, err = runner.Do(t.Context(), order("e"), mustNotRun(t))
				assert.ErrorIs(t, err, dedup.ErrStoreFull)
				assertReplays(t, runner, "b", receipt)
			})
		})
	}
}

func TestResultThatDoesNotFitTheStoreIsRecordedAsDone(t *testing.T) {
	runner := dedup.NewRunner(dedup.NewMemoryStore(dedup.MemoryConfig{MaxBytes: 1024}), dedup.Config{})
	first, err := runner.Do(t.Context(), order("k"), returns(strings.Repeat("r", 2000)))
	require.NoError(t, err)
	assert.Len(t, first.Value, 2000)
	assert.Equal(t, dedup.Executed, first.Outcome)

	_, err = runner.Do(t.Context(), order("k"), mustNotRun(t))
	assert.ErrorIs(t, err, dedup.ErrResultTooLarge)
}

func TestReleasedKeysGiveTheirRoomBack(t *testing.T) {
	runner := dedup.NewRunner(dedup.NewMemoryStore(dedup.MemoryConfig{MaxRecords: 1, MaxBytes: 1024}), dedup.Config{})
	for i := range 100 {
		_, err := runner.Do(t.Context(), order(strconv.Itoa(i)), func(ctx context.Context) ([]byte, error) {
			dedup.Release(ctx)
			return nil, nil
		})
		require.NoError(t, err)
	}
}

func TestFullMemoryStoreHoldsNoMoreThanMaxBytes(t *testing.T) {
	const maxBytes = 4 << 20
	liveHeap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	for _, size := range []int{0, 100, 5000} {
		for _, scopes := range []int{1, maxBytes} {
			before := liveHeap()
			runner := dedup.NewRunner(dedup.NewMemoryStore(dedup.MemoryConfig{MaxBytes: maxBytes}), dedup.Config{})
			work := returns(strings.Repeat("r", size))
			var err error
			for i := 0; err == nil && i < maxBytes/100; i++ {
				_, err = runner.Do(t.Context(), dedup.Request{Scope: strconv.Itoa(i % scopes), Key: strconv.Itoa(i)}, work)
			}
			require.ErrorIs(t, err, dedup.ErrStoreFull)
			assert.Less(t, liveHeap()-before, maxBytes, "results of %d bytes, up to %d scopes", size, scopes)
			runtime.KeepAlive(runner)
		}
	}
}

// flood sends new keys of one scope, and returns how many ran before one was refused.
func flood(t *testing.T, runner *dedup.Runner, scope string, fn work) int {
	for n := 0; ; n++ {
		if _, err := runner.Do(t.Context(), dedup.Request{Scope: scope, Key: strconv.Itoa(n)}, fn); err != nil {
			require.ErrorIs(t, err, dedup.ErrStoreFull)
			return n
		}
	}
}

func requireRoomForAnotherScope(t *testing.T, runner *dedup.Runner) {
	t.Helper()
	receipt := strings.Repeat("r", 2000)
	for i := range 20 {
		_, err := runner.Do(t.Context(), order(strconv.Itoa(i)), returns(receipt))
		require.NoError(t, err)
		assertReplays(t, runner, strconv.Itoa(i), receipt)
	}
}

func TestScopeThatFillsTheMemoryStoreLeavesRoomForOthers(t *testing.T) {
	small := dedup.MemoryConfig{MaxBytes: 8 << 20}
	for name, tc := range map[string]struct {
		cfg          dedup.MemoryConfig
		scopes, size int
	}{
		"large results":  {dedup.MemoryConfig{}, 1, 900 << 10},
		"empty results":  {dedup.MemoryConfig{MaxBytes: 2 << 20}, 1, 0},
		"several scopes": {small, 4, 10_000},
	} {
		t.Run(name, func(t *testing.T) {
			runner := dedup.NewRunner(dedup.NewMemoryStore(tc.cfg), dedup.Config{})
			for scope := range tc.scopes {
				assert.Positive(t, flood(t, runner, strconv.Itoa(scope), returns(strings.Repeat("r", tc.size))))
			}
			requireRoomForAnotherScope(t, runner)
		})
	}
	t.Run("results that arrive together", func(t *testing.T) {
		runner := dedup.NewRunner(dedup.NewMemoryStore(small), dedup.Config{})
		var nest func(n int)
		nest = func(n int) { // every key is claimed before the first result is stored
			_, err := runner.Do(t.Context(), dedup.Request{Scope: "busy", Key: strconv.Itoa(n)}, func(context.Context) ([]byte, error) {
				if n < 1000 {
					nest(n + 1)
				}
				return make([]byte, 10_000), nil
			})
			require.NoError(t, err)
		}
		nest(0)
		requireRoomForAnotherScope(t, runner)
	})
}

func TestDefaultMemoryStoreHoldsADayOfOneKeyASecondAt2KB(t *testing.T) {
	const scale = 64 // a smaller store fills sooner
	runner := dedup.NewRunner(dedup.NewMemoryStore(dedup.MemoryConfig{MaxBytes: 256 << 20 / scale}), dedup.Config{})
	keys := scale * flood(t, runner, "shop", returns(strings.Repeat("r", 2000)))
	assert.Equal(t, 1, keys/(24*60*60), "%d keys", keys)
}
