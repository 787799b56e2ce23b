package report

import (
	"fmt"
	"testing"

	"github.com/brace-go/brace/bench/scenario"
)

func TestReplicas(t *testing.T) {
	onlyOnUpdate(t)
	tb := newTable("One replica", "Taken in turn", "As `Endpoints`")
	for _, sickness := range scenario.Sicknesses {
		cells := []string{string(sickness)}
		for _, c := range []scenario.ReplicaClient{scenario.InTurn, scenario.Balanced} {
			r := scenario.RunReplicas(t, scenario.ThreeReplicas(sickness), c)
			cells = append(cells, fmt.Sprintf("%s, %s, %.1f", percent(r.Succeeded), ratio(r.Load), r.P99))
		}
		tb.row(cells...)
	}
	tb.publish(t, "scenarios", "replicas")
}
