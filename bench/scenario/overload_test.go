package scenario_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bench/scenario"
)

func TestDefaultsMeetTheOverloadTargets(t *testing.T) {
	for _, o := range scenario.Overloads(scenario.OverloadReference, scenario.ReferenceShares, 1) {
		t.Run(o.Name, func(t *testing.T) {
			t.Parallel()
			r := scenario.RunOverload(t, o, scenario.Brace)
			t.Logf("goodput %.3f, served %.3f, median %.1f, p99 %.1f, load %.2f, afterwards %.3f", r.Goodput, r.Served, r.Median, r.P99, r.Load, r.After)
			assert.Empty(t, r.Misses())
		})
	}
}

func TestATimeoutAloneMissesTheOverloadTargets(t *testing.T) {
	for _, o := range scenario.Overloads(scenario.Point{Rate: 200, Service: 20 * ms, Timeout: 500 * ms}, scenario.ReferenceShares, 1) {
		if o.Target.Goodput > 0 {
			assert.Less(t, scenario.RunOverload(t, o, scenario.TimeoutOnly).Goodput, 0.5, o.Name)
		}
	}
}
