package scenario_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bench/scenario"
)

func TestOneSickReplicaCostsNoCall(t *testing.T) {
	for _, sickness := range scenario.Sicknesses {
		for _, size := range []struct {
			endpoints, instances int
			rate                 float64
		}{{3, 1, 1000}, {2, 4, 300}} {
			s := scenario.ThreeReplicas(sickness)
			s.Endpoints, s.Instances, s.Rate = size.endpoints, size.instances, size.rate
			r := scenario.RunReplicas(t, s, scenario.Balanced)
			t.Logf("%v: %.4f", s, r)
			assert.True(t, r.MeetsTargets(), "%v: %+v", s, r)
			assert.Positive(t, r.Returned, s)
		}
	}
}

func TestTheModelPunishesTakingReplicasInTurn(t *testing.T) {
	s := scenario.ThreeReplicas(scenario.Dead)
	s.Rate = 100
	assert.Less(t, scenario.RunReplicas(t, s, scenario.InTurn).Succeeded, 0.98)
}
