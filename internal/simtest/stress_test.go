package simtest_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

func TestChaosEndsWithNothingHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxConcurrent = 8
		cfg := brace.Config{
			Name:     "payments",
			Timeout:  20 * ms,
			Deadline: 50 * ms,
			SendKeys: true,
			Retry:    brace.RetryConfig{BaseDelay: ms},
			Breaker:  brace.BreakerConfig{Window: 100 * ms, OpenFor: 5 * ms},
			Bulkhead: brace.BulkheadConfig{MaxConcurrent: maxConcurrent, MaxQueue: 4, MaxWait: 5 * ms},
		}
		d := newDependency(t, cfg)
		g := brace.NewGroup(brace.GroupConfig{Member: cfg, MaxMembers: 3, MaxConcurrent: maxConcurrent})
		hedger := hedgeAfter(2 * ms)
		var unclosed atomic.Int64 // results made, less those returned or discarded

		callOnce := func(rng *rand.Rand) {
			defer func() { _ = recover() }()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			defer time.AfterFunc(time.Duration(rng.IntN(40))*ms, cancel).Stop()

			p := []brace.Policy{d, brace.Chain(passThrough, d), g.For(strconv.Itoa(rng.IntN(5)))}[rng.IntN(3)]
			fn := []callee{
				succeed, taking(ms, nil), taking(3*ms, nil), taking(ms, errBoom), hang, explode,
				returning(brace.Permanent(errBoom)), func(context.Context) error { runtime.Goexit(); return nil },
			}[rng.IntN(8)]
			switch rng.IntN(3) {
			case 0:
				_ = p.Do(ctx, fn)
			case 1:
				_, release, _ := brace.Open(ctx, p, yielding(1, fn))
				time.Sleep(time.Duration(rng.IntN(25)) * ms)
				release()
			default:
				n, release, _ := brace.Hedge(ctx, p, hedger, func(ctx context.Context) (int64, error) {
					if err := fn(ctx); err != nil {
						return 0, err
					}
					unclosed.Add(1)
					return 1, nil
				}, func(n int64) { unclosed.Add(-n) })
				unclosed.Add(-n)
				release()
			}
		}

		var callers sync.WaitGroup
		for seed := range uint64(32) {
			callers.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 1))
				for range 200 {
					var call sync.WaitGroup // its own goroutine, for Goexit
					call.Go(func() { callOnce(rng) })
					call.Wait()
					time.Sleep(ms)
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Second)

		assert.Zero(t, unclosed.Load())
		assert.Zero(t, d.Stats().AdaptiveLimit.InUse)
		for _, s := range []brace.Stats{d.Stats(), g.Stats()} {
			assert.Equal(t, brace.Usage{Limit: maxConcurrent}, s.Bulkhead)
			assert.NotContains(t, []uint64{s.Retries, s.Timeouts, s.Refusals, s.Hedges}, uint64(0), "the chaos reached everything")
		}
		assert.NoError(t, d.Do(t.Context(), succeed), "no probe slot is stuck")
		for i := range 5 {
			assert.NoError(t, g.For(strconv.Itoa(i)).Do(t.Context(), succeed))
		}
	})
}
