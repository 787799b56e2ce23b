package bracedebug_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestTheWorstComesFirstAndSaysWhy(t *testing.T) {
	withService(t, func(s service) {
		failSome := func(name string, failures int) {
			d := s.dependency(name, sturdy)
			s.call(d, failures, fail)
			s.call(d, 100-failures, succeed)
		}
		require.NoError(s, s.registry.Add(brace.Observe("a", brace.Chain())))
		failSome("b", 0)
		failSome("c", 3)
		s.dependency("d", brace.Config{}).Breaker().ForceClosed()
		failSome("e", 10)
		failSome("f", 60)
		s.dependency("g", brace.Config{}).Breaker().ForceOpen()
		s.call(s.dependency("h", fragile), 4, fail)
		s.call(s.group("i", fragile).For("only"), 1, fail)

		var got []string
		for _, d := range s.statuses("") {
			got = append(got, d.Name+" "+d.Health+": "+strings.Join(d.Why, " "))
		}
		assert.Equal(s, []string{
			"h down: The breaker is open: too many calls failed in a row. 25% of calls failed, and 75% were refused.",
			"i down: The breaker is not closed for 1 of 1 member. 100% of calls failed.",
			"g down: The breaker is forced open, and stays so until it is reset.",
			"f failing: 60% of calls failed.",
			"e failing: 10% of calls failed.",
			"c degraded: 3% of calls failed.",
			"d degraded: The breaker is forced closed, and stays so until it is reset.",
			"b ok: ",
			"a idle: ",
		}, got)
		assert.Contains(s, s.get("/"), "<title>3 down · 2 failing · 2 degraded · brace on ")
	})
}

func TestFiguresForgetAfterAMinuteAndTheChartAfterFive(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", sturdy)
		s.call(payments, 7, fail)
		time.Sleep(55 * time.Second)
		assert.Equal(s, "failing", s.worst().Health)

		s.call(payments, 700, take(100*time.Millisecond))
		got := s.worst()
		assert.Equal(s, "ok", got.Health)
		assert.Empty(s, got.Recent.Reasons)
		assert.InDelta(s, 10, got.Recent.PerSecond, 0.1)
		assert.Equal(s, outcomes{Failed: 7}, got.Recent.Timeline[29-12])

		time.Sleep(5 * time.Minute)
		got = s.worst()
		assert.Equal(s, "idle", got.Health)
		assert.Equal(s, make([]outcomes, 30), got.Recent.Timeline)
		assert.EqualValues(s, 707, got.Stats.Calls)
	})
}

func TestLatencyIsWithinFivePercent(t *testing.T) {
	for seed := range uint64(20) {
		withService(t, func(s service) {
			random := rand.New(rand.NewPCG(seed, 0))
			payments, scale := s.dependency("payments", sturdy), math.Pow(10, 5+3*random.Float64())
			var times []time.Duration
			for range 200 {
				times = append(times, time.Duration(scale*random.ExpFloat64()))
				s.call(payments, 1, take(times[len(times)-1]))
			}
			slices.Sort(times)
			assert.InEpsilon(s, times[99], s.worst().Recent.P50, 0.05, "seed %d", seed)
			assert.InEpsilon(s, times[197], s.worst().Recent.P99, 0.05, "seed %d", seed)
		})
	}
}

func TestEachCallCountsOnceAndACancelledOneNotAtAll(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", brace.Config{Timeout: time.Second, Retry: noRetry})
		s.call(payments, 1, func(context.Context) error { return brace.Permanent(errDown) })
		s.call(payments, 1, hang)

		ctx, cancel := context.WithCancel(s.Context())
		_ = payments.Do(ctx, func(ctx context.Context) error { cancel(); return hang(ctx) })

		attempt, release, err := brace.Open(s.Context(), payments, func(ctx context.Context) (context.Context, error) { return ctx, nil })
		require.NoError(s, err)
		brace.FailResult(attempt, errDown)
		release()

		s.call(payments, 1, func(context.Context) error { return brace.Throttled(errDown, 0) })

		got := s.worst().Recent
		assert.Equal(s, outcomes{Succeeded: 1, Failed: 2, Refused: 1}, got.outcomes)
		assert.Equal(s, map[string]int{"timeout": 1, "late_failure": 1, "throttled": 1}, got.Reasons)
		assert.Equal(s, 1, got.Timeouts)
	})
}

func TestRetriesThatHideFailuresShow(t *testing.T) {
	withService(t, func(s service) {
		s.call(s.dependency("payments", brace.Config{}), 5, func(ctx context.Context) error {
			if brace.Attempt(ctx) == 1 {
				return errDown
			}
			return nil
		})
		assert.Equal(s, []string{"Calls succeed, but took 5 retries."}, s.worst().Why)
	})
}

func TestAFullBulkheadShowsItsQueue(t *testing.T) {
	withService(t, func(s service) {
		reports := s.dependency("reports", brace.Config{Timeout: time.Minute, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 5}})
		for _, fn := range []func(context.Context) error{take(2 * time.Second), hang, hang} {
			go s.call(reports, 1, fn)
			synctest.Wait()
		}
		time.Sleep(3 * time.Second)

		got := s.worst()
		assert.Equal(s, []string{"The bulkhead is full."}, got.Why)
		assert.Equal(s, 2*time.Second, got.Recent.MeanWait)
		assert.Contains(s, s.get("/"), `"In flight">1 <small>of 1</small>`)
		assert.Contains(s, s.get("/"), "\"Waiting\">1 <small>mean 2\u00a0s</small>")
	})
}

func TestALearnedPaceShowsWithItsQueueUntilItEnds(t *testing.T) {
	withService(t, func(s service) {
		api := s.dependency("api", brace.Config{})
		var last atomic.Int64
		tenASecond := func(context.Context) error {
			time.Sleep(7 * time.Millisecond)
			if tenth := time.Now().UnixMilli() / 100; last.Swap(tenth) == tenth {
				return brace.Throttled(errDown, 0)
			}
			return nil
		}
		var calls sync.WaitGroup
		for range 1000 {
			calls.Go(func() { _ = api.Do(brace.Patient(s.Context()), tenASecond) })
			time.Sleep(20 * time.Millisecond)
		}

		got := s.worst()
		assert.Equal(s, "degraded", got.Health)
		assert.Contains(s, got.Why, fmt.Sprintf("The dependency throttled %d attempts.", got.Stats.Throttled))
		require.NotEmpty(s, got.Changes, "%+v", got.Stats)
		assert.Equal(s, "slowed to a learned pace", got.Changes[0].What)
		assert.Regexp(s, `"Waiting">[1-9]\d\d .*\n.*"Pace">[\d.]+/s`, s.get("/"))

		calls.Wait()
		time.Sleep(10 * time.Minute)
		s.call(api, 1, succeed)
		assert.Equal(s, "ok", s.worst().Health)
		assert.Equal(s, "no longer slowed", s.worst().Changes[0].What)
	})
}

func TestALongOutageDoesNotPushOutHowItBegan(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", fragile)
		for range 31 {
			s.call(payments, 1, fail)
			time.Sleep(2 * time.Minute)
		}
		assert.Equal(s, []string{"The breaker is half-open, and waits for a call to succeed as a probe."}, s.worst().Why)
		s.call(payments, 10, succeed)
		payments.Breaker().ForceOpen()

		assert.Equal(s, []change{
			{What: "breaker opened: forced by an operator", Times: 1},
			{What: "breaker closed", Times: 1},
			{What: "stopped failing, after losing 31 of 31 calls in 60\u00a0min", Times: 1},
			{What: "breaker opened again: a probe failed", Times: 30},
			{What: "breaker opened: too many calls failed in a row", Times: 1},
		}, s.worst().Changes)
		assert.Contains(s, s.get("/"), "62\u00a0min ago")
	})
}

type lostFleet struct {
	brace.Fleet
	view brace.FleetView
}

func (f *lostFleet) View() *brace.FleetView { return &f.view }

func TestALostFleetShowsWithoutItsError(t *testing.T) {
	withService(t, func(s service) {
		s.dependency("ledger", brace.Config{Breaker: brace.BreakerConfig{Fleet: &lostFleet{view: brace.FleetView{Err: errDown}}}})
		got := s.worst()
		assert.Equal(s, []string{"The breaker cannot reach its fleet, and decides alone."}, got.Why)
		assert.Equal(s, []change{{What: "breaker lost its fleet", Times: 1}}, got.Changes)
		assert.NotContains(s, s.get("/"), "4242")
	})
}

func TestSavedCallsAreCounted(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", brace.Config{})
		secondTime := func(ctx context.Context) error {
			if brace.Attempt(ctx) == 1 {
				return errDown
			}
			return nil
		}
		s.call(payments, 4, secondTime)
		time.Sleep(2 * time.Minute)
		s.call(payments, 3, secondTime)
		s.call(payments, 10, succeed)
		s.call(payments, 1, fail)
		s.call(s.group("hooks", brace.Config{}).For("a"), 2, secondTime)

		assert.Equal(s, 3, s.worst().Recent.Saved)
		assert.Contains(s, s.text(""), " 3 (7 total) ")
		assert.Contains(s, s.text(""), "9 calls saved")
	})
}

func TestABreakerThatRefusesNothingIsNotDown(t *testing.T) {
	for _, tc := range []struct {
		breaker brace.BreakerConfig
		forced  bool
		want    string
	}{
		{brace.BreakerConfig{Disabled: true}, false, "ok"},
		{brace.BreakerConfig{Disabled: true}, true, "degraded"},
		{brace.BreakerConfig{ObserveOnly: true}, false, "degraded"},
	} {
		withService(t, func(s service) {
			cfg := brace.Config{Retry: noRetry, Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour}}
			payments, hooks := s.dependency("payments", cfg), s.group("hooks", cfg)
			both := func(fn func(context.Context) error) { s.call(payments, 1, fn); s.call(hooks.For("a"), 1, fn) }
			both(fail)
			if tc.forced {
				payments.Breaker().ForceOpen()
				hooks.Breaker("a").ForceOpen()
			}
			cfg.Breaker = tc.breaker
			require.NoError(s, payments.Update(cfg))
			require.NoError(s, hooks.Update(brace.GroupConfig{Member: cfg}))
			every(time.Second, 2*time.Minute, func(int) { both(succeed) })

			for _, got := range s.statuses("") {
				assert.Equal(s, tc.want, got.Health, "%s, %+v", got.Name, tc)
				assert.Equal(s, tc.want != "ok", slices.Contains(got.Why, "The breaker refuses nothing, since it is disabled or only observes."))
			}
		})
	}
}

func TestABreakerWhoseProbesAllSucceedIsNotDown(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", brace.Config{Retry: noRetry, Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, Probes: 5}})
		s.call(payments, 1, fail)
		time.Sleep(2 * time.Minute)
		s.call(payments, 2, succeed)
		assert.Equal(s, brace.StateHalfOpen, s.worst().Stats.State)
		assert.Equal(s, "degraded", s.worst().Health)
	})
}

func TestTheDefaultBreakerOpensAndClosesOnce(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", brace.Config{Retry: noRetry})
		every(100*time.Millisecond, 3*time.Minute, s.failSome(payments, 1, 1))
		assert.Equal(s, "down", s.worst().Health)
		assert.Contains(s, s.text(""), "Failing since 00:00:00 UTC, for 3 min. The breaker is open: no call was succeeding. It keeps trying some calls")

		every(100*time.Millisecond, 2*time.Second, s.failSome(payments, 0, 1))
		assert.Equal(s, []change{{What: "breaker closed", Times: 1}, {What: "breaker opened: no call was succeeding", Times: 1}}, s.worst().Changes)
	})
}

func TestSettingsAreShownAsTheyWereWritten(t *testing.T) {
	for timeout, want := range map[time.Duration]string{
		1250 * time.Millisecond: "1.25 s", 12_345 * time.Millisecond: "12.345 s", 150 * time.Second: "150 s",
		10_500 * time.Microsecond: "10.5 ms", 250 * time.Microsecond: "0.25 ms", 150 * time.Minute: "150 min",
	} {
		withService(t, func(s service) {
			cfg := brace.Config{Timeout: timeout, RateLimit: brace.RateLimitConfig{PerSecond: 12.5}, RetryBudget: brace.BudgetConfig{Reserve: 7}}
			s.dependency("payments", cfg)
			s.group("hooks", cfg)
			assert.Contains(s, s.text(""), "payments "+want+" 0 0 12.5/s 7 ")
			assert.Contains(s, s.text(""), "hooks group of 0 "+want+" 0 of 10,000 0 12.5/s 7 (lowest) ")
		})
	}
}

func TestOneRetryAndAHugeRateReadWell(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("payments", brace.Config{RateLimit: brace.RateLimitConfig{PerSecond: 1e30}})
		s.call(d, 1, func(ctx context.Context) error {
			if brace.Attempt(ctx) == 1 {
				return errDown
			}
			return nil
		})
		assert.Regexp(s, ` 1e\+30/s .* Calls succeed, but took 1 retry\.`, s.text(""))
	})
}
