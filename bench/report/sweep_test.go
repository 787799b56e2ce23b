package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/brace-go/brace/bench/scenario"
)

// A tally is how brace fared in one scenario at every point of a sweep.
type tally struct {
	points, met int
	goodputs    []float64
}

func (ta *tally) add(met bool, goodput float64) {
	ta.points, ta.goodputs = ta.points+1, append(ta.goodputs, goodput)
	if met {
		ta.met++
	}
}

// tallies keeps its scenarios in the order in which they first came.
type tallies struct {
	names  []string
	byName map[string]*tally
}

func (all *tallies) of(name string) *tally {
	if all.byName == nil {
		all.byName = map[string]*tally{}
	}
	if all.byName[name] == nil {
		all.names, all.byName[name] = append(all.names, name), &tally{}
	}
	return all.byName[name]
}

func (all *tallies) publish(t *testing.T, name string) {
	tb := newTable("Scenario", "Every target met", "Median goodput", "Worst goodput")
	for _, name := range all.names {
		ta := all.of(name)
		slices.Sort(ta.goodputs)
		median, worst := percent(ta.goodputs[ta.points/2]), percent(ta.goodputs[0])
		if ta.goodputs[ta.points-1] == 0 {
			median, worst = "", ""
		}
		tb.row(name, fmt.Sprintf("%d of %d", ta.met, ta.points), median, worst)
	}
	tb.publish(t, name)
}

func TestSweepGrid(t *testing.T) {
	onlyOnUpdate(t)
	var all tallies
	for _, s := range scenario.Grid() {
		runs := scenario.Try(t, s, scenario.Brace)
		met := runs.Goodput() >= s.MinGoodput() && runs.Load() <= s.Fault.MaxLoad()
		all.of(s.Fault.Name).add(met, runs.Goodput())
		if !met {
			t.Logf("%v: goodput %s, load %s; told the workers, goodput %s", s, percent(runs.Goodput()), ratio(runs.Load()),
				percent(scenario.Try(t, s, scenario.Informed(s.Point)).Goodput()))
		}
	}
	all.publish(t, "grid")
}

func TestSweepOverloads(t *testing.T) {
	onlyOnUpdate(t)
	var all tallies
	for _, o := range scenario.OverloadSweep() {
		r := scenario.RunOverload(t, o, scenario.Brace)
		misses := r.Misses()
		all.of(o.Name).add(misses == nil, r.Goodput)
		if misses != nil {
			t.Logf("%v, %v times slower: %s", o, max(o.Slower, 1), strings.Join(misses, ", "))
		}
	}
	all.publish(t, "overload sweep")
}
