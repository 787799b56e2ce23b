package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

var errTooMany = errors.New("too many requests")

// quotaAPI accepts so many requests a second, from a token bucket of that size or
// in fixed windows.
type quotaAPI struct {
	perSecond  float64
	window     bool
	retryAfter time.Duration
	latency    time.Duration

	mu                  sync.Mutex
	used                float64
	asOf                time.Time
	requests, throttled int
}

func (q *quotaAPI) call(ctx context.Context) error {
	if !q.take(time.Now()) {
		return taking(5*ms, brace.Throttled(errTooMany, q.retryAfter))(ctx)
	}
	return taking(q.latency, nil)(ctx)
}

func (q *quotaAPI) take(now time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.window {
		now = now.Truncate(time.Second)
	}
	q.used, q.asOf = max(q.used-q.perSecond*now.Sub(q.asOf).Seconds(), 0), now
	if q.requests++; q.used+1 > q.perSecond+1e-6 {
		q.throttled++
		return false
	}
	q.used++
	return true
}

func TestWorkersFinishUnderAQuotaThatTheyWereNotTold(t *testing.T) {
	for name, api := range map[string]*quotaAPI{
		"token bucket":           {latency: 20 * ms},
		"fixed window":           {latency: 20 * ms, window: true},
		"instant":                {},
		"slow":                   {latency: 400 * ms},
		"slow fixed window":      {latency: 400 * ms, window: true},
		"slower than the window": {latency: 1500 * ms, window: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api.perSecond, api.retryAfter = 5, time.Second
				d := newDependency(t, brace.Config{Timeout: 5 * time.Second})
				took, err := timed(func() error { return work(t.Context(), d, 10, 300, api.call) })
				require.NoError(t, err)
				assert.Less(t, took, 66*time.Second, "the quota allows it in 59 s")
				assert.Less(t, api.throttled, 100, "a quarter of the requests")
				assert.Equal(t, brace.StateClosed, d.Breaker().State())
			})
		})
	}
}

// A name in the path, or a signature, makes each request look like a quota of its own.
func TestWorkersGetThroughWhenKeysSplitAQuota(t *testing.T) {
	var keys atomic.Int64
	keyed := func(t *testing.T) brace.Policy {
		d := newDependency(t, brace.Config{Timeout: 5 * time.Second})
		return brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
			return d.Do(brace.WithQuota(ctx, strconv.FormatInt(keys.Add(1), 10)), fn)
		})
	}
	for _, patient := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ctx, p, api := t.Context(), keyed(t), &quotaAPI{perSecond: 5, retryAfter: time.Second, latency: 20 * ms}
			if patient {
				ctx = brace.Patient(ctx)
			}
			var taken, failed atomic.Int64
			var workers sync.WaitGroup
			for range 10 {
				workers.Go(func() {
					for taken.Add(1) <= 300 {
						if p.Do(ctx, api.call) != nil {
							failed.Add(1)
						}
					}
				})
			}
			workers.Wait()
			assert.LessOrEqual(t, failed.Load(), map[bool]int64{false: 9, true: 0}[patient], "about one is throttled ten times")
			assert.Less(t, api.requests, 900)
		})
	}
	synctest.Test(t, func(t *testing.T) {
		p, api := keyed(t), &quotaAPI{perSecond: 20, retryAfter: time.Second, latency: 20 * ms}
		atSteadyRate(60, time.Minute, func(int) { _ = p.Do(t.Context(), api.call) })
		assert.Less(t, api.requests, 3600*3/2, "a lasting excess is retried within the budget")
	})
}

func TestAPauseBindsEveryCallWhileNoAnswerIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, reopens := newDependency(t, brace.Config{}), time.Now().Add(time.Minute)
		var requests, refusals atomic.Int64
		api := func(context.Context) error {
			if !time.Now().Before(reopens) {
				return nil
			}
			requests.Add(1)
			return brace.Throttled(errTooMany, time.Until(reopens))
		}
		atSteadyRate(10, time.Minute, func(int) {
			err := d.Do(t.Context(), api)
			var e *brace.Error
			if errors.Is(err, brace.ErrRateLimited) && errors.As(err, &e) && time.Now().Before(reopens) {
				refusals.Add(1)
				assert.Equal(t, time.Until(reopens), e.RetryAfter, "a refusal gives the server's time")
			}
		})
		assert.Less(t, requests.Load(), int64(100), "of 600 calls, only a sample goes")
		assert.Greater(t, refusals.Load(), int64(450))
		assert.NoError(t, d.Do(t.Context(), api))
	})
}

func TestAnAcceptedProbeLiftsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		repeat(t.Context(), 10, d, taking(100*ms, brace.Throttled(errTooMany, math.MaxInt64)))
		err := d.Do(t.Context(), explode)
		require.ErrorIs(t, err, brace.ErrRateLimited)
		assert.Equal(t, 24*time.Hour, details(t, err).RetryAfter, "a pause is capped")

		took, err := timed(func() error { return work(brace.Patient(t.Context()), d, 50, 50, taking(10*ms, nil)) })
		require.NoError(t, err)
		assert.Equal(t, 30*time.Second+20*ms, took, "one probe, and then all the others")
	})
}

func TestOneAccountsQuotaDoesNotSlowTheOthers(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: 500 * ms})
			var others, failed atomic.Int64
			atSteadyRate(200, 20*time.Second, func(i int) {
				if i*i%7 < 3 { // 5 calls in 7, irregularly
					_ = d.Do(t.Context(), taking(5*ms, brace.Throttled(errTooMany, pause)))
				} else if others.Add(1); d.Do(t.Context(), taking(20*ms, nil)) != nil {
					failed.Add(1)
				}
			})
			assert.Less(t, failed.Load(), others.Load()/20, "with a pause of %v", pause)
			assert.Less(t, d.Stats().Attempts, uint64(4000*1.25))
		})
	}
}

func TestOneAccountsQuotaCostsOthersLittleInLightTraffic(t *testing.T) {
	for seed, c := range []struct {
		perSecond int
		share     float64
		pause     time.Duration
	}{
		{5, 0.3, time.Minute}, {5, 0.6, 0}, {5, 0.6, time.Second}, {20, 0.3, time.Second}, {20, 0.6, 0}, {20, 0.6, time.Second},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDependency(t, brace.Config{Timeout: 500 * ms})
				var others, failed atomic.Int64
				atSteadyRate(c.perSecond, 2*time.Minute, func(i int) {
					if rand.New(rand.NewPCG(uint64(seed), uint64(i))).Float64() < c.share {
						_ = d.Do(t.Context(), taking(5*ms, brace.Throttled(errTooMany, c.pause)))
					} else if others.Add(1); d.Do(within(t, 700*ms), taking(100*ms, nil)) != nil {
						failed.Add(1)
					}
				})
				assert.Less(t, failed.Load(), others.Load()/20)
			})
		})
	}
}

func TestThePaceFollowsAQuotaThatIsLowered(t *testing.T) {
	for _, noRetries := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: 500 * ms, Retry: brace.RetryConfig{Disabled: noRetries}})
			api := &quotaAPI{perSecond: 100, retryAfter: time.Second, latency: 20 * ms}
			call := func(int) { _ = d.Do(t.Context(), api.call) }
			atSteadyRate(150, 5*time.Second, call)
			api.perSecond, api.used, api.requests, api.throttled = 40, 40, 0, 0
			atSteadyRate(150, 130*time.Second, call)
			assert.Greater(t, api.requests-api.throttled, 130*38, "a pace that seems to do harm rests for two minutes, at no cost in calls")
			api.requests, api.throttled = 0, 0
			atSteadyRate(150, 10*time.Second, call)
			assert.Less(t, api.throttled, api.requests/5, "with no retries: %v", noRetries)
			assert.Greater(t, api.requests-api.throttled, 380, "with no retries: %v", noRetries)
		})
	}
}

func TestAStrayThrottledAnswerSlowsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		d := newDependency(t, brace.Config{Observers: log.observers()})
		atSteadyRate(100, 20*time.Second, func(i int) {
			assert.NoError(t, d.Do(t.Context(), func(ctx context.Context) error {
				if i%40 == 0 && brace.Attempt(ctx) == 1 {
					return brace.Throttled(errTooMany, time.Second)
				}
				return nil
			}))
		})
		assert.Empty(t, log.of(brace.EventQueued))
	})
}

// shareSucceeding makes calls at random times, and returns the share that succeeded of those after warmUp.
func shareSucceeding(perSecond float64, warmUp, length time.Duration, call func(draw float64) error) float64 {
	random, start := rand.New(rand.NewPCG(1, 1)), time.Now()
	var calls sync.WaitGroup
	var counted, succeeded atomic.Int64
	for time.Since(start) < warmUp+length {
		draw, counts := random.Float64(), time.Since(start) >= warmUp
		calls.Go(func() {
			if err := call(draw); counts && counted.Add(1) > 0 && err == nil {
				succeeded.Add(1)
			}
		})
		time.Sleep(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)))
	}
	calls.Wait()
	return float64(succeeded.Load()) / float64(counted.Load())
}

func TestRandomThrottledAnswersCostNoCalls(t *testing.T) {
	for _, share := range []float64{0.04, 0.15} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{})
			assert.Greater(t, shareSucceeding(100, 0, time.Minute, func(float64) error {
				return d.Do(t.Context(), func(ctx context.Context) error {
					if rand.Float64() < share {
						return brace.Throttled(errTooMany, 0)
					}
					return taking(20*ms, nil)(ctx)
				})
			}), 1-share/2)
		})
	}
}

func TestAPaceEndsWithItsQuotaThoughOneAccountStaysBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, api, lifted := newDependency(t, brace.Config{Timeout: time.Second}), &quotaAPI{perSecond: 10}, time.Now().Add(30*time.Second)
		assert.Greater(t, shareSucceeding(100, 150*time.Second, 30*time.Second, func(draw float64) error {
			return d.Do(t.Context(), func(ctx context.Context) error {
				switch {
				case draw < 0.04:
					return brace.Throttled(errTooMany, 0)
				case time.Now().Before(lifted):
					return api.call(ctx)
				default:
					return nil
				}
			})
		}), 0.9)
	})
}

func TestASmallExcessDoesNotMakeEveryCallSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, api := newDependency(t, brace.Config{}), &quotaAPI{perSecond: 20, latency: 20 * ms}
		var slow, quick atomic.Int64
		atSteadyRate(22, 5*time.Minute, func(int) {
			switch took, err := timed(func() error { return d.Do(t.Context(), api.call) }); {
			case err != nil:
			case took < time.Second/2:
				quick.Add(1)
			default:
				slow.Add(1)
			}
		})
		assert.Greater(t, quick.Load(), slow.Load())
		assert.Greater(t, quick.Load()+slow.Load(), int64(0.98*20*300))
	})
}

func TestANestedCallDoesNotInheritTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, inner := newDependency(t, brace.Config{}), newDependency(t, brace.Config{})
		ctx := brace.WithQuota(t.Context(), "large")
		repeat(ctx, 10, inner, taking(100*ms, brace.Throttled(errTooMany, time.Hour)))
		require.ErrorIs(t, inner.Do(ctx, explode), brace.ErrRateLimited)
		assert.NoError(t, outer.Do(ctx, func(ctx context.Context) error {
			repeat(ctx, 10, inner, returning(brace.Permanent(errBoom)))
			return nil
		}))
		assert.EqualValues(t, 1, inner.Stats().Refusals)
		assert.Positive(t, inner.Stats().PausedFor)
	})
}

func TestAMillionQuotasCostBoundedMemory(t *testing.T) {
	keys := 1_000_000
	if raceDetector {
		keys /= 10
	}
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	l, throttle, before := brace.NewRateLimit(brace.RateLimitConfig{}), returning(brace.Throttled(errTooMany, time.Hour)), heap()
	for i := range keys {
		require.ErrorIs(t, l.Do(brace.WithQuota(t.Context(), strconv.Itoa(i)), throttle), errTooMany)
	}
	assert.Less(t, heap()-before, int64(4<<20))
	runtime.KeepAlive(l)
}

func TestThePaceShowsInStatsAndEventsAndEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		api := &quotaAPI{perSecond: 50, retryAfter: time.Second, latency: 10 * ms}
		d := newDependency(t, brace.Config{Observers: log.observers()})
		var during brace.Stats
		read := make(chan struct{})
		time.AfterFunc(10*time.Second, func() { during = d.Stats(); close(read) })
		require.NoError(t, work(brace.Patient(t.Context()), d, 40, 1000, api.call))
		<-read
		assert.InDelta(t, 50, during.Pace, 10)
		assert.InDelta(t, 35, during.Waiting, 5)
		assert.EqualValues(t, api.throttled, d.Stats().Throttled)
		require.Len(t, log.of(brace.EventThrottled), api.throttled)
		assert.Equal(t, time.Second, log.of(brace.EventThrottled)[0].Duration)

		time.Sleep(2 * time.Minute)
		require.NoError(t, d.Do(t.Context(), succeed))
		assert.Zero(t, d.Stats().Pace)
		changes := log.of(brace.EventPaceChange)
		require.Len(t, changes, 2)
		assert.Positive(t, changes[0].Pace)
		assert.Zero(t, changes[1].Pace)
	})
}

func TestThePaceCreepsUpWhenTheQuotaIsRaised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, d := brace.Patient(t.Context()), newDependency(t, brace.Config{})
		require.NoError(t, work(ctx, d, 50, 500, (&quotaAPI{perSecond: 50, latency: ms}).call))
		require.Positive(t, d.Stats().Pace)
		took, err := timed(func() error { return work(ctx, d, 20, 5000, (&quotaAPI{perSecond: 500, latency: ms}).call) })
		require.NoError(t, err)
		assert.Less(t, took, 25*time.Second, "the old pace would take 100 s")
	})
}

func TestDisableLearningHoldsNoCallBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, perSecond := range []float64{0, 1000} {
			d := newDependency(t, brace.Config{RateLimit: brace.RateLimitConfig{PerSecond: perSecond, DisableLearning: true}})
			repeat(t.Context(), 100, d, taking(100*ms, brace.Throttled(errTooMany, time.Hour)))
			assert.EqualValues(t, 100, d.Stats().Throttled)
		}
	})
}

func TestABudgetThatWasSetAlsoLimitsThrottledRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{RetryBudget: brace.BudgetConfig{Reserve: 1}})
		assert.ErrorIs(t, d.Do(t.Context(), returning(brace.Throttled(errTooMany, 0))), brace.ErrBudgetExhausted)
	})
}
