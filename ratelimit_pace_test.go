package brace_test

import (
	"context"
	"errors"
	"fmt"
	"math"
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

// work shares the jobs among the workers, and returns the errors.
func work(ctx context.Context, p brace.Policy, workers, jobs int, fn callee) error {
	var taken atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, workers)
	for i := range workers {
		wg.Go(func() {
			for taken.Add(1) <= int64(jobs) {
				errs[i] = errors.Join(errs[i], p.Do(ctx, fn))
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// atSteadyRate starts calls evenly, however earlier ones fare, and waits for them.
func atSteadyRate(perSecond int, length time.Duration, call func(i int)) {
	var wg sync.WaitGroup
	for i := range int(length.Seconds() * float64(perSecond)) {
		wg.Go(func() { call(i) })
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	wg.Wait()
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
				assert.Less(t, api.throttled, 45)
				assert.Equal(t, brace.StateClosed, d.Breaker().State())
			})
		})
	}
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
		assert.EqualValues(t, 11, requests.Load(), "ten, and a probe after 30 s")
		assert.Greater(t, refusals.Load(), int64(500))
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

func TestNoCallIsRefusedForOneAccountsQuotaInLightTraffic(t *testing.T) {
	for seed, c := range []struct {
		perSecond int
		share     float64
		pause     time.Duration
	}{
		{5, 0.6, 0}, {5, 0.6, time.Second}, {5, 0.6, time.Minute}, {5, 0.9, 0}, {5, 0.9, time.Second},
		{20, 0.3, time.Second}, {20, 0.6, time.Second}, {20, 0.9, 0}, {20, 0.9, time.Second},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDependency(t, brace.Config{Timeout: 500 * ms})
				atSteadyRate(c.perSecond, 30*time.Second, func(i int) {
					if rand.New(rand.NewPCG(uint64(seed), uint64(i))).Float64() < c.share {
						_ = d.Do(t.Context(), taking(5*ms, brace.Throttled(errTooMany, c.pause)))
					} else {
						assert.NoError(t, d.Do(within(t, 700*ms), taking(100*ms, nil)))
					}
				})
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
			api.perSecond, api.used = 40, 40
			atSteadyRate(150, 10*time.Second, call)
			api.requests, api.throttled = 0, 0
			atSteadyRate(150, 10*time.Second, call)
			assert.Less(t, api.throttled, api.requests/10, "with no retries: %v", noRetries)
			assert.Greater(t, api.requests-api.throttled, 380, "with no retries: %v", noRetries)
		})
	}
}

func TestALearnedPaceRefusesAtOnceOnlyAfterManyHaveWaitedInVain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The last of 11 workers has to wait longer than it may, now and then.
		api := &quotaAPI{perSecond: 2, retryAfter: time.Second, latency: 100 * ms}
		_ = work(t.Context(), newDependency(t, brace.Config{Timeout: 5 * time.Second}), 11, 100, api.call)
		assert.Greater(t, api.requests-api.throttled, 80, "one refusal must not set a worker racing through the jobs")

		d, api := newDependency(t, brace.Config{Timeout: 500 * ms}), &quotaAPI{perSecond: 50}
		var atOnce atomic.Int64
		atSteadyRate(150, 10*time.Second, func(int) {
			if took, err := timed(func() error { return d.Do(t.Context(), api.call) }); took == 0 && err != nil {
				atOnce.Add(1)
			}
		})
		assert.Greater(t, atOnce.Load(), int64(600), "of the 950 that are too many")
	})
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
		require.NoError(t, work(ctx, d, 20, 500, (&quotaAPI{perSecond: 50, latency: ms}).call))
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

func TestAKnownQuotaIsNeverExceeded(t *testing.T) {
	for cfg, want := range map[brace.RateLimitConfig]time.Duration{
		{PerSecond: 50, Burst: 50}:              3 * time.Second,
		{PerSecond: 50}:                         3980 * ms,
		{PerSecond: 0.5, MaxWait: time.Minute}:  398 * time.Second,
		{PerSecond: 500, DisableLearning: true}: 388 * ms,
	} {
		synctest.Test(t, func(t *testing.T) {
			api := &quotaAPI{perSecond: max(cfg.PerSecond, 1)}
			took, err := timed(func() error { return work(t.Context(), brace.NewRateLimit(cfg), 20, 200, api.call) })
			require.NoError(t, err)
			assert.InDelta(t, want, took, float64(ms), "%+v", cfg)
		})
	}
}

// spent returns a dependency of 10 calls a second whose bucket is empty.
func spent(t *testing.T, cfg brace.Config) *brace.Dependency {
	cfg.RateLimit.PerSecond = 10
	d := newDependency(t, cfg)
	require.NoError(t, d.Do(t.Context(), succeed))
	return d
}

func TestOnlyAsManyCallsWaitAsCanGoInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := spent(t, brace.Config{Timeout: 550 * ms})
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() { assert.NoError(t, d.Do(t.Context(), succeed)) })
		}
		synctest.Wait()
		took, err := timed(func() error { return d.Do(t.Context(), explode) })
		assert.Zero(t, took)
		assert.ErrorIs(t, err, brace.ErrRateLimited)
		assert.True(t, brace.NotSent(err))
		assert.Equal(t, 600*ms, details(t, err).RetryAfter)
		wg.Wait()

		took, err = timed(func() error { return d.Do(within(t, 50*ms), explode) })
		assert.Zero(t, took, "its deadline comes before the next permit")
		assert.ErrorIs(t, err, brace.ErrRateLimited)
	})
}

func TestCallsWaitForThePaceByPriorityAndThenByTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, order := spent(t, brace.Config{}), make(chan string, 6)
		for _, name := range []string{"background", "a", "a", "a", "b", "critical"} {
			priority := map[string]brace.Priority{"background": brace.PriorityBackground, "critical": brace.PriorityCritical}[name]
			ctx := brace.WithPriority(brace.WithTenant(t.Context(), name), priority)
			go func() { _ = d.Do(ctx, func(context.Context) error { order <- name; return nil }) }()
			synctest.Wait()
		}
		for _, want := range []string{"critical", "a", "b", "a", "a", "background"} {
			assert.Equal(t, want, <-order)
		}
	})
}

func TestUpdateChangesTheQuotaForCallsThatWait(t *testing.T) {
	for cfg, want := range map[brace.RateLimitConfig]time.Duration{
		{PerSecond: 50}:         450 * ms,
		{}:                      50 * ms,
		{DisableLearning: true}: 50 * ms,
	} {
		synctest.Test(t, func(t *testing.T) {
			d := spent(t, brace.Config{})
			time.AfterFunc(50*ms, func() { assert.NoError(t, d.Update(brace.Config{RateLimit: cfg})) })
			took, err := timed(func() error { return work(t.Context(), d, 20, 20, succeed) })
			require.NoError(t, err)
			assert.InDelta(t, want, took, float64(20*ms), "%+v", cfg)
			assert.InDelta(t, cfg.PerSecond, d.Stats().Pace, 0)
		})
	}
}

func TestUpdateKeepsALearnedPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		require.NoError(t, work(brace.Patient(t.Context()), d, 20, 500, (&quotaAPI{perSecond: 50}).call))
		learned := d.Stats().Pace
		require.Positive(t, learned)
		require.NoError(t, d.Update(brace.Config{Timeout: time.Second}))
		assert.InDelta(t, learned, d.Stats().Pace, 0)
	})
}

func TestARateLimitRefusesBadNumbers(t *testing.T) {
	for cfg, message := range map[brace.RateLimitConfig]string{
		{PerSecond: -1}:                      "PerSecond is -1",
		{PerSecond: math.NaN()}:              "PerSecond is NaN",
		{PerSecond: math.Inf(1)}:             "PerSecond is +Inf",
		{PerSecond: 1, Burst: -1}:            "Burst is -1",
		{MaxWait: ms, DisableLearning: true}: "MaxWait is 1ms",
	} {
		assert.ErrorContains(t, cfg.Validate(), message)
	}
}

func TestPatientCallsComeBackGraduallyAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 10_000
		d, back := newDependency(t, brace.Config{}), time.Now().Add(time.Minute)
		var inOutage atomic.Int64
		var perSecond [60]atomic.Int64
		time.AfterFunc(59*time.Second, func() { assert.Greater(t, d.Stats().Waiting, calls*9/10) })
		require.NoError(t, work(brace.Patient(t.Context()), d, calls, calls, func(ctx context.Context) error {
			if time.Now().Before(back) {
				inOutage.Add(1)
				return taking(ms, errBoom)(ctx)
			}
			perSecond[min(time.Since(back)/time.Second, 59)].Add(1)
			return taking(20*ms, nil)(ctx)
		}))
		assert.Less(t, inOutage.Load(), int64(calls+200), "each is sent about once")
		var sent int64
		for i := range perSecond {
			n := perSecond[i].Load()
			assert.LessOrEqual(t, n, min(300+4*sent, calls/3), "in second %d", i)
			sent += n
		}
		assert.Zero(t, perSecond[59].Load(), "all are done within a minute")
	})
}

func TestPatientCallsComeBackGraduallyAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		repeat(t.Context(), 10, d, taking(100*ms, brace.Throttled(errTooMany, time.Hour)))
		probe := time.Now().Add(30 * time.Second)
		var perSecond [5]atomic.Int64
		require.NoError(t, work(brace.Patient(t.Context()), d, 1500, 1500, func(context.Context) error {
			perSecond[min(time.Since(probe)/time.Second, 4)].Add(1)
			return nil
		}))
		for i, want := range []int{200, 200, 400, 700, 0} {
			assert.InDelta(t, want, perSecond[i].Load(), 2, "in second %d", i)
		}
	})
}

func TestPatientCallsPastTheBoundAreRefusedClearly(t *testing.T) {
	if raceDetector {
		t.Skip("20,000 goroutines take the race detector too much memory")
	}
	synctest.Test(t, func(t *testing.T) {
		d := spent(t, brace.Config{})
		ctx, cancel := context.WithCancel(brace.Patient(t.Context()))
		defer cancel()
		for range 20_000 {
			go func() { _ = d.Do(ctx, explode) }()
		}
		synctest.Wait()
		err := d.Do(ctx, explode)
		assert.ErrorIs(t, err, brace.ErrRateLimited)
		assert.ErrorContains(t, err, "20000 patient calls are waiting already")
	})
}
