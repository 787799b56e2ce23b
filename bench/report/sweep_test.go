package report

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/brace-go/brace/bench/scenario"
)

func TestSweepGrid(t *testing.T) {
	onlyOnUpdate(t)
	sweep(t, "grid", scenario.Grid())
}

func TestSweepRandom(t *testing.T) {
	onlyOnUpdate(t)
	sweep(t, "random", scenario.Random(2, 30))
}

// peerRate keeps the peer, which is slower to run, to the cheaper points.
const peerRate = 500

// A tally is one client's goodputs under one fault.
type tally []float64

func (ta tally) String() string {
	met := 0
	for _, goodput := range ta {
		if goodput >= 0.95 {
			met++
		}
	}
	return fmt.Sprintf("%d of %d, worst %s", met, len(ta), percent(slices.Min(ta)))
}

type faultTallies struct {
	ours, ourRuns, peer tally
	loadMet             int
}

func sweep(t *testing.T, name string, all []scenario.Scenario) {
	var faults []string
	tallies := map[string]*faultTallies{}
	misses := newTable("Fault", "Calls/s", "Service", "Timeout", "Workers", "Goodput", "Load", "Goodput, told the workers")
	for _, s := range all {
		fault := s.Fault.Name
		if tallies[fault] == nil {
			faults, tallies[fault] = append(faults, fault), &faultTallies{}
		}
		f, runs := tallies[fault], scenario.Try(t, s, scenario.Brace)
		f.ours = append(f.ours, runs.Goodput())
		for _, r := range runs {
			f.ourRuns = append(f.ourRuns, r.Goodput())
		}
		if s.Rate <= peerRate {
			f.peer = append(f.peer, scenario.Try(t, s, scenario.FailsafeTuned).Goodput())
		}
		if runs.Load() <= s.Fault.MaxLoad() {
			f.loadMet++
		}
		if runs.Goodput() < s.MinGoodput() || runs.Load() > s.Fault.MaxLoad() {
			misses.row(fault, count(s.Rate), s.Service.String(), s.Timeout.String(), strconv.Itoa(s.Workers()),
				percent(runs.Goodput()), ratio(runs.Load()), percent(scenario.Try(t, s, scenario.Informed(s.Point)).Goodput()))
		}
	}

	summary := newTable("Fault", "brace: goodput met", "in single runs", "brace: load met", scenario.FailsafeTuned.Name+": goodput met")
	for _, fault := range faults {
		f := tallies[fault]
		summary.row(fault, f.ours.String(), f.ourRuns.String(), fmt.Sprintf("%d of %d", f.loadMet, len(f.ours)), f.peer.String())
	}
	summary.publish(t, name)
	misses.publish(t, name+" misses")
}
