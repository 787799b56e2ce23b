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

func TestTheFirstPolicyIsOutermost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var trace string
		named := func(name string) brace.Policy {
			return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
				trace += name + "("
				defer func() { trace += ")" }()
				return fn(ctx)
			})
		}
		inner := brace.Chain(brace.NewRetry(brace.RetryConfig{}), named("b"))
		_ = brace.Chain(named("a"), inner, brace.Chain(), named("c")).Do(t.Context(), scripted(fail, succeed).run)
		assert.Equal(t, "a(b(c())b(c()))", trace)

		trace = ""
		_ = inner.Do(t.Context(), succeed)
		assert.Equal(t, "b()", trace, "chaining does not change a chain")
	})
}

type countedRetry struct {
	*brace.Retry
	calls int
}

func (c *countedRetry) Do(ctx context.Context, fn callee) error {
	c.calls++
	return c.Retry.Do(ctx, fn)
}

func TestAPolicyThatEmbedsOursKeepsItsOwnDo(t *testing.T) {
	p := &countedRetry{Retry: brace.NewRetry(brace.RetryConfig{})}
	require.NoError(t, brace.Chain(p).Do(t.Context(), succeed))
	assert.Equal(t, 1, p.calls)
}

func TestAUsersPolicyCanChangeTheCallForOurs(t *testing.T) {
	once := brace.PolicyFunc(func(ctx context.Context, fn callee) error { return fn(brace.AtMostOnce(ctx)) })
	fn := scripted(fail)
	_ = brace.Chain(once, brace.NewRetry(brace.RetryConfig{})).Do(t.Context(), fn.run)
	assert.Equal(t, 1, fn.runs)
}

func TestNothingRunsOnAContextThatHasEnded(t *testing.T) {
	for _, p := range []brace.Policy{brace.Chain(), brace.NewRetry(brace.RetryConfig{}), newDependency(t, brace.Config{})} {
		err := p.Do(within(t, 0), explode)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, brace.NotSent(err))
	}
}

func TestGetReturnsTheValueOfTheAttemptThatSucceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := scripted(fail, succeed)
		v, err := brace.Get(t.Context(), newDependency(t, brace.Config{}), func(ctx context.Context) (int, error) {
			return brace.Attempt(ctx), fn.run(ctx)
		})
		require.NoError(t, err)
		assert.Equal(t, 2, v)
	})
}

func TestGetFailsWhenNoAttemptProducedAValue(t *testing.T) {
	open := brace.NewBreaker(brace.BreakerConfig{})
	open.ForceOpen()
	hiding := brace.NewFallback(func(context.Context, error) error { return nil })
	skipping := brace.PolicyFunc(func(context.Context, callee) error { return nil })
	for message, p := range map[string]brace.Policy{
		"boom":                        hiding,
		"circuit breaker open":        brace.Chain(hiding, open),
		"no attempt produced a value": skipping,
	} {
		v, err := brace.Get(t.Context(), p, yielding("partial", fail))
		assert.ErrorContains(t, err, message)
		assert.Empty(t, v)
	}
}

func oneAtATime(t *testing.T) *brace.Dependency {
	return newDependency(t, brace.Config{Timeout: time.Second, Deadline: time.Minute, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}})
}

func ownContext(ctx context.Context) (context.Context, error) { return ctx, nil }

func TestOpenKeepsTheContextAndPermitUntilRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := oneAtATime(t)
		for _, p := range []brace.Policy{d, brace.PolicyFunc(d.Do)} {
			attempt, release, err := brace.Open(t.Context(), p, ownContext)
			require.NoError(t, err)
			time.Sleep(999 * ms)
			assert.NoError(t, attempt.Err())
			assert.ErrorIs(t, d.Do(t.Context(), explode), brace.ErrBulkheadFull)

			release()
			release()
			assert.ErrorIs(t, attempt.Err(), context.Canceled)
			assert.Equal(t, brace.Usage{Limit: 1}, d.Stats().Bulkhead)
		}
	})
}

func TestOpenFreesThePermitWhenTheAttemptsTimeIsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := oneAtATime(t)
		_, release, err := brace.Open(t.Context(), d, ownContext)
		require.NoError(t, err)
		time.Sleep(1001 * ms)
		assert.Zero(t, d.Stats().Bulkhead.InUse)

		finish := inFlight(t.Context(), d)
		release()
		assert.Equal(t, 1, d.Stats().Bulkhead.InUse, "a late release frees nobody else's")
		assert.NoError(t, finish(nil))
	})
}

func TestOpenHoldsNothingForAnAttemptThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := oneAtATime(t)
		losing := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			_ = fn(ctx)
			return errBoom
		})
		for p, fn := range map[*brace.Dependency]callee{d: fail, brace.Observe("lossy", brace.Chain(d, losing)): succeed} {
			_, release, err := brace.Open(t.Context(), p, yielding(1, fn))
			assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
			assert.Zero(t, d.Stats().Bulkhead.InUse)
			release()
		}
		assert.Panics(t, func() { _, _, _ = brace.Open(t.Context(), d, yielding(1, explode)) })
		assert.Zero(t, d.Stats().Bulkhead.InUse)
	})
}

func TestAFailedAttemptCanKeepItsContextButNotItsPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := oneAtATime(t)
		until, stop := context.WithCancel(t.Context())
		var failed context.Context
		_, release, err := brace.Open(t.Context(), d, func(ctx context.Context) (int, error) {
			if failed != nil {
				return 0, nil
			}
			failed = ctx
			brace.Outlast(ctx, until)
			return 0, errBoom
		})
		require.NoError(t, err, "the retry got the only permit")
		defer release()
		require.NoError(t, failed.Err())

		stop()
		synctest.Wait()
		assert.ErrorIs(t, failed.Err(), context.Canceled)
		assert.Equal(t, 1, d.Stats().Bulkhead.InUse, "the retry's result has a life of its own")
	})
}

func TestCallsNestedInOpenFreeTheirOwnPermits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nested := oneAtATime(t)
		attempt, release, err := brace.Open(t.Context(), oneAtATime(t), func(ctx context.Context) (context.Context, error) {
			return ctx, nested.Do(ctx, succeed)
		})
		require.NoError(t, err)
		defer release()
		assert.NoError(t, nested.Do(attempt, succeed))
		assert.Zero(t, nested.Stats().Bulkhead.InUse)
	})
}
