package simtest_test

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
			var load offerLoad
			load.run(d, 20, 2, each(trouble))
			load.Wait()
			require.Equal(t, brace.StateOpen, d.Stats().State)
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

// sentOfBurst makes calls that fail, all with ctx, and counts the attempts that p let through at once.
func sentOfBurst(ctx context.Context, p brace.Policy, calls int) int64 {
	inherit := brace.PolicyFunc(func(_ context.Context, fn callee) error { return p.Do(ctx, fn) })
	var sent atomic.Int64
	began := time.Now()
	burst(inherit, calls, func(ctx context.Context) error {
		if time.Since(began) == 0 {
			sent.Add(1)
		}
		return taking(100*ms, errBoom)(ctx)
	})
	return sent.Load()
}

func TestAPermitIsLentToOneNestedCallAndOnlyWhileItIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limitOfOne(t)
		fanOut := func(ctx context.Context) int64 { return sentOfBurst(context.WithoutCancel(ctx), p, 10) }
		var afterwards func() int64
		_ = p.Do(t.Context(), func(ctx context.Context) error {
			assert.EqualValues(t, 1, fanOut(ctx))
			afterwards = func() int64 { return fanOut(ctx) }
			return errBoom
		})
		assert.EqualValues(t, 1, afterwards(), "the limit's one permit")
	})
}

func halfOpen(t *testing.T) *brace.Breaker {
	b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: 100 * ms})
	repeat(t.Context(), 1, b, fail)
	time.Sleep(100 * ms)
	return b
}

func TestABreakersProbeDoesNotWaitAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limitOfOne(t)
		var ofFinishedCall context.Context
		repeat(t.Context(), 1, p, func(ctx context.Context) error { ofFinishedCall = context.WithoutCancel(ctx); return errBoom })
		finish := inFlight(t.Context(), p)
		for _, ctx := range []context.Context{t.Context(), ofFinishedCall} {
			probing := brace.Chain(halfOpen(t), p)
			took, err := timed(func() error { return probing.Do(ctx, fail) })
			assert.Equal(t, errBoom, err)
			assert.Zero(t, took)
		}
		assert.NoError(t, finish(nil))
	})
}

func TestAProbeLendsItsPermitToOneNestedCallToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, limit := limitOfOne(t)
		p := brace.Chain(halfOpen(t), limit)
		require.ErrorIs(t, p.Do(t.Context(), func(ctx context.Context) error { return p.Do(ctx, succeed) }), brace.ErrBreakerOpen)

		var sent int64
		_ = p.Do(t.Context(), func(ctx context.Context) error {
			sent += sentOfBurst(ctx, p, 5)
			return errBoom
		})
		assert.EqualValues(t, 1, sent)
	})
}
