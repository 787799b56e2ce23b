package adaptive_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/adaptive"
)

func TestEveryTicketIsCountedOnceUnderStress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 20 * time.Millisecond
		l, start := adaptive.New(timeout, timeout/2), time.Now()
		var waited, refused atomic.Int64
		var callers sync.WaitGroup
		for seed := range uint64(100) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				// Whole milliseconds make releases, cancellations and timers coincide.
				upTo := func(n int) time.Duration { return time.Duration(1+random.IntN(n)) * time.Millisecond }
				for time.Since(start) < time.Second {
					repeat := random.IntN(4) == 0
					ticket, ok := l.Acquire(repeat)
					if !ok {
						ctx, cancel := context.WithCancel(t.Context())
						time.AfterFunc(upTo(30), cancel)
						if ticket, ok = l.Wait(ctx, repeat); !ok {
							refused.Add(1)
							time.Sleep(upTo(5))
							continue
						}
						waited.Add(1)
					}
					if healthy := time.Since(start)/(250*time.Millisecond)%2 == 0; healthy {
						time.Sleep(upTo(2))
						l.Release(t.Context(), ticket, adaptive.Answered)
					} else {
						time.Sleep(timeout - upTo(4))
						l.Release(t.Context(), ticket, adaptive.Result(random.IntN(5)))
					}
				}
			})
		}
		callers.Wait()

		inFlight, waiting, _ := l.Usage()
		assert.Zero(t, inFlight)
		assert.Zero(t, waiting)
		assert.Positive(t, waited.Load())
		assert.Positive(t, refused.Load())
	})
}

func TestStuckCallsCannotShutTheDoor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, admitted := adaptive.New(time.Second, 100*time.Millisecond), 0
		for i := range 1500 {
			if _, ok := l.Acquire(false); ok && i >= 500 {
				admitted++
			}
			time.Sleep(10 * time.Millisecond)
		}
		assert.InDelta(t, 10, admitted, 1, "one for each timeout")
	})
}

func TestStateIsSmall(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(adaptive.Limit{}), uintptr(1152))
}

func BenchmarkAcquireRelease(b *testing.B) {
	l := adaptive.New(time.Second, 100*time.Millisecond)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if ticket, ok := l.Acquire(false); ok {
				l.Release(b.Context(), ticket, adaptive.Answered)
			}
		}
	})
}
