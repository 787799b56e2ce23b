package brace_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func openBreaker(t *testing.T, cfg brace.BreakerConfig) *brace.Breaker {
	t.Helper()
	b := brace.NewBreaker(cfg)
	repeat(t.Context(), max(10, cfg.MinCalls), b, fail)
	require.Equal(t, brace.StateOpen, b.State())
	return b
}

func halfOpenBreaker(t *testing.T, cfg brace.BreakerConfig) *brace.Breaker {
	t.Helper()
	b := openBreaker(t, cfg)
	time.Sleep(30 * time.Second)
	return b
}

func TestBreakerRules(t *testing.T) {
	// In calls, s succeeds, f fails, p is a permanent error, w succeeds slowly and a dot is a second's pause.
	for name, tc := range map[string]struct {
		cfg   brace.BreakerConfig
		calls string // only the last may open the breaker
		opens bool
	}{
		"half of ten":                     {brace.BreakerConfig{}, "sfsfsfsfsf", true},
		"a success can complete the ten":  {brace.BreakerConfig{}, "fffffsssss", true},
		"under half":                      {brace.BreakerConfig{}, "ssssssffffsf", false},
		"permanent errors are successes":  {brace.BreakerConfig{}, "ppppppffffpf", false},
		"old failures slide out":          {brace.BreakerConfig{}, "ffffffffs..........sssssssssf", false},
		"old successes slide out":         {brace.BreakerConfig{}, "ssssssssssssssssssss..........ffffffffff", true},
		"a short run in heavy traffic":    {brace.BreakerConfig{}, "ssssssssssssssssssssffffffffffff", false},
		"under MinCalls":                  {brace.BreakerConfig{MinCalls: 15}, "ffffffffffffff", false},
		"consecutive failures":            {brace.BreakerConfig{ConsecutiveFailures: 3}, "ssssssssssffsffsfff", true},
		"five in ten seconds":             {brace.BreakerConfig{FailureCount: 5}, "ssssssssssf.sf.sf.sf.sf", true},
		"five in twelve seconds":          {brace.BreakerConfig{FailureCount: 5}, "f...f...f...f...f", false},
		"slow calls":                      {brace.BreakerConfig{SlowCall: 100 * ms}, "swswswswsw", true},
		"few slow calls":                  {brace.BreakerConfig{SlowCall: 100 * ms, SlowCallRate: 0.8}, "swswswswswww", false},
		"only the rule that the user set": {brace.BreakerConfig{ConsecutiveFailures: 12, DisableFailureRate: true}, "ffffffffffff", true},
		"disabled":                        {brace.BreakerConfig{Disabled: true}, "ffffffffffff", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := brace.NewBreaker(tc.cfg)
				callees := map[rune]callee{'s': succeed, 'f': fail, 'p': returning(brace.Permanent(errBoom)), 'w': taking(100*ms, nil)}
				for i, step := range tc.calls {
					require.Equal(t, brace.StateClosed, b.State(), "before step %d", i)
					if step == '.' {
						time.Sleep(time.Second)
					} else {
						_ = b.Do(t.Context(), callees[step])
					}
				}
				assert.Equal(t, tc.opens, b.State() == brace.StateOpen)
			})
		})
	}
}

func TestOpenBreakerRefusesAndSaysWhenToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBreaker(t, brace.BreakerConfig{})
		time.Sleep(12 * time.Second)
		err := b.Do(t.Context(), explode)
		assert.ErrorIs(t, err, brace.ErrBreakerOpen)
		assert.True(t, brace.NotSent(err))
		assert.Equal(t, 18*time.Second, details(t, err).RetryAfter)
		assert.Zero(t, details(t, err).Attempts)
	})
}

func TestExactlyOneOfAHundredCallersProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := halfOpenBreaker(t, brace.BreakerConfig{})
		ctx := within(t, time.Second)
		var sent atomic.Int32
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				_ = b.Do(ctx, func(ctx context.Context) error { sent.Add(1); return hang(ctx) })
			})
		}
		callers.Wait()
		assert.EqualValues(t, 1, sent.Load())
	})
}

func TestProbeThatProvesNothingReturnsItsSlot(t *testing.T) {
	for name, probe := range map[string]func(*testing.T, *brace.Breaker){
		"cancelled": func(t *testing.T, b *brace.Breaker) {
			assert.ErrorIs(t, b.Do(cancelledAfter(t, time.Second), hang), context.Canceled)
		},
		"panics": func(t *testing.T, b *brace.Breaker) {
			assert.PanicsWithValue(t, errBoom, func() { _ = b.Do(t.Context(), explode) })
		},
		"refused by an inner bulkhead": func(t *testing.T, b *brace.Breaker) {
			full := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
			finish := inFlight(t.Context(), full)
			assert.ErrorIs(t, brace.Chain(b, full).Do(t.Context(), succeed), brace.ErrBulkheadFull)
			assert.NoError(t, finish(nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := halfOpenBreaker(t, brace.BreakerConfig{})
				probe(t, b)
				assert.Equal(t, brace.StateHalfOpen, b.State())
				assert.NoError(t, b.Do(t.Context(), succeed))
				assert.Equal(t, brace.StateClosed, b.State())
			})
		})
	}
}

func TestStuckProbeLosesItsSlotAndItsSay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := halfOpenBreaker(t, brace.BreakerConfig{})
		stuck := inFlight(t.Context(), b)
		time.Sleep(29 * time.Second)
		assert.ErrorIs(t, b.Do(t.Context(), succeed), brace.ErrBreakerOpen)

		time.Sleep(time.Second)
		second := inFlight(t.Context(), b)
		assert.NoError(t, stuck(nil))
		assert.ErrorIs(t, b.Do(t.Context(), succeed), brace.ErrBreakerOpen, "the second probe still has the slot")
		assert.Equal(t, errBoom, second(errBoom))
		assert.Equal(t, brace.StateOpen, b.State())
	})
}

func TestDependencySlowerThanProbeTimeoutStillClosesTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := halfOpenBreaker(t, brace.BreakerConfig{ProbeTimeout: time.Second})
		repeat(t.Context(), 3, b, taking(3*time.Second, nil))
		assert.Equal(t, brace.StateClosed, b.State())
	})
}

func TestCallFromAnEarlierStateChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 2})
		first, second, third := inFlight(t.Context(), b), inFlight(t.Context(), b), inFlight(t.Context(), b)
		repeat(t.Context(), 2, b, fail)
		time.Sleep(30 * time.Second)

		probe := inFlight(t.Context(), b)
		_, _ = first(nil), second(errBoom)
		assert.Equal(t, brace.StateHalfOpen, b.State())
		assert.ErrorIs(t, b.Do(t.Context(), succeed), brace.ErrBreakerOpen)

		require.NoError(t, probe(nil))
		_ = third(errBoom)
		_ = b.Do(t.Context(), fail)
		assert.Equal(t, brace.StateClosed, b.State())
	})
}

func TestCallersWhoLeaveDoNotOpenTheBreaker(t *testing.T) {
	for name, tc := range map[string]struct {
		ctx  func(*testing.T, time.Duration) context.Context
		wait time.Duration
		want brace.State
	}{
		"cancelling":         {cancelledAfter, time.Second, brace.StateClosed},
		"impatient deadline": {within, 20 * ms, brace.StateClosed},
		"fair deadline":      {within, 100 * ms, brace.StateOpen},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				alone := brace.NewBreaker(brace.BreakerConfig{})
				dep := newDependency(t, brace.Config{Breaker: brace.BreakerConfig{FairTime: 100 * ms}})
				outer := brace.NewBreaker(brace.BreakerConfig{})
				for p, b := range map[brace.Policy]*brace.Breaker{
					alone: alone, dep: dep.Breaker(),
					brace.Observe("outer", brace.Chain(outer, brace.NewRetry(brace.RetryConfig{}))): outer,
				} {
					opened := false
					for range 20 {
						ctx := tc.ctx(t, tc.wait)
						_ = p.Do(ctx, hang)
						opened = opened || b.State() == brace.StateOpen
						<-ctx.Done()
					}
					assert.Equal(t, tc.want == brace.StateOpen, opened)
				}
			})
		})
	}
}

func TestFailuresSpreadOverAnHourLeaveTheBreakerClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{})
		for range 20 {
			repeat(t.Context(), 180, b, taking(time.Second, nil))
			assert.Equal(t, errBoom, b.Do(t.Context(), fail))
			assert.Equal(t, brace.StateClosed, b.State())
		}
	})
}

func TestOneSlowSequentialCallerOpensTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{})
		repeat(t.Context(), 10, brace.Chain(b, brace.NewTimeout(5*time.Second)), hang)
		assert.Equal(t, brace.StateOpen, b.State())
	})
}

func TestBreakerOutsideARetryOpensWhenTheBudgetIsEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{})
		p := brace.Chain(b, brace.NewRetry(brace.RetryConfig{Budget: brace.NewBudget(brace.BudgetConfig{Reserve: 1})}))
		repeat(t.Context(), 9, p, fail)
		assert.ErrorIs(t, p.Do(t.Context(), fail), brace.ErrBudgetExhausted)
		assert.Equal(t, brace.StateOpen, b.State())
	})
}

func TestBreakerClosesWithACleanWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := halfOpenBreaker(t, brace.BreakerConfig{Window: time.Hour})
		require.NoError(t, b.Do(t.Context(), succeed))
		repeat(t.Context(), 9, b, fail)
		assert.Equal(t, brace.StateClosed, b.State())
	})
}

func TestSeveralProbesMustAllSucceed(t *testing.T) {
	for last, want := range map[error]brace.State{nil: brace.StateClosed, errBoom: brace.StateOpen} {
		synctest.Test(t, func(t *testing.T) {
			b := halfOpenBreaker(t, brace.BreakerConfig{Probes: 3})
			one, two, three := inFlight(t.Context(), b), inFlight(t.Context(), b), inFlight(t.Context(), b)
			assert.ErrorIs(t, b.Do(t.Context(), succeed), brace.ErrBreakerOpen)
			_, _ = one(nil), two(nil)
			assert.Equal(t, brace.StateHalfOpen, b.State())
			_ = three(last)
			assert.Equal(t, want, b.State())
		})
	}
}

func TestShareOfTrafficIsJudgedAsASample(t *testing.T) {
	for failing, want := range map[int]brace.State{4: brace.StateClosed, 5: brace.StateOpen} {
		synctest.Test(t, func(t *testing.T) {
			b := halfOpenBreaker(t, brace.BreakerConfig{ProbeShare: 0.05})
			offered, probes := 0, 0
			for ; b.State() == brace.StateHalfOpen; offered++ {
				_ = b.Do(t.Context(), func(context.Context) error {
					if probes++; probes > 10-failing {
						return errBoom
					}
					return nil
				})
			}
			assert.Equal(t, want, b.State())
			assert.Equal(t, 10, probes)
			assert.InDelta(t, 180, offered, 2, "the first caller, then one in twenty")
		})
	}
}

func TestSlowProbeFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := halfOpenBreaker(t, brace.BreakerConfig{SlowCall: time.Second})
		assert.NoError(t, b.Do(t.Context(), taking(time.Second, nil)))
		assert.Equal(t, brace.StateOpen, b.State())
	})
}

func TestOpenTimeGrowsAndStartsAfreshAfterRecovery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBreaker(t, brace.BreakerConfig{OpenFor: time.Second, MaxOpenFor: 5 * time.Second})
		var waits []time.Duration
		for _, probe := range []callee{fail, fail, fail, fail, succeed, fail} {
			repeat(t.Context(), 10, b, fail)
			wait := details(t, b.Do(t.Context(), explode)).RetryAfter
			waits = append(waits, wait/time.Second)
			time.Sleep(wait)
			_ = b.Do(t.Context(), probe)
		}
		assert.Equal(t, []time.Duration{1, 2, 4, 5, 5, 1}, waits)
	})
}

func TestDefaultOpenTimeGrowsFromASecondToThirty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dep := newDependency(t, brace.Config{Retry: brace.RetryConfig{Disabled: true}, Breaker: brace.BreakerConfig{ConsecutiveFailures: 10}})
		repeat(t.Context(), 10, dep, taking(50*ms, errBoom))
		var waits []time.Duration
		for start := time.Now(); time.Since(start) < time.Hour; {
			waits = append(waits, details(t, dep.Do(t.Context(), explode)).RetryAfter)
			time.Sleep(waits[len(waits)-1])
			assert.Equal(t, errBoom, dep.Do(t.Context(), fail))
		}
		assert.InDelta(t, 1, waits[0].Seconds(), 0.5)
		assert.InDelta(t, 22.5, waits[len(waits)-1].Seconds(), 7.5)
		assert.NotEqual(t, waits[0], waits[1], "jittered")
	})
}

func TestForcedBreakerStaysPutUntilReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{})
		b.ForceOpen()
		time.Sleep(time.Hour)
		assert.ErrorIs(t, b.Do(t.Context(), explode), brace.ErrBreakerOpen)

		b.ForceClosed()
		repeat(t.Context(), 100, b, fail)
		assert.Equal(t, brace.StateClosed, b.State())

		b.Reset()
		repeat(t.Context(), 10, b, fail)
		assert.Equal(t, brace.StateOpen, b.State())
	})
}

func TestObservingBreakerRefusesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		b := openBreaker(t, brace.BreakerConfig{ObserveOnly: true})
		assert.NoError(t, brace.Observe("payments", b, log.observe).Do(t.Context(), succeed))
		assert.Equal(t, brace.StateOpen, b.State())
		assert.Equal(t, []brace.Event{{Kind: brace.EventWouldRefuse, Dependency: "payments", Reason: "breaker_open"}},
			log.of(brace.EventWouldRefuse))
	})
}

func TestStateListenerMayUseTheBreaker(t *testing.T) {
	var b *brace.Breaker
	var seen []string
	b = brace.NewBreaker(brace.BreakerConfig{OnStateChange: func(from, to brace.State) {
		if b.State() == brace.StateOpen {
			b.Reset()
		}
		seen = append(seen, from.String()+" to "+to.String())
	}})
	repeat(t.Context(), 10, b, fail)
	assert.Equal(t, []string{"closed to open", "open to closed"}, seen)
}

func TestStuckStateListenerHoldsUpNobodyAndMissesNoEnding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unstick := make(chan struct{})
		state, changes := brace.StateClosed, 0
		b := brace.NewBreaker(brace.BreakerConfig{OnStateChange: func(from, to brace.State) {
			<-unstick
			assert.Equal(t, state, from)
			state = to
			changes++
		}})
		go b.ForceOpen()
		synctest.Wait()
		for range 500 {
			b.Reset()
			b.ForceOpen()
		}
		close(unstick)
		synctest.Wait()
		assert.Equal(t, brace.StateOpen, state)
		assert.LessOrEqual(t, changes, 65)
	})
}

func TestPanickingStateListenerLeavesTheBreakerWorking(t *testing.T) {
	var seen []brace.State
	b := brace.NewBreaker(brace.BreakerConfig{OnStateChange: func(_, to brace.State) {
		if seen = append(seen, to); to == brace.StateOpen {
			panic(errBoom)
		}
	}})
	assert.Panics(t, b.ForceOpen)
	b.Reset()
	assert.Equal(t, []brace.State{brace.StateOpen, brace.StateClosed}, seen)
}

func TestBreakerMadeOutsideABubbleWorksInside(t *testing.T) {
	b := brace.NewBreaker(brace.BreakerConfig{})
	repeat(t.Context(), 100, b, succeed)
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			repeat(t.Context(), 10, b, fail)
			assert.Equal(t, brace.StateOpen, b.State())
			time.Sleep(time.Minute)
			repeat(t.Context(), 100, b, succeed)
			assert.Equal(t, brace.StateClosed, b.State())
		})
	}
}
