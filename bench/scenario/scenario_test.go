package scenario_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bench/scenario"
)

const ms = time.Millisecond

// The reference point at a tenth of its rate.
var small = scenario.Point{Rate: 500, Service: 20 * ms, Timeout: 500 * ms}

func TestDefaultsMeetTheTargets(t *testing.T) {
	for _, p := range []scenario.Point{
		small,
		{Rate: 20, Service: 2 * ms, Timeout: 16 * ms},
		{Rate: 50, Service: 100 * ms, Timeout: 800 * ms},
		{Rate: 300, Service: 2 * ms, Timeout: 20 * ms},
		{Rate: 300, Service: 100 * ms, Timeout: 300 * ms},
		{Rate: 100, Service: 400 * ms, Timeout: 10_000 * ms},
	} {
		for _, s := range scenario.Five(p) {
			r := scenario.Run(t, s, scenario.Brace)
			t.Logf("%v: goodput %.3f, load %.2f", s, r.Goodput(), r.Load())
			assert.GreaterOrEqual(t, r.Goodput(), s.MinGoodput(), "goodput in %v", s)
			maxLoad := s.Fault.MaxLoad()
			if p.Rate < small.Rate {
				maxLoad = max(maxLoad, 0.25) // The samples of an outage are a larger share of few calls.
			}
			assert.LessOrEqual(t, r.Load(), maxLoad, "load in %v", s)
		}
	}
}

func TestTheModelPunishesPlainRetries(t *testing.T) {
	run := func(f scenario.Fault) *scenario.Result {
		return scenario.Run(t, scenario.Scenario{Point: small, Fault: f}, scenario.Backoff)
	}
	assert.Less(t, run(scenario.Hiccup).Goodput(), 0.3)
	assert.InDelta(t, 3, run(scenario.Outage).Load(), 0.1)
}

func TestBulkheadsKeepAHangToOneDependency(t *testing.T) {
	profiles, pricing := scenario.Bulkheads(t, scenario.BraceBulkheads)
	assert.InDelta(t, 1, profiles, 0)
	assert.InDelta(t, 1, pricing, 0)

	profiles, pricing = scenario.Bulkheads(t, scenario.SharedSlots)
	assert.Less(t, max(profiles, pricing), 0.6)
}

func TestRetriesDoNotMultiplyAcrossHops(t *testing.T) {
	assert.Equal(t, 243, scenario.FiveHops(t, scenario.Backoff, time.Hour).Requests)
	assert.Equal(t, 3, scenario.FiveHops(t, scenario.Brace, time.Hour).Requests)
}

func TestHedgingCutsTheTailFivefold(t *testing.T) {
	plain, _ := scenario.SlowTail(t, scenario.Brace)
	hedged, extraLoad := scenario.SlowTail(t, scenario.BraceHedged)
	assert.LessOrEqual(t, hedged, plain/5)
	assert.LessOrEqual(t, extraLoad, 0.1)
}

func TestJittersMatchTheAWSSimulator(t *testing.T) {
	for _, s := range scenario.Strategies {
		calls, took := scenario.Contention(t, s)
		t.Logf("%s: %.0f calls in %v", s.Name, calls, took)
		assert.InEpsilon(t, s.AWSCalls, calls, 0.05, s.Name)
		assert.InEpsilon(t, s.AWSTime.Seconds(), took.Seconds(), 0.1, s.Name)
	}
}
