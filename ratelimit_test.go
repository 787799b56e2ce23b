package brace_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

// turns is a rate limiter that a test fills.
type turns chan struct{}

func newTurns(n int) turns {
	t := make(turns, n+1)
	for range n {
		t <- struct{}{}
	}
	return t
}

func (t turns) Allow() bool {
	select {
	case <-t:
		return true
	default:
		return false
	}
}

func (t turns) Wait(ctx context.Context) error {
	select {
	case <-t:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestRetriesCountAgainstTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, fn := newDependency(t, brace.Config{RateLimit: brace.RateLimitConfig{Limiter: newTurns(2)}}), scripted(fail)
		err := d.Do(t.Context(), fn.run)
		assert.Equal(t, 2, fn.runs)
		assert.ErrorIs(t, err, brace.ErrRateLimited)
		assert.ErrorIs(t, err, errBoom)
	})
}

func TestACallWaitsForItsTurnUpToMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := newTurns(0)
		limit := brace.NewRateLimit(brace.RateLimitConfig{Limiter: quota, MaxWait: time.Second})
		time.AfterFunc(1500*ms, func() { quota <- struct{}{} })

		took, err := timed(func() error { return limit.Do(t.Context(), explode) })
		assert.Equal(t, time.Second, took)
		assert.ErrorIs(t, err, brace.ErrRateLimited)
		assert.True(t, brace.NotSent(err))

		took, err = timed(func() error { return limit.Do(t.Context(), succeed) })
		assert.Equal(t, 500*ms, took)
		assert.NoError(t, err)
	})
}

func TestACallThatHasEndedTakesNoTurn(t *testing.T) {
	quota := newTurns(1)
	err := brace.NewRateLimit(brace.RateLimitConfig{Limiter: quota}).Do(within(t, 0), explode)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Len(t, quota, 1)
}

// slowTurns makes every call wait so long for its turn.
type slowTurns time.Duration

func (slowTurns) Allow() bool                      { return false }
func (s slowTurns) Wait(ctx context.Context) error { return taking(time.Duration(s), nil)(ctx) }

func TestTimeSpentWaitingForATurnIsNotHeldAgainstTheDependency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for wait, want := range map[time.Duration]brace.State{990 * ms: brace.StateClosed, 500 * ms: brace.StateOpen} {
			d := newDependency(t, brace.Config{
				Breaker:   brace.BreakerConfig{ConsecutiveFailures: 1},
				RateLimit: brace.RateLimitConfig{Limiter: slowTurns(wait), MaxWait: time.Second},
			})
			err := d.Do(within(t, time.Second), hang)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.False(t, brace.NotSent(err))
			assert.Equal(t, want, d.Breaker().State(), "after waiting %v", wait)
		}
	})
}
