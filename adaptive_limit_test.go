package brace_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func limited(cfg brace.AdaptiveLimitConfig) (*brace.AdaptiveLimit, brace.Policy) {
	cfg.Timeout = time.Second
	l := brace.NewAdaptiveLimit(cfg)
	return l, brace.Chain(l, brace.NewTimeout(cfg.Timeout))
}

// offerLoad counts what becomes of calls made at a steady rate.
type offerLoad struct {
	sync.WaitGroup
	succeeded, refused atomic.Int64
}

func (o *offerLoad) call(p brace.Policy, fn callee) {
	o.Go(func() {
		switch err := p.Do(context.Background(), fn); {
		case err == nil:
			o.succeeded.Add(1)
		case errors.Is(err, brace.ErrOverloaded):
			o.refused.Add(1)
		}
	})
}

func (o *offerLoad) run(p brace.Policy, perSecond, seconds int, next func() callee) {
	for range perSecond * seconds {
		o.call(p, next())
		time.Sleep(time.Second / time.Duration(perSecond))
	}
}

// oneWorker serves calls in order, even those whose caller has left.
func oneWorker(service time.Duration) func() callee {
	var mu sync.Mutex
	freeAt := time.Now()
	return func() callee {
		return func(ctx context.Context) error {
			mu.Lock()
			wait := max(time.Until(freeAt), 0) + service
			freeAt = time.Now().Add(wait)
			mu.Unlock()
			return taking(wait, nil)(ctx)
		}
	}
}

func TestAdaptiveLimitRefusesNothingOnAHealthyDependency(t *testing.T) {
	for name, tc := range map[string]struct {
		usual, rare time.Duration
	}{
		"quick":                  {20 * ms, 20 * ms},
		"heavy tail":             {18 * ms, 900 * ms},
		"close to the timeout":   {880 * ms, 880 * ms},
		"a few hang to time out": {20 * ms, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, p := limited(brace.AdaptiveLimitConfig{})
				random := rand.New(rand.NewPCG(1, 1))
				next := func() callee {
					if random.Float64() < 0.05 {
						return taking(tc.rare, nil)
					}
					return taking(tc.usual+time.Duration(random.Int64N(int64(tc.usual/10))), nil)
				}
				var load offerLoad
				for range 500 { // a burst from a cold start
					load.call(p, next())
				}
				load.run(p, 50, 10, next)
				load.run(p, 500, 3, next)
				load.Wait()
				assert.Zero(t, load.refused.Load())
				assert.Equal(t, brace.Usage{}, l.Usage())
			})
		})
	}
}

func TestAdaptiveLimitHoldsAnOverloadedDependencyAtCapacityThenLetsGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		server := oneWorker(10 * ms)
		var overload, after offerLoad
		overload.run(p, 200, 20, server)
		assert.InDelta(t, 70, l.Usage().Limit, 10, "70% of the timeout, at 100 calls a second")
		overload.Wait()
		assert.Greater(t, overload.succeeded.Load(), int64(1900))

		after.run(p, 50, 5, server)
		after.Wait()
		assert.Zero(t, after.refused.Load())
		assert.Zero(t, l.Usage().Limit)
	})
}

func TestAdaptiveLimitAdmitsAFewCallsInAStallAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		var stall, after offerLoad
		stall.run(p, 100, 10, func() callee { return hang })
		assert.Greater(t, stall.refused.Load(), int64(850))
		assert.Equal(t, 1, l.Usage().Limit)
		stall.Wait()

		after.run(p, 100, 5, func() callee { return taking(5*ms, nil) })
		after.Wait()
		assert.Zero(t, after.refused.Load())
	})
}

func TestAdaptiveLimitLetsAFewCallsWaitIfTheyHaveTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		var load offerLoad
		defer load.Wait()
		load.run(p, 200, 10, oneWorker(10*ms))
		fill := func(ctx context.Context, fn callee) {
			go func() { _ = p.Do(ctx, fn) }()
			synctest.Wait()
		}
		for l.Usage().Waiting > 0 {
			time.Sleep(ms)
		}
		ctx, cancel := context.WithCancel(t.Context())
		for l.Usage().Waiting == 0 {
			fill(ctx, hang)
		}

		took, err := timed(func() error { return p.Do(within(t, time.Second), explode) })
		require.ErrorIs(t, err, brace.ErrOverloaded)
		assert.Zero(t, took, "waiting would have cut the attempt short")

		for range 20 {
			fill(ctx, hang)
		}
		assert.Equal(t, 8, l.Usage().Waiting)
		took, err = timed(func() error { return p.Do(t.Context(), explode) })
		require.ErrorIs(t, err, brace.ErrOverloaded)
		assert.True(t, brace.NotSent(err))
		assert.Zero(t, took)

		cancel()
		synctest.Wait()
		assert.Zero(t, l.Usage().Waiting)
	})
}

func TestAdaptiveLimitThatObservesOrIsOffRefusesNothing(t *testing.T) {
	for _, cfg := range []brace.AdaptiveLimitConfig{{ObserveOnly: true}, {Disabled: true}} {
		synctest.Test(t, func(t *testing.T) {
			var events eventLog
			var load offerLoad
			_, p := limited(cfg)
			load.run(brace.Observe("payments", p, events.observers()...), 100, 3, func() callee { return hang })
			load.Wait()
			assert.Zero(t, load.refused.Load())
			assert.Equal(t, cfg.ObserveOnly, len(events.of(brace.EventWouldRefuse)) > 0)
		})
	}
}

func TestAdaptiveLimitReleasesOnPanic(t *testing.T) {
	l := brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{})
	assert.Panics(t, func() { _ = l.Do(t.Context(), explode) })
	assert.Zero(t, l.Usage().InUse)
}

func TestAdaptiveLimitDoesNotAllocate(t *testing.T) {
	l, ctx := brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{}), t.Context()
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _ = l.Do(ctx, succeed) }))
}
