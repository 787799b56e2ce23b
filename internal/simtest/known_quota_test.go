package simtest_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestAKnownQuotaIsNeverExceeded(t *testing.T) {
	for cfg, want := range map[brace.RateLimitConfig]time.Duration{
		{PerSecond: 50, Burst: 50}:              3 * time.Second,
		{PerSecond: 50}:                         3980 * ms,
		{PerSecond: 0.5, MaxWait: time.Minute}:  398 * time.Second,
		{PerSecond: 500, DisableLearning: true}: 388 * ms,
	} {
		synctest.Test(t, func(t *testing.T) {
			api := &quotaAPI{perSecond: max(cfg.PerSecond, 1)}
			took, err := timed(func() error { return work(t.Context(), brace.NewRateLimit(cfg), 20, 200, api.call) })
			require.NoError(t, err)
			assert.InDelta(t, want, took, float64(ms), "%+v", cfg)
		})
	}
}

// spent returns a dependency of 10 calls a second whose bucket is empty.
func spent(t *testing.T, cfg brace.Config) *brace.Dependency {
	cfg.RateLimit.PerSecond = 10
	d := newDependency(t, cfg)
	require.NoError(t, d.Do(t.Context(), succeed))
	return d
}

func TestOnlyAsManyCallsWaitAsCanGoInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := spent(t, brace.Config{Timeout: 550 * ms})
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() { assert.NoError(t, d.Do(t.Context(), succeed)) })
		}
		synctest.Wait()
		took, err := timed(func() error { return d.Do(t.Context(), explode) })
		assert.Zero(t, took)
		assert.ErrorIs(t, err, brace.ErrRateLimited)
		assert.True(t, brace.NotSent(err))
		assert.Equal(t, 600*ms, details(t, err).RetryAfter)
		wg.Wait()

		took, err = timed(func() error { return d.Do(within(t, 50*ms), explode) })
		assert.Zero(t, took, "its deadline comes before the next permit")
		assert.ErrorIs(t, err, brace.ErrRateLimited)
	})
}

func TestCallsWaitForThePaceByPriorityAndThenByTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, order := spent(t, brace.Config{}), make(chan string, 6)
		for _, name := range []string{"background", "a", "a", "a", "b", "critical"} {
			priority := map[string]brace.Priority{"background": brace.PriorityBackground, "critical": brace.PriorityCritical}[name]
			ctx := brace.WithPriority(brace.WithTenant(t.Context(), name), priority)
			go func() { _ = d.Do(ctx, func(context.Context) error { order <- name; return nil }) }()
			synctest.Wait()
		}
		for _, want := range []string{"critical", "a", "b", "a", "a", "background"} {
			assert.Equal(t, want, <-order)
		}
	})
}

func TestUpdateChangesTheQuotaForCallsThatWait(t *testing.T) {
	for cfg, want := range map[brace.RateLimitConfig]time.Duration{
		{PerSecond: 50}:         450 * ms,
		{}:                      50 * ms,
		{DisableLearning: true}: 50 * ms,
	} {
		synctest.Test(t, func(t *testing.T) {
			d := spent(t, brace.Config{})
			time.AfterFunc(50*ms, func() { assert.NoError(t, d.Update(brace.Config{RateLimit: cfg})) })
			took, err := timed(func() error { return work(t.Context(), d, 20, 20, succeed) })
			require.NoError(t, err)
			assert.InDelta(t, want, took, float64(20*ms), "%+v", cfg)
			assert.InDelta(t, cfg.PerSecond, d.Stats().Pace, 0)
		})
	}
}

func TestUpdateKeepsALearnedPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		require.NoError(t, work(brace.Patient(t.Context()), d, 50, 500, (&quotaAPI{perSecond: 50}).call))
		learned := d.Stats().Pace
		require.Positive(t, learned)
		require.NoError(t, d.Update(brace.Config{Timeout: time.Second}))
		assert.InDelta(t, learned, d.Stats().Pace, 0)
	})
}

func TestARateLimitRefusesBadNumbers(t *testing.T) {
	for cfg, message := range map[brace.RateLimitConfig]string{
		{PerSecond: -1}:                      "PerSecond is -1",
		{PerSecond: math.NaN()}:              "PerSecond is NaN",
		{PerSecond: math.Inf(1)}:             "PerSecond is +Inf",
		{PerSecond: 1, Burst: -1}:            "Burst is -1",
		{MaxWait: ms, DisableLearning: true}: "MaxWait is 1ms",
	} {
		assert.ErrorContains(t, cfg.Validate(), message)
	}
}

func TestPatientCallsPastTheBoundAreRefusedClearly(t *testing.T) {
	if raceDetector {
		t.Skip("20,000 goroutines take the race detector too much memory")
	}
	synctest.Test(t, func(t *testing.T) {
		d := spent(t, brace.Config{})
		ctx, cancel := context.WithCancel(brace.Patient(t.Context()))
		defer cancel()
		for range 20_000 {
			go func() { _ = d.Do(ctx, explode) }()
		}
		synctest.Wait()
		err := d.Do(ctx, explode)
		assert.ErrorIs(t, err, brace.ErrRateLimited)
		assert.ErrorContains(t, err, "20000 patient calls are waiting already")
	})
}
