package brace_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestCallsNestedInOneDependencyRecoverFromAStallAndFromAnOutage(t *testing.T) {
	for name, trouble := range map[string]callee{"stall": hang, "outage": fail} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: time.Second})
			burst(d, 20, trouble)
			nested := func(ctx context.Context) error { return flat(d.Do(ctx, taking(20*ms, nil))) }
			var err error
			for range 10 {
				time.Sleep(500 * ms)
				err = d.Do(t.Context(), nested)
			}
			assert.NoError(t, err, name)
		})
	}
}

func TestABreakersProbeDoesNotWaitAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Breaker: brace.BreakerConfig{FailureCount: 3, OpenFor: 100 * ms}})
		var load offerLoad
		defer load.Wait()
		load.run(d, 100, 3, each(taking(20*ms, nil)))
		for d.Breaker().State() != brace.StateHalfOpen {
			load.call(d, hang)
			time.Sleep(10 * ms)
		}
		require.GreaterOrEqual(t, d.Stats().AdaptiveLimit.InUse, d.Stats().AdaptiveLimit.Limit)
		require.Positive(t, d.Stats().AdaptiveLimit.Limit)

		took, err := timed(func() error { return d.Do(t.Context(), succeed) })
		require.NoError(t, err)
		assert.Zero(t, took)
	})
}

// sentOfBurst makes calls that hang, all with ctx, and counts the attempts that p let through at once.
func sentOfBurst(ctx context.Context, p brace.Policy, calls int) int64 {
	inherit := brace.PolicyFunc(func(_ context.Context, fn callee) error { return p.Do(ctx, fn) })
	var sent atomic.Int64
	began := time.Now()
	burst(inherit, calls, func(ctx context.Context) error {
		if time.Since(began) == 0 {
			sent.Add(1)
		}
		return hang(ctx)
	})
	return sent.Load()
}

func TestAPermitIsLentToOneNestedCallAndOnlyWhileItIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limited(brace.AdaptiveLimitConfig{})
		burst(p, 20, hang)
		fanOut := func(ctx context.Context) int64 { return sentOfBurst(context.WithoutCancel(ctx), p, 10) }
		var afterwards func() int64
		_ = p.Do(t.Context(), func(ctx context.Context) error {
			assert.EqualValues(t, 1, fanOut(ctx))
			afterwards = func() int64 { return fanOut(ctx) }
			return hang(ctx)
		})
		time.Sleep(time.Second)
		assert.EqualValues(t, 1, afterwards(), "the one permit of a stall")
	})
}

func TestAProbeLendsItsPermitToOneNestedCallToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Breaker: brace.BreakerConfig{ConsecutiveFailures: 5, OpenFor: 100 * ms}})
		burst(d, 20, hang)
		time.Sleep(100 * ms)
		require.ErrorIs(t, d.Do(t.Context(), func(ctx context.Context) error { return d.Do(ctx, succeed) }), brace.ErrBreakerOpen)

		var sent int64
		_ = d.Do(t.Context(), func(ctx context.Context) error {
			sent += sentOfBurst(ctx, d, 50)
			return hang(ctx)
		})
		assert.EqualValues(t, 1, sent)
	})
}

func TestAProbePassesTheLimitWithTheContextOfAFinishedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limited(brace.AdaptiveLimitConfig{})
		burst(p, 20, hang)
		kept := make(chan context.Context, 1)
		repeat(t.Context(), 1, p, func(ctx context.Context) error { kept <- context.WithoutCancel(ctx); return hang(ctx) })
		finish := inFlight(t.Context(), p)

		b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: 100 * ms})
		repeat(t.Context(), 1, b, fail)
		time.Sleep(100 * ms)
		assert.NoError(t, brace.Chain(b, p).Do(<-kept, succeed))
		_ = finish(nil)
	})
}
