package brace_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

func TestDeadlineBoundsAllAttemptsTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Deadline: 1500 * ms, Idempotent: true})
		took, err := timed(func() error { return d.Do(t.Context(), hang) })
		assert.Equal(t, 1500*ms, took)
		assert.ErrorIs(t, err, brace.ErrNoTimeLeft)
		assert.Equal(t, 2, details(t, err).Attempts)
		assert.Equal(t, brace.Failure, brace.VerdictOf(err).Outcome)
	})
}

func TestDeadlineNeverExtendsTheCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deadline := brace.NewDeadline(time.Minute)
		assert.Equal(t, time.Minute, timeLeftIn(t.Context(), deadline))
		assert.Equal(t, time.Second, timeLeftIn(within(t, time.Second), deadline))
		_ = brace.NewDeadline(3*time.Second).Do(t.Context(), func(ctx context.Context) error {
			time.Sleep(time.Second)
			assert.Equal(t, 2*time.Second, timeLeftIn(ctx, deadline), "a nested call")
			return nil
		})
	})
}

func TestDeadlineReservesTimeForAFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, p := range []brace.Policy{
			brace.NewDeadline(time.Minute).WithReserve(200 * ms),
			newDependency(t, brace.Config{Reserve: 200 * ms}),
		} {
			var left time.Duration
			fallback := brace.NewFallback(func(ctx context.Context, _ error) error {
				left = timeLeftIn(ctx, brace.Chain())
				return nil
			})
			assert.NoError(t, brace.Chain(fallback, p).Do(within(t, time.Second), hang))
			assert.Equal(t, 200*ms, left)
		}
		assert.Zero(t, timeLeftIn(t.Context(), newDependency(t, brace.Config{Reserve: time.Second, DisableTimeout: true})))
	})
}

func TestDeadlineRefusesACallWithTooLittleLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deadline := brace.NewDeadline(time.Minute).WithMinTimeLeft(100 * ms).WithReserve(50 * ms)
		assert.NoError(t, deadline.Do(within(t, 150*ms), succeed))
		for _, left := range []time.Duration{149 * ms, 10 * ms, -time.Hour} {
			err := deadline.Do(within(t, left), explode)
			assert.ErrorIs(t, err, brace.ErrNoTimeLeft)
			assert.True(t, brace.NotSent(err))
		}
	})
}

func TestDeadlineOfFindsTheLimitOfAWholeCall(t *testing.T) {
	cfg := brace.Config{Name: "api", Deadline: time.Minute, Reserve: time.Second}
	for name, tc := range map[string]struct {
		policy         brace.Policy
		limit, reserve time.Duration
	}{
		"none":             {newDependency(t, brace.Config{}), 0, 0},
		"only a reserve":   {newDependency(t, brace.Config{Reserve: time.Second}), 0, time.Second},
		"a dependency":     {newDependency(t, cfg), time.Minute, time.Second},
		"a group's member": {brace.NewGroup(brace.GroupConfig{Member: cfg}).For("a"), time.Minute, time.Second},
		"the shorter":      {brace.Chain(brace.NewDeadline(9*time.Second), newDependency(t, cfg)), 9 * time.Second, time.Second},
	} {
		limit, reserve := brace.DeadlineOf(tc.policy)
		assert.Equal(t, tc.limit, limit, name)
		assert.Equal(t, tc.reserve, reserve, name)
	}
}
