package brace_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// timeLeftIn returns the time that p gives fn, or 0 for no limit.
func timeLeftIn(ctx context.Context, p brace.Policy) (left time.Duration) {
	_ = p.Do(ctx, func(ctx context.Context) error {
		if deadline, ok := ctx.Deadline(); ok {
			left = time.Until(deadline)
		}
		return nil
	})
	return left
}

// deaf ignores its context.
func deaf(d time.Duration, err error) callee {
	return func(context.Context) error {
		time.Sleep(d)
		return err
	}
}

func TestTimeoutShowsInTheContextAndEndsTheAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timeout := brace.NewTimeout(time.Second)
		assert.Equal(t, time.Second, timeLeftIn(t.Context(), timeout))

		took, err := timed(func() error { return timeout.Do(t.Context(), hang) })
		assert.Equal(t, time.Second, took)
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, details(t, err).Timeout())
	})
}

func TestALateAnswerIsStillAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		declined := brace.Permanent(errBoom)
		for _, p := range []brace.Policy{brace.NewTimeout(time.Second), brace.NewDeadline(time.Second)} {
			assert.NoError(t, p.Do(t.Context(), deaf(time.Minute, nil)))
			assert.Same(t, declined, p.Do(t.Context(), deaf(time.Minute, declined)))
		}
	})
}

func TestATimeoutKeepsTheErrorAndItsMark(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := scripted(deaf(time.Minute, brace.NoRetry(errBoom)))
		err := newDependency(t, brace.Config{}).Do(t.Context(), fn.run)
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.ErrorIs(t, err, errBoom)
		assert.Equal(t, 1, fn.runs)
	})
}

func TestOnlyItsOwnExpiryIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timeout := brace.NewTimeout(time.Second)
		assert.Equal(t, context.DeadlineExceeded, timeout.Do(within(t, 10*ms), hang))
		assert.Equal(t, context.Canceled, timeout.Do(cancelledAfter(t, 10*ms), hang))
		assert.Same(t, errBoom, timeout.Do(t.Context(), fail))
	})
}

func adaptiveTimeout() *brace.Timeout {
	return brace.NewAdaptiveTimeout(brace.AdaptiveTimeoutConfig{Floor: 10 * ms, Ceiling: 5 * time.Second})
}

func TestAdaptiveTimeoutFollowsTheP99BetweenItsBounds(t *testing.T) {
	for latency, want := range map[time.Duration]time.Duration{
		ms:              10 * ms,
		100 * ms:        200 * ms,
		4 * time.Second: 5 * time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			timeout, random := adaptiveTimeout(), rand.New(rand.NewPCG(1, 1))
			assert.Equal(t, 5*time.Second, timeout.Duration(), "the ceiling, until it has learned")
			for range 3000 {
				require.NoError(t, timeout.Do(t.Context(), taking(time.Duration(random.Int64N(int64(latency))), nil)))
			}
			assert.InEpsilon(t, want, timeout.Duration(), 0.15)
			assert.Equal(t, timeout.Duration(), timeLeftIn(t.Context(), timeout))
		})
	}
}

func TestAdaptiveTimeoutDoesNotRatchetDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timeout := adaptiveTimeout()
		repeat(t.Context(), 2000, timeout, taking(100*ms, nil))
		learned := timeout.Duration()

		repeat(t.Context(), 5000, timeout, fail)
		assert.Equal(t, learned, timeout.Duration(), "quick failures")
		for range 50 {
			repeat(t.Context(), 199, timeout, taking(100*ms, nil))
			require.ErrorIs(t, timeout.Do(t.Context(), hang), brace.ErrTimeout)
			require.Equal(t, learned, timeout.Duration(), "its own timeouts")
		}
	})
}

func TestAdaptiveTimeoutRecoversWhenTheDependencyStaysSlower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{AdaptiveTimeout: brace.AdaptiveTimeoutConfig{Floor: 10 * ms}})
		repeat(t.Context(), 2000, d, taking(20*ms, nil))
		require.Less(t, d.Stats().Timeout, 50*ms)

		slower := time.Now()
		for d.Do(t.Context(), taking(400*ms, nil)) != nil {
			require.Less(t, time.Since(slower), 15*time.Second)
			time.Sleep(50 * ms)
		}
		for range 500 {
			require.NoError(t, d.Do(t.Context(), taking(400*ms, nil)))
		}
		assert.InEpsilon(t, 800*ms, d.Stats().Timeout, 0.15)
	})
}
