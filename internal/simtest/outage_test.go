package simtest_test

import (
	"context"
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

func TestNewsBreakerOpensWithinASecondOfAnOutage(t *testing.T) {
	for name, trouble := range map[string]callee{"refused": fail, "slow to fail": taking(300*ms, errBoom), "hangs": hang} {
		for _, perSecond := range []int{100, 2000} {
			synctest.Test(t, func(t *testing.T) {
				var log eventLog
				d := newDependency(t, brace.Config{Timeout: 500 * ms, Observers: log.observers()})
				var load offerLoad
				defer load.Wait()
				load.run(d, perSecond, 2, each(taking(20*ms, nil)))
				load.run(d, perSecond, 1, each(trouble))
				assert.NotEmpty(t, log.of(brace.EventStateChange), "%s at %d calls/s", name, perSecond)
			})
		}
	}
}

func TestNewsBreakerStaysClosedThroughAPartialFailure(t *testing.T) {
	for name, tc := range map[string]struct {
		perSecond, seconds int
		share              float64
		bad, good          callee
	}{
		"a shard fails":    {500, 10, 0.6, fail, taking(20*ms, nil)},
		"nearly all fail":  {500, 10, 0.9, fail, taking(20*ms, nil)},
		"in thin traffic":  {10, 200, 0.5, fail, taking(20*ms, nil)},
		"a shard hangs":    {500, 10, 0.7, hang, taking(20*ms, nil)},
		"answers are slow": {100, 10, 0.6, fail, taking(300*ms, nil)},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: time.Second, AdaptiveLimit: brace.AdaptiveLimitConfig{Disabled: true}})
			random := rand.New(rand.NewPCG(1, 1))
			var load offerLoad
			load.run(d, tc.perSecond, tc.seconds, func() callee {
				if random.Float64() < tc.share {
					return tc.bad
				}
				return tc.good
			})
			assert.Zero(t, d.Stats().StateChanges, name)
			load.Wait()
		})
	}
}

func TestOneRequestIsOnePieceOfEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Retry: steady(100 * ms)})
		repeat(t.Context(), 9, d, fail)
		assert.Equal(t, brace.StateClosed, d.Stats().State)
		repeat(t.Context(), 1, d, fail)
		assert.Equal(t, "outage", d.Breaker().Reason())
	})
}

// stall opens a result, and reads it until its time is up.
func stall(ctx context.Context, p brace.Policy) (opened bool) {
	attempt, release, err := brace.Open(ctx, p, ownContext)
	defer release()
	if err == nil {
		<-attempt.Done()
		brace.FailResult(attempt, &brace.Error{Reason: brace.ErrTimeout})
	}
	return err == nil
}

func TestResultsThatFailLaterCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, rule := range []brace.BreakerConfig{{}, {ConsecutiveFailures: 5}, {FailureRate: 0.5}} {
			for _, gap := range []time.Duration{20 * ms, 100 * ms, 2 * time.Second} {
				d := newDependency(t, brace.Config{Timeout: time.Second, Breaker: rule, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 99}})
				var calls sync.WaitGroup
				var stalled atomic.Uint64
				for range 40 {
					calls.Go(func() {
						if stall(t.Context(), brace.PolicyFunc(d.Do)) {
							stalled.Add(1)
						}
					})
					time.Sleep(gap)
				}
				calls.Wait()
				s := d.Stats()
				assert.Equal(t, stalled.Load(), s.Failures, "%+v, %v apart", rule, gap)
				assert.Equal(t, stalled.Load(), s.Timeouts, "%+v, %v apart", rule, gap)
				assert.Positive(t, s.StateChanges, "%+v, %v apart", rule, gap)
			}
		}
	})
}

func TestAResultThatIsReleasedOrCancelledHasNotFailed(t *testing.T) {
	d := newDependency(t, brace.Config{Breaker: brace.BreakerConfig{ConsecutiveFailures: 1}})
	for _, end := range []func(attempt context.Context, cancel, release func()){
		func(attempt context.Context, _, release func()) { release(); brace.FailResult(attempt, errBoom) },
		func(attempt context.Context, cancel, _ func()) { cancel(); brace.FailResult(attempt, errBoom) },
		func(attempt context.Context, _, _ func()) { brace.FailResult(attempt, brace.Permanent(errBoom)) },
		func(attempt context.Context, _, _ func()) { brace.FailResult(attempt, nil) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		attempt, release, err := brace.Open(ctx, d, ownContext)
		require.NoError(t, err)
		end(attempt, cancel, release)
		release()
		cancel()
	}
	assert.Zero(t, d.Stats().Failures)
	assert.Zero(t, d.Stats().StateChanges)
}

func TestAFewFailedStreamsAmongLongOnesAreNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		for i := range 1000 {
			attempt, release, err := brace.Open(t.Context(), d, ownContext)
			require.NoError(t, err)
			defer release()
			if time.Sleep(100 * ms); i%5 == 0 {
				brace.FailResult(attempt, errBoom)
			}
		}
		assert.EqualValues(t, 200, d.Stats().Failures)
	})
}

func TestASlowListenerHoldsNoCallForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		told := brace.StateClosed
		d := newDependency(t, brace.Config{Timeout: time.Second, Deadline: 3 * time.Second, Breaker: brace.BreakerConfig{
			OnStateChange: func(from, to brace.State) {
				time.Sleep(600 * ms)
				mu.Lock()
				defer mu.Unlock()
				assert.Equal(t, told, from)
				told = to
			},
		}})
		var calls sync.WaitGroup
		var slow atomic.Int32
		for i := range 3000 {
			calls.Go(func() {
				fn := map[bool]callee{true: fail, false: succeed}[i < 2000]
				if took, _ := timed(func() error { return d.Do(t.Context(), fn) }); took > 4*time.Second {
					slow.Add(1)
				}
			})
			time.Sleep(20 * ms)
		}
		calls.Wait()
		assert.Zero(t, slow.Load())
		assert.Equal(t, brace.StateClosed, told, "every change was delivered")
	})
}

func TestTimeoutsThatComeBackTogetherAreNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, AdaptiveLimit: brace.AdaptiveLimitConfig{Disabled: true}})
		for range 20 {
			var batch offerLoad
			for i := range 100 {
				batch.call(d, map[bool]callee{true: hang, false: taking(20*ms, nil)}[i%5 == 0])
			}
			batch.Wait()
		}
		assert.Zero(t, d.Stats().StateChanges)
	})
}

func TestAFewCallsThatHangHideNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: 30 * time.Second})
		var load offerLoad
		defer load.Wait()
		load.run(d, 100, 2, each(taking(20*ms, nil)))
		calls := 0
		load.run(d, 100, 1, func() callee { calls++; return map[bool]callee{true: hang, false: fail}[calls%10 == 0] })
		assert.Positive(t, d.Stats().StateChanges)
	})
}

func TestDeadlinesThatNoAnswerCouldMeetAreNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		repeat(t.Context(), 1, d, taking(800*ms, nil))
		burst(brace.Chain(brace.NewDeadline(500*ms), d), 50, taking(800*ms, nil))
		assert.Zero(t, d.Stats().StateChanges)
	})
}

func TestAnOutageIsOneOpeningAndOneClosingWithSamplesBetween(t *testing.T) {
	for name, trouble := range map[string]callee{"refused": fail, "hangs": hang} {
		synctest.Test(t, func(t *testing.T) {
			var log eventLog
			d := newDependency(t, brace.Config{Timeout: time.Second, Observers: log.observers()})
			var load, after offerLoad
			load.run(d, 500, 20, each(trouble))
			before := d.Stats().Attempts
			load.run(d, 500, 10, each(trouble))
			assert.InDelta(t, 5000/32, d.Stats().Attempts-before, 5, name)

			after.run(d, 500, 1, each(taking(20*ms, nil)))
			after.Wait()
			load.Wait()
			assert.Greater(t, after.succeeded.Load(), int64(500-32-10-1), name)
			assert.Equal(t, []brace.Event{
				{Kind: brace.EventStateChange, Dependency: "payments", To: brace.StateOpen},
				{Kind: brace.EventStateChange, Dependency: "payments", From: brace.StateOpen},
			}, log.of(brace.EventStateChange), name)
		})
	}
}

func TestACoolDownThatIsSetKeepsItsSingleProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Breaker: brace.BreakerConfig{OpenFor: time.Minute}})
		repeat(t.Context(), 10, d, fail)
		require.Equal(t, "outage", d.Breaker().Reason())
		assert.Zero(t, burst(d, 100, succeed))
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, burst(d, 100, taking(ms, nil)))
	})
}
