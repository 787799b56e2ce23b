package scenario_test

import (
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
			assert.LessOrEqual(t, r.Throttled.Share(), 0.1)
			assert.GreaterOrEqual(t, r.Used, 0.95)
			assert.GreaterOrEqual(t, r.Afterwards.Share(), 0.95)
		})
	}
}

func TestInstancesShareAQuota(t *testing.T) {
	withAndWithoutRetryAfter(t, scenario.SharedQuota, func(t *testing.T, r scenario.QuotaResult) {
		assert.LessOrEqual(t, r.Throttled.Share(), 0.15)
		assert.GreaterOrEqual(t, r.Used, 0.9)
	})
}

func TestOneAccountOverItsQuotaLeavesTheOthersAlone(t *testing.T) {
	s := scenario.OneAccount
	s.Usual, s.Peak = 300, 300 // docs/quotas.md has the full rate.
	withAndWithoutRetryAfter(t, s, func(t *testing.T, r scenario.QuotaResult) {
		assert.GreaterOrEqual(t, r.Succeeded.Share(), 0.95)
		assert.LessOrEqual(t, r.Load, 1.25)
	})
}

func TestAPatientBatchFinishesUnderAQuota(t *testing.T) {
	withAndWithoutRetryAfter(t, scenario.QuotaBatch, func(t *testing.T, r scenario.QuotaResult) {
		assert.InDelta(t, 1, r.Succeeded.Share(), 0)
		assert.LessOrEqual(t, r.Throttled.Share(), 0.1)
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
