package report

import (
	"fmt"
	"testing"

	"github.com/brace-go/brace/bench/scenario"
)

func TestReplicas(t *testing.T) {
	onlyOnUpdate(t)
	cells := func(r scenario.ReplicasResult) string {
		return fmt.Sprintf("%.2f%%, %.3f, %.1f", 100*r.Succeeded, r.Load, r.P99)
	}
	tb := newTable("One replica", "3, taken in turn", "3, as Endpoints", "Worst of the sweep")
	for _, sickness := range scenario.Sicknesses {
		three := scenario.ThreeReplicas(sickness)
		worst := scenario.ReplicasResult{Succeeded: 1}
		for _, endpoints := range []int{2, 3, 10, 50} {
			for _, instances := range []int{1, 4, 20} {
				s := three
				s.Endpoints, s.Instances = endpoints, instances
				r := scenario.RunReplicas(t, s, scenario.Balanced)
				t.Logf("%v: %s", s, cells(r))
				worst.Succeeded, worst.Load, worst.P99 = min(worst.Succeeded, r.Succeeded), max(worst.Load, r.Load), max(worst.P99, r.P99)
			}
		}
		tb.row(string(sickness), cells(scenario.RunReplicas(t, three, scenario.InTurn)), cells(scenario.RunReplicas(t, three, scenario.Balanced)), cells(worst))
	}
	t.Logf("for docs/replicas.md:\n%s", tb)
}

func TestReplicasOfAQuietClient(t *testing.T) {
	onlyOnUpdate(t)
	s := scenario.ThreeReplicas(scenario.Hanging)
	s.Rate = 20
	t.Logf("%v: %+v", s, scenario.RunReplicas(t, s, scenario.Balanced))
}
