package overload_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/brace-go/brace/internal/overload"
	"github.com/brace-go/brace/internal/queue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

func TestMostCallsOfABusyLimiterAreNotTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := overload.NewLimiter(time.Second)
		timed := func(calls int, gap time.Duration) (n int) {
			for range calls {
				p, _ := l.TryAcquire()
				if p != (overload.Permit{}) {
					n++
				}
				l.Release(p, overload.Answered)
				time.Sleep(gap)
			}
			return n
		}
		assert.InDelta(t, 256+10_000/17, timed(10_000, 0), 20)
		assert.InDelta(t, 100, timed(100, time.Second), 16, "and all again once it is quiet")
	})
}

func TestNoPermitOrWaiterIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 100 * ms
		l, began := overload.NewLimiter(timeout), time.Now()
		var refused atomic.Int64
		var callers sync.WaitGroup
		for seed := range uint64(50) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for time.Since(began) < 4*time.Second {
					p, ok := acquire(l, random)
					if !ok {
						refused.Add(1)
						continue
					}
					// It is quick, queues, is quick and hangs, for a second each.
					inFlight, _, _ := l.Usage()
					queued := min(time.Duration(inFlight)*3*ms, 5*ms+time.Since(began)%time.Second/5)
					took := []time.Duration{5 * ms, queued, 5 * ms, timeout}[time.Since(began)/time.Second%4]
					outcome := overload.Answered
					if time.Sleep(min(took, timeout)); took >= timeout {
						outcome = overload.Unanswered
					}
					l.Release(p, outcome)
				}
			})
		}
		callers.Wait()
		inFlight, waiting, _ := l.Usage()
		assert.Zero(t, inFlight)
		assert.Zero(t, waiting)
		assert.Positive(t, refused.Load(), "the limit never came on")
	})
}

func acquire(l *overload.Limiter, random *rand.Rand) (overload.Permit, bool) {
	if random.IntN(50) == 0 {
		return l.Force(), true
	}
	if p, ok := l.TryAcquire(); ok {
		return p, true
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(1+random.IntN(20))*ms)
	defer cancel()
	p, err := l.Wait(ctx, queue.Class{Priority: int8(random.IntN(3))})
	return p, err == nil
}
