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

func TestCostlierWorkMakesNoCallWait(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			var log eventLog
			d := newDependency(t, brace.Config{Timeout: 120 * time.Second, Observers: log.observers()})
			random, began := rand.New(rand.NewPCG(seed, 0)), time.Now()
			costlyShare := 0.6 + 0.3*random.Float64()
			var load offerLoad
			for time.Since(began) < time.Hour {
				seconds := 1 + 3*random.Float64()
				if time.Since(began)/(5*time.Minute)%2 == 1 && random.Float64() < costlyShare {
					seconds = 20 + 40*random.Float64()
				}
				load.call(d, taking(time.Duration(seconds*float64(time.Second)), nil))
				time.Sleep(time.Duration(random.ExpFloat64() * float64(2*time.Second)))
			}
			load.Wait()
			assert.Zero(t, load.refused.Load(), "seed %d", seed)
			assert.Zero(t, len(log.of(brace.EventQueued)), "seed %d", seed) //nolint:testifylint // The count says enough.
		})
	}
}

func TestAnHourlyJobStartsAfresh(t *testing.T) {
	for name, trouble := range map[string]callee{"a hang": hang, "failures": fail, "a queue": oneWorker(200 * ms)()} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Timeout: time.Second, Idempotent: true})
			for _, fn := range []callee{taking(20*ms, nil), trouble} {
				burst(d, 50, fn)
				time.Sleep(time.Hour)
			}
			took, _ := timed(func() error {
				assert.EqualValues(t, 50, burst(d, 50, taking(20*ms, nil)), name)
				return nil
			})
			assert.Equal(t, 20*ms, took, name)
		})
	}
}

func TestCallersShortDeadlinesCostLaterCallsNothing(t *testing.T) {
	for _, gap := range []time.Duration{0, 10 * ms, 100 * ms} {
		synctest.Test(t, func(t *testing.T) {
			d, server := newDependency(t, brace.Config{}), taking(300*ms, nil)
			var impatient offerLoad
			for range 60 {
				impatient.call(brace.Chain(brace.NewDeadline(100*ms), d), server)
				time.Sleep(gap)
			}
			impatient.Wait()
			assert.EqualValues(t, 20, burst(brace.Chain(brace.NewDeadline(500*ms), d), 20, server), "%v apart", gap)
		})
	}
}

func TestAFrozenProcessRefusesNothingAfterwards(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, 20 * time.Second, time.Minute} {
		for _, answeredEvery := range []int{1, 2, 100} {
			synctest.Test(t, func(t *testing.T) {
				d := newDependency(t, brace.Config{Timeout: timeout, Idempotent: true})
				var load, after offerLoad
				load.run(d, 200, 3, each(taking(100*ms, nil)))
				thaw := time.Now().Add(30 * time.Second)
				for i := range 20 {
					load.call(d, func(ctx context.Context) error {
						time.Sleep(time.Until(thaw))
						if (i+1)%answeredEvery == 0 {
							return nil
						}
						return ctx.Err()
					})
					time.Sleep(5 * ms)
				}
				time.Sleep(time.Until(thaw))
				after.run(d, 200, 5, each(taking(100*ms, nil)))
				after.Wait()
				load.Wait()
				assert.EqualValues(t, 1000, after.succeeded.Load(), "timeout %v, one in %d answered", timeout, answeredEvery)
			})
		}
	}
}

func TestPatientCallsThatAlwaysFailDoNotProlongAnOutage(t *testing.T) {
	for _, perSecond := range []int{1, 10, 100} {
		synctest.Test(t, func(t *testing.T) {
			d, back := newDependency(t, brace.Config{}), time.Now().Add(2*time.Minute)
			var patient sync.WaitGroup
			for range 2 {
				patient.Go(func() { assert.ErrorIs(t, d.Do(brace.Patient(t.Context()), fail), brace.ErrRetriesExhausted) })
			}
			atSteadyRate(perSecond, 140*time.Second, func(int) {
				late := time.Since(back) > 2*time.Second
				err := d.Do(t.Context(), func(context.Context) error {
					if time.Now().Before(back) {
						return errBoom
					}
					return nil
				})
				assert.True(t, err == nil || !late, "%d a second: %v", perSecond, err)
			})
			patient.Wait()
		})
	}
}

func TestInNewOnlyTheRulesThatAreSetAreOn(t *testing.T) {
	for want, configs := range map[string][]brace.BreakerConfig{
		"failure_rate": {{MinCalls: 10}, {FailureRate: 0.5}, {ConsecutiveFailures: 99, FailureRate: 0.5}},
		"":             {{FailureCount: 99}, {ConsecutiveFailures: 99}, {SlowCall: time.Second}, {SlowCall: time.Second, MinCalls: 10}},
	} {
		for _, cfg := range configs {
			d := newDependency(t, brace.Config{Retry: brace.RetryConfig{Disabled: true}, Breaker: cfg})
			repeat(t.Context(), 5, d, succeed)
			repeat(t.Context(), 20, d, fail)
			assert.Equal(t, want, d.Breaker().Reason(), "%+v", cfg)
		}
	}
}

func TestARetryThatSucceedsIsRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turn atomic.Int64
		oneOfThreeFails := func(context.Context) error {
			if turn.Add(1)%3 == 0 {
				return errBoom
			}
			return nil
		}
		require.NoError(t, work(t.Context(), newDependency(t, brace.Config{}), 1, 300, oneOfThreeFails))
	})
}

func TestASmallBudgetRefillsUnderManyFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := brace.NewBudget(brace.BudgetConfig{Reserve: 1})
		retry := brace.NewRetry(brace.RetryConfig{MaxAttempts: 2, MaxDelay: 1, Budget: budget})
		repeat(t.Context(), 1, retry, fail)
		time.Sleep(30*time.Second - 100*ms)
		fn := scripted(taking(25*time.Microsecond, errBoom))
		repeat(t.Context(), 5000, retry, fn.run)
		assert.Equal(t, 5001, fn.runs)
	})
}

func TestTheLongestLineIsShedAfterWaitersHaveLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 11})
		finish := inFlight(t.Context(), b)
		var calls sync.WaitGroup
		shed := make(chan string, 20)
		join := func(ctx context.Context, tenant string, n int) {
			for range n {
				calls.Go(func() {
					if b.Do(brace.WithTenant(ctx, tenant), succeed) != nil && ctx.Err() == nil {
						shed <- tenant
					}
				})
				synctest.Wait()
			}
		}
		leaving, leave := context.WithCancel(t.Context())
		join(t.Context(), "busy", 5)
		join(leaving, "gone", 6)
		leave()
		synctest.Wait()
		for _, tenant := range "abcdefghi" {
			join(t.Context(), string(tenant), 1)
		}
		require.NoError(t, finish(nil))
		calls.Wait()
		require.Len(t, shed, 3)
		assert.Equal(t, []string{"busy", "busy", "busy"}, []string{<-shed, <-shed, <-shed})
	})
}
