package brace_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestAdaptiveLimitAdmitsAFewCallsInAStallAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		var stall, after offerLoad
		stall.run(p, 100, 10, each(hang))
		assert.Greater(t, stall.refused.Load(), int64(850))
		assert.Equal(t, 1, l.Usage().Limit)
		stall.Wait()

		after.run(p, 100, 5, each(taking(5*ms, nil)))
		after.Wait()
		assert.Zero(t, after.refused.Load())
	})
}

func TestRetriesStayOutOfAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Retry: brace.RetryConfig{MaxAttempts: 5}})
		assert.Equal(t, 5, details(t, d.Do(t.Context(), hang)).Attempts, "a lone call")

		took, err := timed(func() error { return d.Do(t.Context(), hang) })
		require.ErrorIs(t, err, brace.ErrOverloaded)
		require.ErrorIs(t, err, brace.ErrTimeout)
		assert.Equal(t, 1, details(t, err).Attempts)
		assert.Less(t, took, 1200*ms, "there was nothing to wait for")

		require.NoError(t, d.Do(t.Context(), succeed))
		assert.NoError(t, d.Do(t.Context(), scripted(hang, succeed).run))
	})
}

func TestRetriesAfterAStallFollowTheFirstThatIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second})
		var load offerLoad
		for range 8 {
			load.call(d, scripted(hang, taking(200*ms, nil)).run)
		}
		load.Wait()
		assert.EqualValues(t, 8, load.succeeded.Load())
	})
}

func TestAdaptiveLimitForgetsAStallAfterAQuietSpell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		var stall offerLoad
		stall.run(p, 100, 5, each(hang))
		stall.Wait()
		require.Equal(t, 1, l.Usage().Limit)

		time.Sleep(31 * time.Second)
		assert.EqualValues(t, 100, burst(p, 100, taking(20*ms, nil)))
	})
}

func burst(p brace.Policy, calls int, fn callee) (succeeded int64) {
	var load offerLoad
	for range calls {
		load.call(p, fn)
	}
	load.Wait()
	return load.succeeded.Load()
}

func TestABurstSoonAfterHungCallsLosesNone(t *testing.T) {
	for _, hung := range []int{1, 4} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: time.Second})
			burst(d, 50, taking(20*ms, nil))
			burst(d, hung, hang)
			time.Sleep(2 * time.Second)
			assert.EqualValues(t, 50, burst(d, 50, taking(20*ms, nil)), "after %d hung", hung)
		})
	}
}

func TestAFewHungCallsAmongManyThatBeganWithThemAreNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		var load offerLoad
		for range 5 {
			load.call(p, hang)
		}
		burst(p, 95, taking(20*ms, nil))
		load.Wait()
		assert.Zero(t, l.Usage().Limit)
	})
}

func TestAQuickFailureEndsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second})
		repeat(t.Context(), 2, d, hang)
		assert.NoError(t, d.Do(t.Context(), scripted(fail, succeed).run))
	})
}

func TestRetriesDoNotWaitOnceNothingIsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second})
		took, _ := timed(func() error { burst(d, 6, hang); return nil })
		assert.Less(t, took, 3500*ms, "the first attempts, and two retries in turn")
	})
}

func TestAStallAtAHighRateLeavesOnePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		burst(p, 1000, hang)
		var load offerLoad
		for range 50 {
			load.call(p, hang)
		}
		synctest.Wait()
		assert.Equal(t, brace.Usage{InUse: 1, Limit: 1}, l.Usage())
		load.Wait()
	})
}

func TestCallsNestedInOneDependencyRecoverFromAStallAndFromAnOutage(t *testing.T) {
	for name, trouble := range map[string]callee{"stall": hang, "outage": fail} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: time.Second})
			burst(d, 20, trouble)
			nested := func(ctx context.Context) error {
				if err := d.Do(ctx, taking(20*ms, nil)); err != nil {
					return errors.New(err.Error()) // as %v leaves it
				}
				return nil
			}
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
		require.Positive(t, d.Stats().AdaptiveLimit.Waiting)

		took, err := timed(func() error { return d.Do(t.Context(), succeed) })
		require.NoError(t, err)
		assert.Zero(t, took)
	})
}

func TestAPlaceIsLentToOneNestedCallAndOnlyWhileItIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limited(brace.AdaptiveLimitConfig{})
		burst(p, 20, hang)
		fanOut := func(ctx context.Context) int64 {
			inherit := brace.PolicyFunc(func(_ context.Context, fn callee) error { return p.Do(context.WithoutCancel(ctx), fn) })
			var sent atomic.Int64
			burst(inherit, 10, func(ctx context.Context) error { sent.Add(1); return hang(ctx) })
			return sent.Load()
		}
		var afterwards func() int64
		_ = p.Do(t.Context(), func(ctx context.Context) error {
			assert.EqualValues(t, 1, fanOut(ctx))
			afterwards = func() int64 { return fanOut(ctx) }
			return hang(ctx)
		})
		assert.EqualValues(t, 1, afterwards(), "the one place of a stall")
	})
}

func TestAProbeLendsItsPlaceToOneNestedCallToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Breaker: brace.BreakerConfig{ConsecutiveFailures: 5, OpenFor: 100 * ms}})
		burst(d, 20, hang)
		time.Sleep(100 * ms)
		require.ErrorIs(t, d.Do(t.Context(), func(ctx context.Context) error { return d.Do(ctx, succeed) }), brace.ErrBreakerOpen)

		var sent atomic.Int64
		_ = d.Do(t.Context(), func(ctx context.Context) error {
			inherit := brace.PolicyFunc(func(_ context.Context, fn callee) error { return d.Do(ctx, fn) })
			burst(inherit, 50, func(ctx context.Context) error { sent.Add(1); return hang(ctx) })
			return hang(ctx)
		})
		assert.EqualValues(t, 1, sent.Load())
	})
}

func TestAWaiterIsNotRefusedForCallsThatAreStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		burst(p, 20, hang)
		repeat(t.Context(), 1, p, fail) // ends the stall, but not the limit
		var stuck []func(error) error
		for l.Usage().InUse < l.Usage().Limit {
			stuck = append(stuck, inFlight(t.Context(), p))
		}
		require.NotEmpty(t, stuck)

		assert.NoError(t, p.Do(t.Context(), succeed))
		for _, finish := range stuck {
			_ = finish(nil)
		}
	})
}

func TestAFewHungCallsAtAHighRateDoNotEndTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second})
		var load offerLoad
		load.run(d, 5000, 2, each(taking(20*ms, nil)))
		calls, slower := 0, taking(400*ms, nil)
		load.run(d, 5000, 3, func() callee {
			if calls++; calls%100 == 0 && calls < 1000 {
				return scripted(hang, slower).run
			}
			return slower
		})
		load.Wait()
		assert.Zero(t, load.refused.Load())
	})
}

func TestImpatientCallersMakeNoStall(t *testing.T) {
	for deadline, fairTime := range map[time.Duration]time.Duration{80 * ms: 0, 150 * ms: 200 * ms} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Breaker: brace.BreakerConfig{FairTime: fairTime}})
			var impatient offerLoad
			impatient.run(brace.Chain(brace.NewDeadline(deadline), d), 100, 10, each(taking(200*ms, nil)))
			assert.EqualValues(t, 100, burst(d, 100, taking(200*ms, nil)), "deadlines of %v", deadline)
			impatient.Wait()
		})
	}
}
