package brace_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func steady(delay time.Duration) brace.RetryConfig {
	return brace.RetryConfig{BaseDelay: delay, MaxDelay: delay, Jitter: brace.NoJitter, Budget: unlimited()}
}

func TestRetryBacksOffAndNumbersItsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry := brace.NewRetry(brace.RetryConfig{MaxAttempts: 5, MaxDelay: 500 * ms, Jitter: brace.NoJitter})
		start := time.Now()
		var seen []string
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			seen = append(seen, fmt.Sprint(brace.Attempt(ctx), "@", time.Since(start)))
			return errBoom
		})
		assert.Equal(t, []string{"1@0s", "2@100ms", "3@300ms", "4@700ms", "5@1.2s"}, seen)
		assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
		assert.ErrorIs(t, err, errBoom)
		assert.Equal(t, 5, details(t, err).Attempts)
	})
}

func TestRetryStopsAtTheFirstSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := scripted(fail, succeed)
		assert.NoError(t, brace.NewRetry(brace.RetryConfig{}).Do(t.Context(), fn.run))
		assert.Equal(t, 2, fn.runs)
	})
}

func TestANestedCallCountsItsOwnAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, inner := range []brace.RetryConfig{{}, {Disabled: true}} {
			var seen []int
			_ = brace.NewRetry(brace.RetryConfig{}).Do(t.Context(), func(ctx context.Context) error {
				return errors.Join(errBoom, brace.NewRetry(inner).Do(ctx, func(ctx context.Context) error {
					seen = append(seen, brace.Attempt(ctx))
					return nil
				}))
			})
			assert.Equal(t, []int{1, 1, 1}, seen)
		}
	})
}

func TestRetryDecidesByTheError(t *testing.T) {
	always := func(error) bool { return true }
	unknownHost := &net.DNSError{IsNotFound: true}
	cases := map[string]struct {
		err     error
		retryIf func(error) bool
		runs    int
	}{
		"an unmarked error":           {errBoom, nil, 3},
		"Permanent":                   {brace.Permanent(errBoom), always, 1},
		"backoff.Permanent":           {backoff.Permanent(errBoom), always, 1},
		"NoRetry, wrapped":            {fmt.Errorf("charge: %w", brace.NoRetry(errBoom)), always, 1},
		"an unknown host":             {unknownHost, nil, 1},
		"an unknown host, by RetryIf": {unknownHost, always, 3},
		"not transient":               {errBoom, brace.IsTransient, 1},
		"marked retryable":            {brace.RetryAfter(errBoom, 0), brace.IsTransient, 3},
		"a refusal":                   {brace.Mark(errBoom, brace.Verdict{Outcome: brace.Neutral, NotSent: true}), always, 1},
		"given up on downstream":      {brace.Mark(errBoom, brace.Verdict{GaveUp: true}), always, 1},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fn := scripted(returning(tc.err))
				err := brace.NewRetry(brace.RetryConfig{RetryIf: tc.retryIf}).Do(t.Context(), fn.run)
				assert.Equal(t, tc.runs, fn.runs)
				assert.ErrorIs(t, err, tc.err)
				if tc.runs == 1 {
					assert.Same(t, tc.err, err, "no policy acted on it")
				}
			})
		})
	}
}

func TestAPatientCallWaitsOnlyForWhatTimeCanCure(t *testing.T) {
	for fault, runs := range map[error]int{
		&net.DNSError{IsNotFound: true}:                    5,
		x509.CertificateInvalidError{Reason: x509.Expired}: 5,
		x509.UnknownAuthorityError{}:                       1,
	} {
		synctest.Test(t, func(t *testing.T) {
			fn := scripted(returning(fault), returning(fault), returning(fault), returning(fault), succeed)
			err := newDependency(t, brace.Config{}).Do(brace.Patient(t.Context()), fn.run)
			assert.Equal(t, runs, fn.runs, "%v", err)
		})
	}
}

func TestRetryTakesAnyBackOffStrategy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry := brace.NewRetry(brace.RetryConfig{MaxAttempts: 10, BackOff: func() backoff.BackOff {
			return backoff.WithMaxRetries(backoff.NewConstantBackOff(time.Minute), 2)
		}})
		for range 2 {
			took, err := timed(func() error { return retry.Do(t.Context(), fail) })
			assert.Equal(t, 2*time.Minute, took)
			assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
		}
	})
}

func TestCancellingTheWaitKeepsBothCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, err := timed(func() error { return brace.NewRetry(steady(time.Minute)).Do(cancelledAfter(t, time.Second), fail) })
		assert.Equal(t, time.Second, took)
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, errBoom)
	})
}

func TestRetryNeverStartsAPauseThatOutlastsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, err := timed(func() error { return brace.NewRetry(steady(5*time.Second)).Do(within(t, 200*ms), fail) })
		assert.Zero(t, took)
		assert.ErrorIs(t, err, brace.ErrNoTimeLeft)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, errBoom)
	})
}

func TestARequestedPauseThatCannotBeKeptEndsTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for reason, ctx := range map[error]context.Context{
			brace.ErrNoTimeLeft:   within(t, 5*time.Second),
			brace.ErrPauseTooLong: t.Context(),
		} {
			retry := brace.NewRetry(brace.RetryConfig{MaxRetryAfter: 9 * time.Second})
			took, err := timed(func() error { return retry.Do(ctx, returning(brace.RetryAfter(errBoom, 10*time.Second))) })
			assert.Zero(t, took)
			assert.ErrorIs(t, err, reason)
			assert.Equal(t, 10*time.Second, details(t, err).RetryAfter)
		}
	})
}

func TestClientsToldTheSamePauseComeBackSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry := brace.NewRetry(brace.RetryConfig{Budget: unlimited()})
		var pauses []time.Duration
		for range 1000 {
			fn := scripted(returning(brace.RetryAfter(errBoom, 10*time.Second)), succeed)
			took, err := timed(func() error { return retry.Do(t.Context(), fn.run) })
			require.NoError(t, err)
			pauses = append(pauses, took)
		}
		slices.Sort(pauses)
		assert.GreaterOrEqual(t, pauses[0], 10*time.Second)
		assert.LessOrEqual(t, pauses[999], 12500*ms)
		for i := range 900 {
			require.Greater(t, pauses[i+100]-pauses[i], 100*ms, "a tenth of the clients came together")
		}
	})
}

func TestATimeoutThenARefusalMayHaveBeenSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Idempotent: true, Breaker: brace.BreakerConfig{ConsecutiveFailures: 1}})
		err := d.Do(t.Context(), hang)
		assert.False(t, brace.NotSent(err))
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.ErrorIs(t, err, brace.ErrBreakerOpen)
		assert.Equal(t, 1, details(t, err).Attempts)

		assert.True(t, brace.NotSent(d.Do(t.Context(), hang)))
	})
}

func TestNestedRetriesDoNotMultiply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		last := scripted(fail)
		fn := last.run
		for hop := range 5 {
			d, inner := newDependency(t, brace.Config{Name: fmt.Sprint("hop", hop)}), fn
			fn = func(ctx context.Context) error { return fmt.Errorf("wrapped: %w", d.Do(ctx, inner)) }
		}
		assert.ErrorIs(t, fn(t.Context()), brace.ErrRetriesExhausted)
		assert.Equal(t, 3, last.runs)
	})
}

func TestAnInnerLayerThatDoesNotRetryLeavesItToTheOuter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := scripted(fail)
		inner := newDependency(t, brace.Config{Retry: brace.RetryConfig{MaxAttempts: 1}})
		_ = brace.Chain(brace.NewRetry(brace.RetryConfig{}), inner).Do(t.Context(), fn.run)
		assert.Equal(t, 3, fn.runs)
	})
}

func TestAPersistentLoopOutlastsGiveUpsAndRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := steady(time.Second)
		job.Persistent, job.MaxAttempts = true, 5
		d := newDependency(t, brace.Config{Breaker: brace.BreakerConfig{ConsecutiveFailures: 3, OpenFor: 20 * time.Second}})
		fn := scripted(fail, fail, fail, succeed)

		took, err := timed(func() error { return brace.Chain(brace.NewRetry(job), d).Do(t.Context(), fn.run) })
		assert.NoError(t, err)
		assert.Equal(t, 4, fn.runs)
		assert.Greater(t, took, 20*time.Second, "it waits for as long as the breaker asks")
	})
}

func TestAtMostOnceRepeatsOnlyWhatWasNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, d := brace.AtMostOnce(t.Context()), newDependency(t, brace.Config{})
		fn := scripted(returning(brace.Mark(errBoom, brace.Verdict{NotSent: true})), fail, succeed)
		err := d.Do(ctx, fn.run)
		assert.Equal(t, 2, fn.runs)
		assert.ErrorIs(t, err, brace.ErrNotRetryable)
		assert.False(t, brace.NotSent(err))
	})
}

func TestAnOuterRetryCannotRepeatAnAtMostOnceCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, inner := range []brace.RetryConfig{{}, {Disabled: true}} {
			d, write := newDependency(t, brace.Config{Retry: inner}), scripted(fail)
			_ = brace.NewRetry(brace.RetryConfig{Persistent: true}).Do(t.Context(), func(ctx context.Context) error {
				return d.Do(brace.AtMostOnce(ctx), write.run)
			})
			assert.Equal(t, 1, write.runs)
		}
	})
}

func TestWatchRetriesSeesAGiveUpThatTheHandlerSwallows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		downstream := brace.Mark(errBoom, brace.Verdict{GaveUp: true})
		for _, tc := range []struct {
			policy brace.Policy
			fn     callee
			gaveUp bool
		}{
			{brace.NewRetry(brace.RetryConfig{}), fail, true},
			{brace.NewRetry(brace.RetryConfig{}), scripted(fail, succeed).run, false},
			{brace.NewRetry(brace.RetryConfig{}), returning(brace.Permanent(errBoom)), false},
			{brace.NewTimeout(time.Second), fail, false},
			{brace.NewTimeout(time.Second), returning(downstream), true},
		} {
			ctx, outer := brace.WatchRetries(t.Context())
			ctx, inner := brace.WatchRetries(ctx)
			_ = tc.policy.Do(ctx, tc.fn)
			assert.Equal(t, tc.gaveUp, inner())
			assert.Equal(t, tc.gaveUp, outer())
		}
	})
}
