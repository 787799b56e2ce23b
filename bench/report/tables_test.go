package report

import (
	"testing"
	"time"

	"github.com/brace-go/brace/bench/scenario"
)

func TestOneDependency(t *testing.T) {
	onlyOnUpdate(t)
	five, header := scenario.Five(scenario.Reference), []string{"Client"}
	for _, s := range five {
		header = append(header, s.Fault.Name)
	}
	tb, all := newTable(header...), results{}
	for _, c := range scenario.Clients {
		cells := []string{c.Name}
		for _, s := range five {
			r := scenario.Run(t, s, c)
			all[run{c.Name, s.Fault}] = r
			cells = append(cells, percent(r.Goodput())+"; "+ratio(r.Load()))
		}
		tb.row(cells...)
	}
	tb.publish(t, "scenarios", "faults")
	plotFault(t, "retry-storm.png", all, scenario.Hiccup, "the dependency stalls for 2 s")
	plotFault(t, "brownout.png", all, scenario.Brownout, "the dependency is half as fast for 20 s")
	plotFault(t, "outage.png", all, scenario.Outage, "the dependency refuses everything for 20 s")
}

func TestBulkheads(t *testing.T) {
	onlyOnUpdate(t)
	tb := newTable("Slots", "Profiles succeed", "Pricing succeeds")
	for _, l := range []scenario.Layout{scenario.SharedSlots, scenario.FailsafeBulkheads, scenario.BraceBulkheads} {
		profiles, pricing := scenario.Bulkheads(t, l)
		tb.row(l.Name, percent(profiles), percent(pricing))
	}
	tb.publish(t, "scenarios", "bulkheads")
}

func TestFiveHops(t *testing.T) {
	onlyOnUpdate(t)
	const runs = 20
	tb := newTable("Client at each hop", "Requests to the last service", "First caller knows after", "Requests after a 250 ms deadline")
	for _, c := range scenario.Clients {
		var requests, late float64
		var took time.Duration
		for range runs {
			patient := scenario.FiveHops(t, c, time.Hour)
			requests += float64(patient.Requests) / runs
			took += patient.Took / runs
			late += float64(scenario.FiveHops(t, c, 250*time.Millisecond).Late) / runs
		}
		tb.row(c.Name, count(requests), took.Round(time.Millisecond).String(), count(late))
	}
	tb.publish(t, "scenarios", "hops")
}

func TestSlowTail(t *testing.T) {
	onlyOnUpdate(t)
	tb := newTable("Client", "p99", "Extra load")
	for _, c := range []scenario.Client{scenario.TimeoutOnly, scenario.Brace, scenario.FailsafeHedged, scenario.BraceHedged} {
		p99, extraLoad := scenario.SlowTail(t, c)
		tb.row(c.Name, p99.Round(time.Millisecond).String(), percent(extraLoad))
	}
	tb.publish(t, "scenarios", "tail")
}

func TestContention(t *testing.T) {
	onlyOnUpdate(t)
	tb := newTable("Backoff", "Calls", "Calls, AWS", "Time, s", "Time, s, AWS")
	for _, s := range scenario.Strategies {
		calls, took := scenario.Contention(t, s)
		tb.row(s.Name, count(calls), count(s.AWSCalls), ratio(took.Seconds()), ratio(s.AWSTime.Seconds()))
	}
	tb.publish(t, "scenarios", "contention")
	plotJitters(t, "jitter.png")
}
