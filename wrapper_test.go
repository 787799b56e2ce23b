package brace_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// wrappings are ways to hide a policy that must change nothing.
var wrappings = map[string]func(brace.Policy) brace.Policy{
	"bare":       func(p brace.Policy) brace.Policy { return p },
	"PolicyFunc": func(p brace.Policy) brace.Policy { return brace.PolicyFunc(p.Do) },
	"with a closure around fn": func(p brace.Policy) brace.Policy {
		return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			return p.Do(ctx, func(ctx context.Context) error {
				if err := fn(ctx); err != nil {
					return fmt.Errorf("traced: %w", err)
				}
				return nil
			})
		})
	},
	"twice": func(p brace.Policy) brace.Policy {
		return brace.PolicyFunc(brace.Chain(passThrough, brace.PolicyFunc(p.Do), passThrough).Do)
	},
}

func howeverWrapped(t *testing.T, test func(t *testing.T, wrap func(brace.Policy) brace.Policy)) {
	for name, wrap := range wrappings {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, wrap) }) })
	}
}

func TestAGeneratedKeyLastsThroughOuterRetries(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		keyed := brace.Config{Name: "payments", SendKeys: true, Retry: brace.RetryConfig{Disabled: true}}
		retry, persistent := brace.NewRetry(steady(ms)), brace.NewRetry(brace.RetryConfig{Persistent: true})
		for i, p := range []brace.Policy{
			brace.Chain(retry, wrap(newDependency(t, keyed))),
			brace.Chain(wrap(retry), newDependency(t, keyed), brace.NewTimeout(time.Second)),
			brace.Chain(persistent, wrap(newDependency(t, brace.Config{SendKeys: true}))),
			brace.Chain(retry, wrap(brace.NewGroup(brace.GroupConfig{Member: keyed}).For("a"))),
			brace.Chain(brace.NewIdempotency(brace.IdempotencyConfig{}), retry, wrap(newDependency(t, brace.Config{}))),
		} {
			first, second := keysOf(t.Context(), p), keysOf(t.Context(), p)
			require.GreaterOrEqual(t, len(first), 3, "stack %d", i)
			assert.Len(t, slices.Compact(first), 1, "stack %d", i)
			assert.NotContains(t, []string{"", second[0]}, first[0], "stack %d", i)
		}
	})
}

func TestAPolicysOwnCallsDoNotShareTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		audit := newDependency(t, brace.Config{SendKeys: true, Retry: brace.RetryConfig{Disabled: true}})
		var keys []string
		audited := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			keys = append(keys, keysOf(ctx, audit)...)
			return fn(ctx)
		})
		own := keysOf(t.Context(), brace.Chain(brace.NewRetry(steady(ms)), brace.NewIdempotency(brace.IdempotencyConfig{}), audited))
		keys = append(keys, slices.Compact(own)...)
		slices.Sort(keys)
		assert.Len(t, slices.Compact(keys), 4, "three audits and one operation")
	})
}

func TestASiblingsErrorDecidesNothing(t *testing.T) {
	unsent := forcedOpen().Do(t.Context(), explode)
	for _, sibling := range []error{unsent, brace.Mark(errBoom, brace.Verdict{NotSent: true}), brace.Permanent(errBoom)} {
		ctx, cancel := context.WithCancelCause(t.Context())
		var log eventLog
		err := newDependency(t, brace.Config{Observers: log.observers()}).Do(brace.AtMostOnce(ctx), func(ctx context.Context) error {
			cancel(sibling)
			return fmt.Errorf("post: %w", context.Cause(ctx))
		})
		assert.ErrorIs(t, err, sibling)
		assert.False(t, brace.NotSent(err))
		assert.Equal(t, brace.Neutral, log.of(brace.EventCall)[0].Outcome)
	}
}

func TestWaitingCallsAreRefusedAsSoonAsTheBreakerOpens(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		for name, queue := range map[string]func() brace.Policy{
			"bulkhead": func() brace.Policy { return brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 200}) },
			"rate limit": func() brace.Policy {
				return brace.NewRateLimit(brace.RateLimitConfig{Limiter: newTurns(1), MaxWait: time.Hour})
			},
		} {
			for _, forced := range []bool{false, true} {
				b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1})
				p := brace.Chain(wrap(b), wrap(queue()))
				finish := inFlight(t.Context(), p)
				var waiters sync.WaitGroup
				for range 200 {
					waiters.Go(func() {
						err := p.Do(t.Context(), explode)
						assert.ErrorIs(t, err, brace.ErrBreakerOpen, name)
						assert.True(t, brace.NotSent(err), name)
					})
				}
				synctest.Wait()
				start := time.Now()
				if forced {
					b.ForceOpen()
				} else {
					_ = b.Do(t.Context(), fail)
				}
				waiters.Wait()
				assert.Zero(t, time.Since(start), name)
				require.NoError(t, finish(nil))
			}
		}
	})
}

func TestTheFailureThatOpensTheBreakerLetsNoWaiterThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{
			Breaker:  brace.BreakerConfig{ConsecutiveFailures: 1},
			Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 200},
		})
		var calls sync.WaitGroup
		for range 200 {
			calls.Go(func() { _ = d.Do(t.Context(), taking(10*ms, errBoom)) })
		}
		calls.Wait()
		assert.LessOrEqual(t, d.Stats().Attempts, uint64(2), "the permit is freed just before the breaker hears")
	})
}

func TestAPatientCallWhosePermitLapsesGoesBackToWaitAtTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Minute})
		p := brace.Chain(b, brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1}))
		finish := inFlight(t.Context(), p)
		time.AfterFunc(time.Second, func() { _ = b.Do(t.Context(), fail); _ = finish(nil) })
		took, err := timed(func() error { return p.Do(brace.Patient(t.Context()), succeed) })
		require.NoError(t, err)
		assert.Greater(t, took, 30*time.Second)
	})
}

func TestACallThatWaitedInAUsersQueueIsNotSentPastAnOpenBreaker(t *testing.T) {
	b := brace.NewBreaker(brace.BreakerConfig{})
	queue := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		b.ForceOpen()
		return fn(ctx)
	})
	assert.ErrorIs(t, brace.Chain(b, queue).Do(t.Context(), explode), brace.ErrBreakerOpen)
}

func TestAHedgeThatIsRefusedIsNotSentCountedOrPaidFor(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		var log eventLog
		d := newDependency(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}, Observers: log.observers()})
		budget := brace.NewBudget(brace.BudgetConfig{})
		fn := racing(taking(time.Second, nil))
		_, err := fn.winner(t.Context(), wrap(d), brace.NewHedger(brace.HedgerConfig{Delay: ms, MaxHedges: 3, Budget: budget}))
		require.NoError(t, err)
		assert.EqualValues(t, 1, fn.started.Load())
		assert.Zero(t, d.Stats().Hedges)
		assert.Equal(t, 10, budget.Left())
		require.Len(t, log.of(brace.EventHedgeWithheld), 3)
		assert.Equal(t, "bulkhead_full", log.of(brace.EventHedgeWithheld)[0].Reason)
	})
}

func TestAWaitFurtherInIsNotHeldAgainstTheDependency(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		for wait, want := range map[time.Duration]brace.State{990 * ms: brace.StateClosed, 500 * ms: brace.StateOpen} {
			for _, wrapBreaker := range []func(brace.Policy) brace.Policy{wrappings["bare"], wrap} {
				var log eventLog
				b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1})
				bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1})
				go repeat(t.Context(), 1, bulkhead, taking(wait, nil))
				synctest.Wait()
				_ = brace.Observe("search", brace.Chain(wrapBreaker(b), wrap(bulkhead)), log.observe).Do(within(t, time.Second), hang)
				assert.Equal(t, want, b.State(), "after waiting %v", wait)
				assert.Equal(t, []brace.Event{{Kind: brace.EventQueued, Dependency: "search", Duration: wait}}, log.of(brace.EventQueued))
			}
		}
	})
}

func TestAUsersOwnRefusalsAndWaitsAreSeenOnce(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		var log eventLog
		refusal := brace.Mark(errBoom, brace.Verdict{Outcome: brace.Neutral, NotSent: true})
		refusing := brace.PolicyFunc(func(context.Context, callee) error { return refusal })
		waiting := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			time.Sleep(time.Second)
			return fn(ctx)
		})
		d := newDependency(t, brace.Config{Observers: log.observers()})

		assert.ErrorIs(t, brace.Chain(wrap(refusing), d).Do(t.Context(), explode), refusal)
		assert.EqualValues(t, 1, d.Stats().Refusals)
		assert.Len(t, log.of(brace.EventRefusal), 1)

		require.NoError(t, brace.Chain(wrap(waiting), d).Do(t.Context(), succeed))
		assert.Equal(t, []brace.Event{{Kind: brace.EventQueued, Dependency: "payments", Duration: time.Second, Reason: "policy"}}, log.of(brace.EventQueued))
	})
}

func TestABreakerStackedWithADependencyReportsToIt(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		var log eventLog
		b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1})
		_ = brace.Chain(wrap(b), newDependency(t, brace.Config{Observers: log.observers()})).Do(t.Context(), fail)
		assert.Equal(t, []brace.Event{{Kind: brace.EventStateChange, Dependency: "payments", To: brace.StateOpen}}, log.of(brace.EventStateChange))
	})
}

func TestAUsersPolicyCanKeepSomethingForOpen(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		var freed atomic.Int32
		timeout := wrap(brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer brace.Keep(ctx, func() { cancel(); freed.Add(1) })
			return fn(ctx)
		}))
		attempt, release, err := brace.Open(t.Context(), timeout, ownContext)
		require.NoError(t, err)
		assert.NoError(t, attempt.Err())
		release()
		release()
		assert.Error(t, attempt.Err())
		assert.EqualValues(t, 1, freed.Load())

		require.NoError(t, timeout.Do(t.Context(), succeed))
		_, _, _ = brace.Open(t.Context(), timeout, yielding(0, fail))
		assert.EqualValues(t, 3, freed.Load(), "at once, with no result to keep it for")

		_, _, _ = brace.Open(t.Context(), timeout, ownContext)
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 4, freed.Load(), "when the time is up")
	})
}

func TestAnErrorOfAUsersMakingIsRead(t *testing.T) {
	assert.Equal(t, brace.Verdict{Retry: brace.NotRetryable, RetryAfter: time.Second},
		brace.VerdictOf(&brace.Error{Err: brace.NoRetry(errBoom), RetryAfter: time.Second}))
	assert.Equal(t, time.Second, brace.VerdictOf(errors.Join(&brace.Error{Err: errBoom, RetryAfter: time.Second})).RetryAfter)
}

func TestAttemptsAreNumberedByTheirOwnCall(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		var own, nested []int
		timeout := brace.NewTimeout(time.Second)
		_ = brace.Chain(wrap(brace.NewRetry(steady(ms))), wrap(timeout)).Do(t.Context(), func(ctx context.Context) error {
			own = append(own, brace.Attempt(ctx))
			return timeout.Do(ctx, func(ctx context.Context) error {
				nested = append(nested, brace.Attempt(ctx))
				return errBoom
			})
		})
		assert.Equal(t, []int{1, 2, 3}, own)
		assert.Equal(t, []int{1, 1, 1}, nested)
	})
}

func TestAUsersOwnLoopIsToldNotToRepeatAnAtMostOnceWrite(t *testing.T) {
	var told brace.Verdict
	loop := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		err := fn(ctx)
		told = brace.VerdictOf(err)
		return err
	})
	_ = brace.Chain(loop).Do(brace.AtMostOnce(t.Context()), returning(brace.RetryAfter(errBoom, 0)))
	assert.Equal(t, brace.NotRetryable, told.Retry)
}

func TestARequiredKeyReachesAWrappedDependencyButNotAPolicysOwnCall(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		keyed := brace.WithIdempotencyKey(t.Context(), "order-7")
		binding, strict := brace.NewIdempotency(brace.IdempotencyConfig{}), newDependency(t, brace.Config{RequireKey: true})
		assert.Equal(t, []string{"order-7", "order-7", "order-7"}, keysOf(keyed, brace.Chain(binding, wrap(strict))))
		assert.ErrorIs(t, brace.Chain(passThrough, wrap(strict)).Do(t.Context(), explode), brace.ErrKeyRequired)

		audited := brace.PolicyFunc(func(ctx context.Context, _ callee) error {
			assert.NotContains(t, keysOf(ctx, strict), "order-7")
			return strict.Do(brace.WithIdempotencyKey(ctx, ""), explode)
		})
		assert.ErrorIs(t, brace.Chain(binding, audited).Do(keyed, succeed), brace.ErrKeyRequired)
	})
}

// abandoning leaves fn running when it takes over 10 ms.
var abandoning = brace.PolicyFunc(func(ctx context.Context, fn callee) error {
	result := make(chan error, 1)
	go func() { result <- fn(ctx) }()
	select {
	case err := <-result:
		return err
	case <-time.After(10 * ms):
		return errBoom
	}
})

func TestAnAttemptThatAPolicyAbandonsKeepsItsKeyAndMayHaveBeenSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := make(chan string, 3)
		_ = brace.Chain(brace.NewRetry(steady(ms)), abandoning, brace.NewIdempotency(brace.IdempotencyConfig{})).Do(t.Context(), func(ctx context.Context) error {
			key, _ := brace.IdempotencyKey(ctx)
			keys <- key
			return taking(time.Second, nil)(ctx)
		})
		assert.Len(t, slices.Compact([]string{<-keys, <-keys, <-keys}), 1)

		twice := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			_ = abandoning(ctx, fn)
			return fn(ctx)
		})
		err := brace.Chain(twice, brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})).Do(t.Context(), taking(time.Second, nil))
		assert.ErrorIs(t, err, brace.ErrBulkheadFull)
		assert.False(t, brace.NotSent(err))
		time.Sleep(time.Minute)
	})
}

func TestAPolicyThatDropsTheContextLosesNothingOfTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		detached := brace.PolicyFunc(func(_ context.Context, fn callee) error { return fn(context.Background()) })
		b := halfOpenBreaker(t, brace.BreakerConfig{})
		assert.NoError(t, brace.Chain(b, detached).Do(brace.AtMostOnce(t.Context()), func(ctx context.Context) error {
			assert.True(t, brace.IsAtMostOnce(ctx))
			return nil
		}))
		assert.Equal(t, brace.StateClosed, b.State())
	})
}
