package simtest_test

import (
	"context"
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

func limited(cfg brace.AdaptiveLimitConfig) (*brace.AdaptiveLimit, brace.Policy) {
	cfg.Timeout = time.Second
	l := brace.NewAdaptiveLimit(cfg)
	return l, brace.Chain(l, brace.NewTimeout(cfg.Timeout))
}

func TestAdaptiveLimitRefusesNothingOnAHealthyDependency(t *testing.T) {
	for name, tc := range map[string]struct {
		usual, rare time.Duration
	}{
		"quick":                  {20 * ms, 20 * ms},
		"heavy tail":             {18 * ms, 900 * ms},
		"close to the timeout":   {880 * ms, 880 * ms},
		"a few hang to time out": {20 * ms, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var events eventLog
				_, p := limited(brace.AdaptiveLimitConfig{})
				p = brace.Observe("payments", p, events.observers()...)
				random := rand.New(rand.NewPCG(1, 1))
				next := func() callee {
					if random.Float64() < 0.05 {
						return taking(tc.rare, nil)
					}
					return taking(tc.usual+time.Duration(random.Int64N(int64(tc.usual/10))), nil)
				}
				var load offerLoad
				for range 500 { // a burst from a cold start
					load.call(p, next())
				}
				load.run(p, 50, 10, next)
				load.run(p, 500, 3, next)
				load.Wait()
				assert.Zero(t, load.refused.Load())
				assert.Less(t, len(events.of(brace.EventQueued)), 25, "1% of the calls")
			})
		})
	}
}

func TestAdaptiveLimitHoldsAnOverloadedDependencyAtCapacityThenLetsGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		server := oneWorker(10 * ms)
		var overload, after offerLoad
		after.run(p, 50, 6, server)
		overload.run(p, 200, 20, server)
		assert.InDelta(t, 2, l.Usage().Limit, 1, "a little more than its one worker")
		overload.Wait()
		assert.Greater(t, overload.succeeded.Load(), int64(1900))

		after.run(p, 50, 5, server)
		after.Wait()
		assert.Zero(t, after.refused.Load())
		assert.Zero(t, l.Usage().Limit)
	})
}

func TestAdaptiveLimitKeepsAnswersWithinCallersDeadlines(t *testing.T) {
	for _, deadline := range []time.Duration{300 * ms, 600 * ms, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			_, p := limited(brace.AdaptiveLimitConfig{})
			p = brace.Chain(brace.NewDeadline(deadline), p)
			server := oneWorker(2 * ms)
			var healthy, overload offerLoad
			healthy.run(p, 250, 3, server)
			overload.run(p, 1000, 10, server)
			overload.Wait()
			assert.Greater(t, overload.succeeded.Load(), int64(4400), "88%% of capacity, within %v", deadline)
		})
	}
}

func TestAdaptiveLimitIsOffWithNothingToSayWhatIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var load offerLoad
		load.run(newDependency(t, brace.Config{DisableTimeout: true}), 10, 100, each(taking(30*time.Second, nil)))
		load.Wait()
		assert.EqualValues(t, 1000, load.succeeded.Load())
	})
}

func TestAdaptiveLimitIgnoresYesterdaysSlowCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		var load offerLoad
		load.run(p, 50, 5, each(taking(20*ms, nil)))
		time.Sleep(time.Second)
		for range 10 {
			load.call(p, taking(600*ms, nil))
		}
		load.Wait()

		time.Sleep(24 * time.Hour)
		require.NoError(t, p.Do(t.Context(), succeed))
		assert.Zero(t, l.Usage().Limit)
	})
}

func TestAdaptiveLimitKeepsWorkFlowingWhenServiceIsCloseToTheTimeout(t *testing.T) {
	for _, n := range []int{1, 2, 4, 7} {
		synctest.Test(t, func(t *testing.T) {
			l, p := limited(brace.AdaptiveLimitConfig{})
			random, slowdown := rand.New(rand.NewPCG(1, 1)), atomic.Int64{}
			server := workers(n, func() time.Duration {
				return time.Duration(slowdown.Load() * (80 + random.Int64N(30)) * int64(ms))
			})
			var healthy, slowed offerLoad
			slowdown.Store(1)
			healthy.run(p, 5*n, 20, server)
			healthy.Wait()

			slowdown.Store(8)
			slowed.run(p, 5*n, 200, server)
			assert.LessOrEqual(t, l.Usage().Limit, 2*n)
			slowed.Wait()
			assert.Greater(t, float64(slowed.succeeded.Load()), 0.4*float64(n)*200/0.76, "%d workers", n)
		})
	}
}

func TestAdaptiveLimitLosesNoCallWhileAllCanFinishInTime(t *testing.T) {
	for name, trouble := range map[string]func(began time.Time) callee{
		"a pause":              func(began time.Time) callee { return taking(max(900*ms-time.Since(began), 20*ms), nil) },
		"slower, but not full": func(time.Time) callee { return taking(500*ms, nil) },
		"much slower":          func(time.Time) callee { return taking(700*ms, nil) },
	} {
		for _, deadline := range []time.Duration{time.Second, time.Hour} {
			t.Run(name+" within "+deadline.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					_, p := limited(brace.AdaptiveLimitConfig{})
					p = brace.Chain(brace.NewDeadline(deadline), p)
					var load offerLoad
					load.run(p, 200, 5, each(taking(20*ms, nil)))
					began := time.Now()
					load.run(p, 200, 10, func() callee { return trouble(began) })
					load.Wait()
					assert.EqualValues(t, 3000, load.succeeded.Load())
				})
			})
		}
	}
}

func TestAPoolOfWorkersThatKeepsADependencyFullLosesNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limited(brace.AdaptiveLimitConfig{})
		server := workers(5, func() time.Duration { return 10 * ms })
		var pool sync.WaitGroup
		for range 100 {
			pool.Go(func() {
				for range 30 {
					assert.NoError(t, p.Do(t.Context(), server()))
				}
			})
		}
		pool.Wait()
	})
}

func TestAThousandPatientCallersAllSucceedAndKeepTheDependencyBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: 500 * ms, Idempotent: true})
		const callers, callsEach = 1000, 38 // 30 s of work, as in the batch scenario
		server := workers(25, func() time.Duration { return 20 * ms })
		// Calls that overtake each other make a cold start's queue pass for the usual latency.
		outOfOrder := func(ctx context.Context) error {
			time.Sleep(rand.N(3 * time.Nanosecond))
			return server()(ctx)
		}
		took, _ := timed(func() error {
			var batch sync.WaitGroup
			for range callers {
				batch.Go(func() {
					for range callsEach {
						assert.NoError(t, d.Do(brace.Patient(t.Context()), outOfOrder))
					}
				})
			}
			batch.Wait()
			return nil
		})
		assert.Greater(t, callers*callsEach/took.Seconds(), 0.9*25/0.02)
	})
}

func TestAdaptiveLimitThatObservesOrIsOffRefusesNothing(t *testing.T) {
	for _, cfg := range []brace.AdaptiveLimitConfig{{ObserveOnly: true}, {Disabled: true}} {
		synctest.Test(t, func(t *testing.T) {
			var events eventLog
			var load offerLoad
			_, p := limited(cfg)
			load.run(brace.Observe("payments", p, events.observers()...), 200, 5, oneWorker(10*ms))
			load.Wait()
			assert.Zero(t, load.refused.Load())
			assert.Equal(t, cfg.ObserveOnly, len(events.of(brace.EventWouldRefuse)) > 0)
		})
	}
}

func TestAdaptiveLimitThatObservesReportsNoCallThatItWouldOnlyDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events eventLog
		var load offerLoad
		l, p := limited(brace.AdaptiveLimitConfig{ObserveOnly: true})
		p = brace.Observe("payments", p, events.observers()...)
		load.run(p, 200, 5, each(taking(20*ms, nil)))
		load.run(p, 200, 2, each(taking(500*ms, nil)))
		assert.InDelta(t, 100, l.Usage().InUse, 1)
		load.Wait()
		assert.Empty(t, events.of(brace.EventWouldRefuse))
	})
}

func TestAdaptiveLimitReleasesOnPanic(t *testing.T) {
	l := brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{})
	assert.Panics(t, func() { _ = l.Do(t.Context(), explode) })
	assert.Zero(t, l.Usage().InUse)
}

func TestAdaptiveLimitDoesNotAllocate(t *testing.T) {
	l, ctx := brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{}), t.Context()
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _ = l.Do(ctx, succeed) }))
}

// limitOfOne returns a limit that has come on at one call, with none in flight.
func limitOfOne(t *testing.T) (*brace.AdaptiveLimit, brace.Policy) {
	l, p := limited(brace.AdaptiveLimitConfig{})
	startLimit(t, p)
	require.Equal(t, brace.Usage{Limit: 1}, l.Usage())
	return l, p
}

// startLimit shows p, whose timeout is a second, the end of a queue: one call is only just
// answered, and the next times out.
func startLimit(t *testing.T, p brace.Policy) {
	repeat(t.Context(), 300, p, taking(100*ms, nil))
	repeat(t.Context(), 1, p, taking(900*ms, nil))
	repeat(t.Context(), 1, p, hang)
}

func TestSilenceAloneStartsNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		var load offerLoad
		load.run(p, 100, 3, each(taking(20*ms, nil)))
		load.run(p, 100, 10, each(hang))
		assert.Zero(t, l.Usage().Limit)
		load.Wait()
		assert.Zero(t, load.refused.Load())
	})
}

func TestAdaptiveLimitLosesNoWaiterAsTheLastCallLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := limitOfOne(t)
		// With no answer to learn from, the limit stays at one.
		unanswered := returning(brace.Mark(context.Canceled, brace.Verdict{Outcome: brace.Neutral}))
		took, err := timed(func() error { return work(t.Context(), l, 2, 20_000, unanswered) })
		assert.NotErrorIs(t, err, brace.ErrOverloaded)
		assert.Zero(t, took, "a waiter was left until its time ran out")
		assert.Equal(t, brace.Usage{Limit: 1}, l.Usage())
	})
}

func TestAnUpdateGivesTheAdaptiveLimitTheNewTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := brace.Config{Timeout: time.Second}
		d := newDependency(t, cfg)
		startLimit(t, d)
		cfg.Timeout = 300 * ms
		require.NoError(t, d.Update(cfg))
		require.Equal(t, 1, d.Stats().AdaptiveLimit.Limit, "it keeps what it has learned")

		took, _ := timed(func() error { burst(d, 20, hang); return nil })
		assert.LessOrEqual(t, took, 600*ms)
	})
}

func TestAdaptiveLimitIsForgottenAfterTwoQuietTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := limitOfOne(t)
		time.Sleep(2*time.Second - 1)
		assert.Equal(t, 1, l.Usage().Limit)
		time.Sleep(time.Nanosecond)
		assert.Zero(t, l.Usage().Limit)
	})
}

func TestAPatientCallGetsPastCallsThatIgnoreTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, p := limitOfOne(t)
		finish := inFlight(t.Context(), p)
		took, err := timed(func() error { return p.Do(brace.Patient(t.Context()), succeed) })
		require.NoError(t, err)
		assert.Equal(t, 2*time.Second, took)
		assert.NoError(t, finish(nil))
	})
}

func TestAResultThatOccupiesTheDependencyCountsUntilItIsReleasedOrLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, p := limited(brace.AdaptiveLimitConfig{})
		open := func(occupies bool) (release func()) {
			_, release, err := brace.Open(t.Context(), p, func(ctx context.Context) (int, error) {
				if occupies {
					brace.Occupy(ctx)
				}
				return 0, nil
			})
			require.NoError(t, err)
			return release
		}
		defer open(false)()
		release := open(true)
		defer open(true)()
		assert.Equal(t, 2, l.Usage().InUse)
		release()
		assert.Equal(t, 1, l.Usage().InUse)
		time.Sleep(time.Second + ms)
		assert.Zero(t, l.Usage().InUse)
	})
}

func TestMostCallsSucceedWhenLatencySwingsNearlyToTheTimeout(t *testing.T) {
	for name, level := range map[string]func(seconds float64) float64{
		"square": func(s float64) float64 { return float64(int(s/6) % 2) },
		"sine":   func(s float64) float64 { return 0.5 - 0.5*math.Cos(2*math.Pi*s/6) },
	} {
		synctest.Test(t, func(t *testing.T) {
			d, began := newDependency(t, brace.Config{Timeout: time.Second}), time.Now()
			var load offerLoad
			load.run(d, 100, 60, func() callee {
				return taking(50*ms+time.Duration(level(time.Since(began).Seconds())*float64(700*ms)), nil)
			})
			load.Wait()
			t.Log(name, load.succeeded.Load())
			assert.Greater(t, load.succeeded.Load(), int64(6000*0.97), name)
		})
	}
}
