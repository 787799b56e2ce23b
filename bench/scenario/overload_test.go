package scenario_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bench/scenario"
)

func TestDefaultsMeetTheOverloadTargets(t *testing.T) {
	for _, o := range scenario.Overloads(scenario.OverloadReference, 1) {
		t.Run(o.Name, func(t *testing.T) {
			t.Parallel()
			r := scenario.RunOverload(t, o, scenario.Brace)
			t.Logf("goodput %.3f, served %.3f, median %.1f, p99 %.1f, load %.2f, afterwards %.3f", r.Goodput, r.Served, r.Median, r.P99, r.Load, r.After)
			assert.Empty(t, r.Misses())
		})
	}
}

// At a few calls a second, a whole timeout often passes without an answer.
func TestAHangingShardIsNoStallInLightTraffic(t *testing.T) {
	const runs = 30
	served := 0.0
	for seed := range uint64(runs) {
		o := scenario.Overload{Point: scenario.Point{Rate: 5, Service: 20 * ms, Timeout: 500 * ms}, Seed: seed, Workers: 8, Hangs: 0.7}
		served += scenario.RunOverload(t, o, scenario.Brace).Served / runs
	}
	assert.GreaterOrEqual(t, served, 0.98)
}

func TestATimeoutAloneMissesTheOverloadTargets(t *testing.T) {
	for _, o := range scenario.Overloads(scenario.Point{Rate: 200, Service: 20 * ms, Timeout: 500 * ms}, 1) {
		if o.Target.Goodput > 0 {
			assert.Less(t, scenario.RunOverload(t, o, scenario.TimeoutOnly).Goodput, 0.5, o.Name)
		}
	}
}
