package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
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

// A tally sums up one client's runs of one fault.
type tally struct {
	goodputs []float64
	met      int
}

func (ta *tally) add(r *scenario.Result) {
	ta.goodputs = append(ta.goodputs, r.Goodput())
	if r.Goodput() >= scenario.MinGoodput {
		ta.met++
	}
}

func (ta *tally) String() string {
	return fmt.Sprintf("%d of %d, worst %s", ta.met, len(ta.goodputs), percent(slices.Min(ta.goodputs)))
}

func sweep(t *testing.T, name string, all []scenario.Scenario) {
	type column struct {
		ours, peer tally
		loadMet    int
	}
	var (
		faults  []string
		points  []scenario.Point
		columns = map[string]*column{}
		misses  = map[scenario.Point][]string{}
	)
	for _, s := range all {
		fault := s.Fault.Name
		if columns[fault] == nil {
			faults, columns[fault] = append(faults, fault), &column{}
		}
		c, r := columns[fault], scenario.Run(t, s, scenario.Brace)
		c.ours.add(r)
		if s.Rate <= peerRate {
			c.peer.add(scenario.Run(t, s, scenario.FailsafeTuned))
		}
		if r.Goodput() < scenario.MinGoodput {
			misses[s.Point] = append(misses[s.Point], fault+" "+percent(r.Goodput()))
		}
		if r.Load() <= s.Fault.MaxLoad() {
			c.loadMet++
		} else {
			misses[s.Point] = append(misses[s.Point], fault+" load "+ratio(r.Load()))
		}
		points = append(points, s.Point)
	}

	summary := newTable("Fault", "brace: goodput met", "brace: load met", scenario.FailsafeTuned.Name+": goodput met")
	for _, fault := range faults {
		c := columns[fault]
		summary.row(fault, c.ours.String(), fmt.Sprintf("%d of %d", c.loadMet, len(c.ours.goodputs)), c.peer.String())
	}
	summary.publish(t, name)

	missed := newTable("Calls/s", "Service", "Timeout", "Workers", "Misses")
	for _, p := range slices.Compact(points) {
		if misses[p] != nil {
			missed.row(count(p.Rate), p.Service.String(), p.Timeout.String(), strconv.Itoa(p.Workers()), strings.Join(misses[p], ", "))
		}
	}
	missed.publish(t, name+" misses")
}
