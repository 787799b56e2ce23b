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

var errQueueFull = errors.New("queue full")

func TestFallbackRunsOnlyForAFailure(t *testing.T) {
	var queued []error
	queue := brace.NewFallback(func(_ context.Context, cause error) error {
		queued = append(queued, cause)
		return nil
	})
	assert.NoError(t, queue.Do(t.Context(), succeed))
	assert.NoError(t, queue.Do(t.Context(), fail))
	assert.Equal(t, []error{errBoom}, queued)
}

func TestATimeoutAndAFailedFallbackBothMatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for reason, callerWaits := range map[error]time.Duration{brace.ErrTimeout: time.Minute, context.DeadlineExceeded: 500 * ms} {
			d := newDependency(t, brace.Config{
				Timeout: time.Second,
				Retry:   brace.RetryConfig{Disabled: true},
				Breaker: brace.BreakerConfig{ConsecutiveFailures: 1},
			})
			var contexts []error
			fallback := brace.NewFallback(func(ctx context.Context, _ error) error {
				contexts = append(contexts, ctx.Err())
				return errQueueFull
			})
			err := brace.Chain(fallback, d).Do(within(t, callerWaits), hang)
			assert.ErrorIs(t, err, reason)
			assert.ErrorIs(t, err, errQueueFull)
			assert.Equal(t, []error{nil}, contexts, "once, on a live context")
			assert.Equal(t, brace.StateOpen, d.Breaker().State())
		}
	})
}

func TestAFallbackCanDeclineAndIsSkippedIfTheCallerLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		declining := brace.NewFallback(func(_ context.Context, cause error) error { return cause })
		assert.Same(t, errBoom, declining.Do(t.Context(), fail))

		hiding := brace.NewFallback(func(context.Context, error) error { return nil })
		assert.ErrorIs(t, hiding.Do(cancelledAfter(t, ms), hang), context.Canceled)
	})
}

func TestGetOrSuppliesAValue(t *testing.T) {
	p := brace.NewTimeout(time.Minute)
	v, err := brace.GetOr(t.Context(), p, yielding("fresh", succeed), brace.Value("default"))
	require.NoError(t, err)
	assert.Equal(t, "fresh", v)

	v, err = brace.GetOr(t.Context(), p, yielding("partial", fail), brace.Value("default"))
	require.NoError(t, err)
	assert.Equal(t, "default", v)

	v, err = brace.GetOr(t.Context(), p, yielding("partial", fail), func(context.Context, error) (string, error) {
		return "partial", errQueueFull
	})
	assert.ErrorIs(t, err, errBoom)
	assert.ErrorIs(t, err, errQueueFull)
	assert.Empty(t, v)
}

// cached reads key through cache, and describes the result.
func cached(t *testing.T, cache *brace.LastGood[int, string], key int, value string, fn callee) string {
	v, stale, err := cache.Get(t.Context(), brace.Chain(), key, yielding(value, fn))
	switch {
	case err != nil:
		return err.Error()
	case stale:
		return "stale " + v
	default:
		return v
	}
}

func TestLastGoodServesTheNewestResultUntilItIsTooOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := brace.NewLastGood[int, string](brace.LastGoodConfig{MaxAge: time.Minute})
		assert.Equal(t, "boom", cached(t, cache, 1, "", fail))
		assert.Equal(t, "a", cached(t, cache, 1, "a", succeed))
		assert.Equal(t, "b", cached(t, cache, 1, "b", succeed))
		time.Sleep(time.Minute)
		assert.Equal(t, "stale b", cached(t, cache, 1, "", fail))
		assert.Equal(t, "boom", cached(t, cache, 2, "", fail))
		time.Sleep(ms)
		assert.Equal(t, "boom", cached(t, cache, 1, "", fail), "serving it did not refresh it")
	})
}

func TestLastGoodForgetsTheLeastRecentlyUsedKey(t *testing.T) {
	cache := brace.NewLastGood[int, string](brace.LastGoodConfig{MaxEntries: 2})
	cached(t, cache, 1, "a", succeed)
	cached(t, cache, 2, "b", succeed)
	cached(t, cache, 1, "", fail)
	cached(t, cache, 3, "c", succeed)
	assert.Equal(t, "stale a", cached(t, cache, 1, "", fail))
	assert.Equal(t, "boom", cached(t, cache, 2, "", fail))
	assert.Equal(t, "stale c", cached(t, cache, 3, "", fail))
}

func TestLastGoodDoesNotOverruleARealAnswer(t *testing.T) {
	cache := brace.NewLastGood[int, string](brace.LastGoodConfig{})
	cached(t, cache, 1, "a", succeed)
	assert.Equal(t, "deleted", cached(t, cache, 1, "", returning(brace.Permanent(errors.New("deleted")))))
	assert.Equal(t, "boom", cached(t, cache, 1, "", fail))
}
