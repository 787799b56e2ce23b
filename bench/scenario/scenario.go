package scenario

import (
	"fmt"
	"math"
	"time"
)

const ms = time.Millisecond

// Every run lasts Length, and its fault begins at FaultStart.
const (
	Length     = 60 * time.Second
	FaultStart = 15 * time.Second
)

// A Fault is what goes wrong, and for how long.
type Fault struct {
	Name    string
	Lasts   time.Duration
	Stalled bool    // the server does no work
	Slower  float64 // service takes this many times as long
	Refused float64 // this share of requests is refused
	Surge   float64 // traffic is this many times as high
	Slack   float64 // traffic, at its peak, is this share below the point's rate
}

// The faults.
var (
	Hiccup   = Fault{Name: "hiccup", Lasts: 2 * time.Second, Stalled: true}
	Brownout = Fault{Name: "brownout", Lasts: 20 * time.Second, Slower: 2}
	Outage   = Fault{Name: "outage", Lasts: 20 * time.Second, Refused: 1}
	Flaky    = Fault{Name: "flaky", Lasts: 20 * time.Second, Refused: 0.05}
)

// Surge is no fault of the dependency, which has the capacity for it.
func Surge(times float64) Fault { return Fault{Name: "surge", Lasts: 20 * time.Second, Surge: times} }

// End returns when f is over.
func (f Fault) End() time.Duration { return FaultStart + f.Lasts }

func (f Fault) covers(t time.Duration) bool { return t >= FaultStart && t < f.End() }

// A Point is one kind of dependency, and the traffic to it.
type Point struct {
	Rate    float64       // calls a second, at the peak of a surge
	Service time.Duration // the mean
	Timeout time.Duration // for one attempt
}

// Reference is the dependency of the five headline scenarios.
var Reference = Point{Rate: 5000, Service: 20 * time.Millisecond, Timeout: 500 * time.Millisecond}

// Workers returns the fewest that are at most 80% busy.
func (p Point) Workers() int {
	return int(math.Ceil(p.Rate * float64(p.Service) * 1.25 / float64(time.Second)))
}

func (p Point) String() string {
	return fmt.Sprintf("%.0f calls/s, service %v, timeout %v", p.Rate, p.Service, p.Timeout)
}

// A Scenario is a fault at a point.
type Scenario struct {
	Point
	Fault Fault
	Seed  uint64
}

// Five returns the five headline faults at p.
func Five(p Point) (all []Scenario) {
	surge := Surge(4)
	surge.Slack = 0.2
	for _, f := range []Fault{Hiccup, Brownout, Outage, Flaky, surge} {
		all = append(all, Scenario{p, f, 1})
	}
	return all
}

func (s Scenario) String() string { return s.Fault.Name + " at " + s.Point.String() }

func (s Scenario) rateAt(t time.Duration) float64 {
	peak := s.Rate * (1 - s.Fault.Slack)
	if s.Fault.covers(t) {
		return peak
	}
	return peak / max(s.Fault.Surge, 1)
}

func (s Scenario) slowdown() float64 {
	return max(s.Fault.Slower, 1)
}

// mostInFault returns how many of the calls offered during the fault the server
// has the capacity to answer.
func (s Scenario) mostInFault(offered float64) float64 {
	switch {
	case s.Fault.Stalled, s.Fault.Refused == 1:
		return 0
	case s.slowdown() == 1:
		return offered
	default:
		return min(offered, float64(s.Workers())*s.Fault.Lasts.Seconds()/s.Service.Seconds()/s.slowdown())
	}
}
