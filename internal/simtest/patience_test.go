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

func patiently(p brace.Policy) brace.Policy {
	return brace.Chain(brace.PolicyFunc(func(ctx context.Context, fn callee) error { return fn(brace.Patient(ctx)) }), p)
}

func TestACallThatAPolicyMakesPatientEndsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, err := timed(func() error { return patiently(newDependency(t, brace.Config{})).Do(t.Context(), fail) })
		assert.Error(t, err)
		assert.InDelta(t, 15*time.Minute, took, float64(5*time.Second))
	})
}

func TestAWaitAtAGroupsCapCostsTheAttemptNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts", Timeout: time.Second}, MaxConcurrent: 1})
		assert.EqualValues(t, 50, burst(patiently(g.For("a")), 50, taking(500*ms, nil)))
	})
}

func TestOperatorsReachPatientCallsThatWait(t *testing.T) {
	for name, act := range map[string]func(*brace.Dependency) error{
		"forcing": func(d *brace.Dependency) error { d.Breaker().ForceOpen(); return nil },
		"disabling": func(d *brace.Dependency) error {
			return d.Update(brace.Config{Retry: brace.RetryConfig{Disabled: true}, Breaker: brace.BreakerConfig{Disabled: true}})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour}})
			repeat(t.Context(), 1, d, fail)
			var load offerLoad
			for range 50 {
				load.call(patiently(d), fail)
			}
			time.Sleep(time.Minute)
			require.NoError(t, act(d))
			took, _ := timed(func() error { load.Wait(); return nil })
			assert.LessOrEqual(t, took, map[string]time.Duration{"disabling": time.Second}[name], name)
		})
	}
}

func TestABadPatientRequestEndsInThinTrafficToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		result := make(chan error, 1)
		go func() { result <- d.Do(brace.Patient(t.Context()), fail) }()
		for range 4 {
			time.Sleep(30 * time.Second)
			require.NoError(t, d.Do(t.Context(), succeed))
		}
		require.Len(t, result, 1)
		assert.ErrorIs(t, <-result, brace.ErrRetriesExhausted)
	})
}

func TestAPatientRetryNeedsNoBudgetToBeABreakersProbe(t *testing.T) {
	const calls = 100
	retry := brace.RetryConfig{MaxAttempts: 1000}
	breaker := brace.BreakerConfig{ConsecutiveFailures: calls, MinCalls: calls, OpenFor: time.Second}
	observing, disabled := breaker, breaker
	observing.ObserveOnly, disabled.Disabled = true, true
	standard := func(t *testing.T, cfg brace.BreakerConfig) *brace.Dependency {
		return newDependency(t, brace.Config{Retry: retry, Breaker: cfg})
	}
	for name, tc := range map[string]struct {
		policy  func(t *testing.T) brace.Policy
		retries int // from second 10 to 40; the budget alone allows 10
	}{
		"in New":     {func(t *testing.T) brace.Policy { return standard(t, breaker) }, 28},
		"in a chain": {func(*testing.T) brace.Policy { return brace.Chain(brace.NewRetry(retry), brace.NewBreaker(breaker)) }, 28},
		"wrapped": {func(*testing.T) brace.Policy {
			return brace.Chain(brace.NewRetry(retry), brace.PolicyFunc(brace.NewBreaker(breaker).Do))
		}, 28},
		"observing": {func(t *testing.T) brace.Policy { return standard(t, observing) }, 10},
		"disabled while open": {func(t *testing.T) brace.Policy {
			d := standard(t, breaker)
			time.AfterFunc(500*ms, func() { assert.NoError(t, d.Update(brace.Config{Retry: retry, Breaker: disabled})) })
			return d
		}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				var retries atomic.Int64
				require.NoError(t, work(brace.Patient(t.Context()), tc.policy(t), calls, calls, func(ctx context.Context) error {
					switch elapsed := time.Since(began); {
					case elapsed >= 40*time.Second:
						return nil
					case elapsed >= 10*time.Second:
						retries.Add(1)
					}
					return taking(ms, errBoom)(ctx)
				}))
				assert.InDelta(t, tc.retries, retries.Load(), 2)
			})
		})
	}
}

func TestAPatientCallIsNotHeldBackForItsOwnTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, began := newDependency(t, brace.Config{Timeout: time.Second, Idempotent: true}), time.Now()
		assert.NoError(t, d.Do(brace.Patient(t.Context()), func(ctx context.Context) error {
			if time.Since(began) < 2*time.Minute {
				return hang(ctx)
			}
			return nil
		}))
	})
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
