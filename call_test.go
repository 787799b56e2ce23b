package brace_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func forcedOpen() *brace.Breaker {
	b := brace.NewBreaker(brace.BreakerConfig{})
	b.ForceOpen()
	return b
}

func TestARefusalAfterAWriteIsNotReportedAsUnsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one := oneAtATime(t)
		hosts := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts"}, MaxConcurrent: 1})
		for name, tc := range map[string]struct{ outer, nested brace.Policy }{
			"the same dependency":         {one, one},
			"another member of the group": {hosts.For("a"), hosts.For("b")},
			"bare policies":               {brace.NewTimeout(time.Second), forcedOpen()},
			"a dependency in a chain":     {brace.Chain(brace.NewTimeout(time.Second)), brace.Observe("ledger", forcedOpen())},
		} {
			write := scripted(func(ctx context.Context) error { return tc.nested.Do(ctx, explode) })
			err := tc.outer.Do(t.Context(), write.run)
			require.Error(t, err, name)
			assert.False(t, brace.NotSent(err), name)
			assert.Equal(t, 1, write.runs, name)
		}
	})
}

func TestARefusalInsideOneCallIsUnsent(t *testing.T) {
	stacked := brace.Chain(newDependency(t, brace.Config{}), brace.Observe("quota", forcedOpen()))
	assert.True(t, brace.NotSent(stacked.Do(t.Context(), explode)), "stacked dependencies")
}

func TestAnAtMostOnceJobIsNotRepeatedWhenALaterStepIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := scripted(func(ctx context.Context) error { return forcedOpen().Do(ctx, explode) })
		err := brace.NewRetry(brace.RetryConfig{Persistent: true}).Do(brace.AtMostOnce(t.Context()), job.run)
		assert.Equal(t, 1, job.runs)
		assert.False(t, brace.NotSent(err))
	})
}

func TestAtMostOnceHoldsWithoutARetryOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry, timeout := brace.NewRetry(brace.RetryConfig{}), brace.NewTimeout(time.Second)
		write := scripted(hang)
		_ = retry.Do(t.Context(), func(ctx context.Context) error { return timeout.Do(brace.AtMostOnce(ctx), write.run) })
		assert.Equal(t, 1, write.runs, "in a nested call")

		once := brace.PolicyFunc(func(ctx context.Context, fn callee) error { return fn(brace.AtMostOnce(ctx)) })
		write = scripted(hang)
		_ = brace.Chain(retry, once, timeout).Do(t.Context(), write.run)
		assert.Equal(t, 1, write.runs, "set by a policy inside the retry")
	})
}

func TestAnAnswerWorthRetryingIsRetriedByOneLayer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		notYet := returning(brace.Mark(errBoom, brace.Verdict{Outcome: brace.Success, Retry: brace.Retryable}))
		outer := brace.NewRetry(steady(ms))
		read := scripted(notYet)
		err := brace.Chain(outer, brace.NewRetry(steady(ms))).Do(t.Context(), read.run)
		assert.Equal(t, 3, read.runs)
		assert.Equal(t, brace.Success, brace.VerdictOf(err).Outcome)

		for _, inner := range []brace.RetryConfig{{}, {Disabled: true}} {
			d, write := newDependency(t, brace.Config{Retry: inner}), scripted(notYet)
			_ = outer.Do(t.Context(), func(ctx context.Context) error { return d.Do(brace.AtMostOnce(ctx), write.run) })
			assert.Equal(t, 1, write.runs)
		}
	})
}

func TestASideCallThatFailsLeavesAnOpenResultAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		audited := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			err := fn(ctx)
			_ = brace.Chain(passThrough).Do(ctx, fail)
			return err
		})
		attempt, release, err := brace.Open(t.Context(), brace.Chain(audited, oneAtATime(t)), ownContext)
		require.NoError(t, err)
		defer release()
		assert.NoError(t, attempt.Err())
	})
}

func TestAUsersOwnLoopThatEndsOnARefusalMayHaveSent(t *testing.T) {
	twice := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		_ = fn(ctx)
		return fn(ctx)
	})
	p := brace.Chain(twice, brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1}))
	for _, notSent := range []bool{false, true} { // the second call finds the breaker open
		err := p.Do(t.Context(), fail)
		assert.ErrorIs(t, err, brace.ErrBreakerOpen)
		assert.Equal(t, notSent, brace.NotSent(err))
	}
}

// flat drops what err wraps, as %v does.
func flat(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

func TestBreakersCloseWhenTheirProbesNestInEachOther(t *testing.T) {
	for name, call := range map[string]func(ctx context.Context, a, b brace.Policy) error{
		"a chain in itself": func(ctx context.Context, a, b brace.Policy) error {
			both := brace.Chain(a, b)
			return both.Do(ctx, func(ctx context.Context) error { return flat(both.Do(ctx, succeed)) })
		},
		"a in b in a, with retries": func(ctx context.Context, a, b brace.Policy) error {
			return a.Do(ctx, func(ctx context.Context) error {
				return flat(brace.Chain(brace.NewRetry(steady(ms)), b).Do(ctx, func(ctx context.Context) error {
					return flat(a.Do(ctx, succeed))
				}))
			})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg := brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Second}
			a, b := brace.NewBreaker(cfg), brace.NewBreaker(cfg)
			repeat(t.Context(), 1, brace.Chain(a, b), fail)
			time.Sleep(time.Second)
			for range 3 { // each may refuse the nested calls of one probe
				_ = call(t.Context(), a, b)
			}
			assert.Equal(t, brace.StateClosed, a.State(), name)
			assert.Equal(t, brace.StateClosed, b.State(), name)
		})
	}
}

func TestABreakerThatOnlyObservesExcusesNoFailedProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		enforcing := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Second})
		observing := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Second, ObserveOnly: true})
		both := brace.Chain(enforcing, observing)
		repeat(t.Context(), 1, both, fail)
		time.Sleep(time.Second)
		repeat(t.Context(), 1, both, func(ctx context.Context) error { return observing.Do(ctx, fail) })
		assert.Equal(t, brace.StateOpen, enforcing.State())
	})
}

func TestANestedDependencysQuotaDoesNotSlowTheOuter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer := newDependency(t, brace.Config{})
		inner := newDependency(t, brace.Config{Name: "api", RateLimit: brace.RateLimitConfig{DisableLearning: true}})
		repeat(t.Context(), 50, outer, func(ctx context.Context) error { return inner.Do(ctx, returning(brace.Throttled(errBoom, 0))) })
		assert.Positive(t, inner.Stats().Throttled)
		assert.Zero(t, outer.Stats().Throttled)
		assert.Zero(t, outer.Stats().Refusals)
	})
}
