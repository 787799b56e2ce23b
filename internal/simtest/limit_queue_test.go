package simtest_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// in makes every call through p with ctx.
func in(ctx context.Context, p brace.Policy) brace.Policy {
	return brace.PolicyFunc(func(_ context.Context, fn callee) error { return p.Do(ctx, fn) })
}

func TestAdaptiveLimitKeepsLatencyNearTheDependencysOwnWhateverTheTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{200 * ms, time.Second, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: timeout})
			var mu sync.Mutex
			var latencies []time.Duration
			measured := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
				took, err := timed(func() error { return d.Do(ctx, fn) })
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					latencies = append(latencies, took)
				}
				return err
			})
			server := workers(4, func() time.Duration { return 20 * ms })
			var load offerLoad
			load.run(d, 100, 3, server)
			load.run(d, 400, 3*int(timeout/time.Second), server) // Calls are served in order at first.
			load.run(measured, 400, 10, server)
			load.Wait()

			require.Greater(t, len(latencies), 1900, "95%% of capacity, with a timeout of %v", timeout)
			slices.Sort(latencies)
			assert.LessOrEqual(t, latencies[len(latencies)/2], 60*ms, "with a timeout of %v", timeout)
		})
	}
}

func TestAdaptiveLimitShedsLowPrioritiesAndBusyTenantsFirst(t *testing.T) {
	for name, flood := range map[string]context.Context{
		"priority": brace.WithPriority(t.Context(), brace.PriorityBackground),
		"tenant":   brace.WithTenant(t.Context(), "noisy"),
	} {
		synctest.Test(t, func(t *testing.T) {
			_, p := limited(brace.AdaptiveLimitConfig{})
			server := workers(10, func() time.Duration { return 20 * ms })
			var quiet, noisy offerLoad
			quiet.run(p, 100, 2, server)
			noisy.Go(func() { noisy.run(in(context.WithoutCancel(flood), p), 1000, 5, server) })
			quiet.run(p, 100, 5, server)
			quiet.Wait()
			noisy.Wait()
			assert.EqualValues(t, 700, quiet.succeeded.Load(), name)
			assert.InDelta(t, 2000, noisy.succeeded.Load(), 200, "%s: it gets what the others leave", name)
		})
	}
}

func TestAdaptiveLimitLetsAtMost10000CallsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limitOfOne(t)
		var load offerLoad
		for range 1 + 10_100 {
			load.call(p, hang)
		}
		synctest.Wait()
		assert.Equal(t, 10_000, l.Usage().Waiting)
		assert.EqualValues(t, 100, load.refused.Load())

		time.Sleep(time.Second + ms)
		assert.Zero(t, l.Usage().Waiting)
		load.Wait()
	})
}

func TestACallWaitsAtTheAdaptiveLimitOnlyWhileItCouldStillFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limitOfOne(t)
		finish := inFlight(t.Context(), p)
		defer func() { _ = finish(nil) }()

		for deadline, wait := range map[time.Duration]time.Duration{350 * ms: 0, 700 * ms: 300 * ms} {
			took, err := timed(func() error { return p.Do(within(t, deadline), explode) })
			require.ErrorIs(t, err, brace.ErrOverloaded)
			assert.True(t, brace.NotSent(err))
			assert.Equal(t, wait, took)
		}

		err := p.Do(cancelledAfter(t, 10*ms), explode)
		require.ErrorIs(t, err, brace.ErrOverloaded)
		require.ErrorIs(t, err, context.Canceled)
		assert.Zero(t, l.Usage().Waiting)
	})
}

func TestCallsAreServedInOrderUntilOneHasWaitedAllOfItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limitOfOne(t)
		unanswered := brace.Mark(errBoom, brace.Verdict{Outcome: brace.Neutral})
		order := func() (served []int) {
			finish := inFlight(t.Context(), p)
			var calls sync.WaitGroup
			for i := range 3 {
				calls.Go(func() {
					_ = p.Do(t.Context(), func(context.Context) error { served = append(served, i); return unanswered })
				})
				synctest.Wait()
			}
			_ = finish(unanswered)
			calls.Wait()
			return served
		}
		assert.Equal(t, []int{0, 1, 2}, order())

		finish := inFlight(t.Context(), p)
		require.ErrorIs(t, p.Do(t.Context(), explode), brace.ErrOverloaded)
		_ = finish(brace.Mark(errBoom, brace.Verdict{Outcome: brace.Neutral}))
		assert.Equal(t, []int{2, 1, 0}, order())

		time.Sleep(1001 * ms)
		assert.Equal(t, []int{0, 1, 2}, order(), "no call has been lost for a timeout")
	})
}
