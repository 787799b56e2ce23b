package scenario

import (
	"fmt"
	"math"
	"time"
)

// An overload lasts OverloadLength, and its fault from OverloadStart to OverloadEnd.
const (
	OverloadStart  = 10 * time.Second
	OverloadEnd    = 40 * time.Second
	OverloadLength = 50 * time.Second
)

// OverloadReference is the dependency of the headline overloads. It has 25 workers.
var OverloadReference = Point{Rate: 1000, Service: 20 * time.Millisecond, Timeout: 500 * time.Millisecond}

// An Overload is a scenario that is judged on latency too, and on which calls succeed.
type Overload struct {
	Name string
	Point
	Seed uint64

	Workers     int
	CPUBound    bool    // There is no queue; a request takes longer by (in flight / workers).
	SlowShare   float64 // This share of requests takes SlowService.
	SlowService time.Duration

	Instances int           // of the client, which share the traffic; default 1
	Deadline  time.Duration // that callers set; default none

	// These hold during the fault.
	Slower     float64 // Service takes this many times as long.
	Surge      float64 // Traffic is this many times as high.
	Fails      float64 // This share of calls fails at once, on every attempt.
	Hangs      float64 // This share is never answered.
	Background float64 // This share has a low priority.
	Noisy      float64 // This share is one tenant's, and 20 others have the rest.

	Target Target
}

// A Target is what brace should reach. A field that is zero sets none.
type Target struct {
	Goodput, Served, After float64 // at least
	Median, P99, Load      float64 // at most
}

func (o Overload) String() string { return o.Name + " at " + o.Point.String() }

// Overloads returns every overload and partial failure at p.
func Overloads(p Point, seed uint64) (all []Overload) {
	const slower, muchSlower, surge = 2, 8, 3
	add := func(name string, t Target, change func(*Overload)) {
		o := Overload{Name: name, Point: p, Seed: seed, Workers: p.Workers(), Target: t}
		o.Target.After, o.Target.Load = 0.95, 1.25
		change(&o)
		all = append(all, o)
	}
	workers := func(times float64) int { return int(math.Ceil(times * float64(p.Workers()))) }
	quick := Target{Goodput: 0.95, Median: 3}
	unharmed := Target{Served: 0.99, Median: 1.2}

	add("brownout", quick, func(o *Overload) { o.Slower = slower })
	add("loose timeout", quick, func(o *Overload) { o.Slower, o.Timeout = slower, 10*p.Timeout })
	add("tight deadline", quick, func(o *Overload) { o.Slower, o.Deadline = slower, scale(p.Timeout, 0.6) })
	add("CPU-bound", quick, func(o *Overload) { o.Slower, o.CPUBound = slower, true })
	add("small fleet", Target{Goodput: 0.9}, func(o *Overload) { o.Slower, o.Instances = slower, workers(0.8) })
	add("large fleet", Target{Goodput: 0.9}, func(o *Overload) { o.Slower, o.Instances = slower, workers(4) })
	add("mixed brownout", Target{Goodput: 0.9}, func(o *Overload) {
		o.Slower, o.Workers = slower, workers(0.88)
		o.Service, o.SlowShare, o.SlowService = p.Service/4, 0.1, scale(p.Service, 6.25)
	})
	add("mixed, healthy", unharmed, func(o *Overload) {
		o.Workers, o.Service, o.SlowShare, o.SlowService = workers(8), p.Service/4, 0.3, scale(p.Service, 12.5)
	})
	add("slower", unharmed, func(o *Overload) { o.Slower, o.Workers = muchSlower, workers(2*muchSlower) })
	add("shard fails", Target{Served: 0.98, P99: 3}, func(o *Overload) { o.Fails = 0.6 })
	add("shard hangs", Target{Served: 0.98, P99: 3}, func(o *Overload) { o.Hangs = 0.7 })
	add("hang", Target{}, func(o *Overload) { o.Hangs, o.Target.Load, o.Target.After = 1, 0.1, 0.8 })
	add("priority", Target{Served: 0.98, Median: 3}, func(o *Overload) { o.Surge, o.Background = surge, 0.7 })
	add("noisy tenant", Target{Served: 0.98, Median: 3}, func(o *Overload) {
		o.Rate, o.Surge, o.Noisy = 0.6*p.Rate, surge/0.6, 1-0.6/surge
	})
	return all
}

func inOverload(t time.Duration) bool { return t >= OverloadStart && t < OverloadEnd }

func (o Overload) rateAt(t time.Duration) float64 {
	if inOverload(t) {
		return o.Rate * max(o.Surge, 1)
	}
	return o.Rate
}

// faultService returns the mean service time during the fault.
func (o Overload) faultService() time.Duration {
	return scale(scale(o.Service, 1-o.SlowShare)+scale(o.SlowService, o.SlowShare), max(o.Slower, 1))
}

// Misses names each target that r misses, with the figure.
func (r *OverloadResult) Misses() (misses []string) {
	atLeast := func(name string, got, want float64) {
		if got < want {
			misses = append(misses, fmt.Sprintf("%s %.1f%%", name, 100*got))
		}
	}
	atMost := func(name string, got, want float64) {
		if want > 0 && got > want {
			misses = append(misses, fmt.Sprintf("%s %.2f", name, got))
		}
	}
	atLeast("goodput", r.Goodput, r.Target.Goodput)
	atLeast("served", r.Served, r.Target.Served)
	atLeast("afterwards", r.After, r.Target.After)
	atMost("median", r.Median, r.Target.Median)
	atMost("p99", r.P99, r.Target.P99)
	atMost("load", r.Load, r.Target.Load)
	atMost("longest call, in timeouts", float64(r.Longest)/float64(r.Timeout), 5)
	return misses
}
