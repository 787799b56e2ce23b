package scenario_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bench/scenario"
)

// withAndWithoutRetryAfter runs s both ways.
func withAndWithoutRetryAfter(t *testing.T, s scenario.QuotaScenario, check func(t *testing.T, r scenario.QuotaResult)) {
	for _, s.RetryAfter = range []string{"1", ""} {
		r := scenario.RunQuota(t, s, scenario.BraceHTTP)
		t.Run(s.Name+", Retry-After "+s.RetryAfter, func(t *testing.T) {
			t.Logf("%+v", r)
			check(t, r)
		})
	}
}

func TestCallsSlowToAQuotaAndUseItAll(t *testing.T) {
	slow, smallBucket, fast := scenario.OverQuota, scenario.OverQuota, scenario.OverQuota
	slow.Name, slow.Service, slow.Timeout = "slow answers", 2*time.Second, 10*time.Second
	smallBucket.Name, smallBucket.Burst = "small bucket", 5
	fast.Name, fast.Quota, fast.Burst, fast.Usual, fast.Peak = "larger quota", 250, 250, 200, 400
	for _, s := range []scenario.QuotaScenario{scenario.OverQuota, slow, smallBucket, fast} {
		withAndWithoutRetryAfter(t, s, func(t *testing.T, r scenario.QuotaResult) {
			assert.LessOrEqual(t, r.Throttled.Share(), map[bool]float64{false: 0.2, true: 0.3}[s == slow]) // It takes longer to learn from those.
			assert.GreaterOrEqual(t, r.Used, 0.95)
			assert.GreaterOrEqual(t, r.Afterwards.Share(), 0.95)
		})
	}
}

// An instance that slows down before the others loses its share to them, and so gives up its pace.
// That happens in about a third of the runs, which then have 60% throttled in place of 11%.
func TestInstancesShareAQuota(t *testing.T) {
	assert.LessOrEqual(t, overSeeds(t, scenario.SharedQuota, func(r scenario.QuotaResult) float64 {
		assert.GreaterOrEqual(t, r.Used, 0.9)
		return r.Throttled.Share()
	}), 0.45)
}

func TestOneAccountOverItsQuotaLeavesTheOthersAlone(t *testing.T) {
	s := scenario.OneAccount
	s.Usual, s.Peak = 300, 300 // docs/scenarios.md has the full rate.
	withAndWithoutRetryAfter(t, s, func(t *testing.T, r scenario.QuotaResult) {
		assert.GreaterOrEqual(t, r.Succeeded.Share(), 0.95)
		assert.LessOrEqual(t, r.Load, 1.25)
	})
}

func TestAPatientBatchFinishesUnderAQuota(t *testing.T) {
	withAndWithoutRetryAfter(t, scenario.QuotaBatch, func(t *testing.T, r scenario.QuotaResult) {
		assert.InDelta(t, 1, r.Succeeded.Share(), 0)
		assert.LessOrEqual(t, r.Throttled.Share(), 0.2)
		assert.GreaterOrEqual(t, r.Used, 0.9)
	})
}

func TestAPatientBatchUsesTheCapacity(t *testing.T) {
	r := scenario.RunQuota(t, scenario.PatientBatch, scenario.BraceHTTP)
	assert.InDelta(t, 1, r.Succeeded.Share(), 0)
	assert.GreaterOrEqual(t, r.Used, 0.9)
}

func TestPatientCallsRideOutARestart(t *testing.T) {
	r := scenario.RunQuota(t, scenario.Restart, scenario.BraceHTTP)
	assert.InDelta(t, 1, r.Succeeded.Share(), 0)
	assert.LessOrEqual(t, r.Load, 3.0)
}

// overSeeds returns the mean of a figure over 20 runs of s, and logs its range.
func overSeeds(t *testing.T, s scenario.QuotaScenario, figure func(scenario.QuotaResult) float64) (mean float64) {
	figures := make([]float64, 20)
	for i := range figures {
		s.Seed = uint64(i)
		figures[i] = figure(scenario.RunQuota(t, s, scenario.BraceHTTP))
		mean += figures[i] / float64(len(figures))
	}
	t.Logf("%s: mean %.3f, from %.3f to %.3f", s.Name, mean, slices.Min(figures), slices.Max(figures))
	return mean
}

// docs/quotas.md quotes what this logs.
func TestLightTraffic(t *testing.T) {
	for _, c := range []struct {
		rate, share float64
		retryAfter  string
		succeed     float64
	}{
		{5, 0.6, "1", 0.99}, {20, 0.6, "1", 0.99},
		// Ten in a row look the same as a quota that is spent.
		{5, 0.9, "1", 0.7}, {20, 0.9, "1", 0.6}, {20, 0.9, "60", 0.2},
	} {
		s := scenario.OneAccount
		s.Name, s.Usual, s.Peak, s.OneAccount, s.RetryAfter = fmt.Sprintf("others succeed %+v", c), c.rate, c.rate, c.share, c.retryAfter
		assert.GreaterOrEqual(t, overSeeds(t, s, func(r scenario.QuotaResult) float64 { return r.Succeeded.Share() }), c.succeed)
	}
	s := scenario.SharedQuota
	s.Name, s.Quota, s.Burst, s.Usual, s.Peak = "429s from a shared quota", 20, 20, 16, 48
	assert.LessOrEqual(t, overSeeds(t, s, func(r scenario.QuotaResult) float64 { return r.Throttled.Share() }), 0.55)
}
