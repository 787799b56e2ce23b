package window_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/window"
)

func TestCallsLeaveTheWindowButNotTheStreak(t *testing.T) {
	w := window.New(10 * time.Second)
	for _, step := range []struct {
		at           time.Duration
		failed, slow bool
		want         window.Counts
		streak       int64
	}{
		{0, true, false, window.Counts{Calls: 1, Failed: 1}, 1},
		{5 * time.Second, false, true, window.Counts{Calls: 2, Failed: 1, Slow: 1}, 0},
		{9 * time.Second, true, true, window.Counts{Calls: 3, Failed: 2, Slow: 2}, 1},
		{10 * time.Second, true, false, window.Counts{Calls: 3, Failed: 2, Slow: 2}, 2},
		{time.Hour, true, false, window.Counts{Calls: 1, Failed: 1}, 3},
	} {
		got := w.Add(step.at, step.failed, step.slow)
		assert.Equal(t, step.want, got.Counts, step.at)
		assert.Equal(t, step.streak, got.Streak, step.at)
	}
}

func TestEveryConcurrentCallIsCountedOnce(t *testing.T) {
	const callers, calls = 8, 20_000
	w := window.New(time.Second)
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for i := range calls {
				now := time.Duration(i) * 40 * time.Microsecond // 0.8 s in all
				if failed := i == calls-10; failed || !w.AddQuickly(now) {
					w.Add(now, failed, false)
				}
			}
		})
	}
	wg.Wait()
	assert.Equal(t, window.Counts{Calls: callers*calls + 1, Failed: callers}, w.Add(800*time.Millisecond, false, false).Counts)
}
