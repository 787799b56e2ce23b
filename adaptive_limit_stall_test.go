package brace_test

import (
	"context"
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
		assert.Equal(t, 1, l.Usage().Limit)
		stall.Wait()
		assert.Greater(t, stall.refused.Load(), int64(850))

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

		time.Sleep(7 * time.Second)
		assert.Zero(t, l.Usage().Limit)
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
		assert.Less(t, took, 3500*ms, "the first attempts, and two retries")
	})
}

func TestAStallAtAHighRateLeavesOnePermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		burst(p, 1000, hang)
		var load offerLoad
		for range 50 {
			load.call(p, hang)
		}
		synctest.Wait()
		assert.Equal(t, brace.Usage{InUse: 1, Waiting: 49, Limit: 1}, l.Usage())
		load.Wait()
	})
}

// stuck returns a limit that is full of calls that ignore their context.
func stuck(t *testing.T) brace.Policy {
	_, p := stalled()
	finish := inFlight(t.Context(), p)
	t.Cleanup(func() { _ = finish(nil) })
	return p
}

// stalled returns a limit of one call, with none in flight.
func stalled() (*brace.AdaptiveLimit, brace.Policy) {
	l, p := limited(brace.AdaptiveLimitConfig{})
	burst(p, 20, hang)
	return l, p
}

func TestAWaiterIsNotRefusedForCallsThatAreStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.NoError(t, stuck(t).Do(t.Context(), succeed))
	})
}

func TestAWaiterThatGivesUpLeavesTheWayPastStuckCallsToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := stuck(t)
		assert.ErrorIs(t, p.Do(cancelledAfter(t, 900*ms), succeed), brace.ErrOverloaded)
		time.Sleep(100 * ms)
		assert.NoError(t, p.Do(within(t, 500*ms), succeed))
	})
}

func TestAPatientCallGetsPastStuckCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := stuck(t)
		took, err := timed(func() error { return p.Do(brace.Patient(t.Context()), succeed) })
		require.NoError(t, err)
		assert.Equal(t, time.Second, took)
	})
}

func TestAPatientCallIsNotHeldBackForItsOwnTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, began := newDependency(t, brace.Config{Timeout: time.Second}), time.Now()
		assert.NoError(t, d.Do(brace.Patient(t.Context()), func(ctx context.Context) error {
			if time.Since(began) < 2*time.Minute {
				return hang(ctx)
			}
			return nil
		}))
	})
}

func TestAFewHungCallsAtAHighRateGetNoneRefused(t *testing.T) {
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
