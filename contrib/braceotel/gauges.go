package braceotel

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/brace-go/brace"
)

// A source is where a subject's gauges are read. One field is set.
type source struct {
	dependency *brace.Dependency
	group      *brace.Group
}

var states = []brace.State{brace.StateClosed, brace.StateOpen, brace.StateHalfOpen}

// watch reads s's gauges from src from now on, and reports whether it did not before.
func (s *subject) watch(src source) (isNew bool) {
	// A series that is born at 1 shows no increase, so a query would miss it.
	opening := labels{from: brace.StateClosed.String(), to: brace.StateOpen.String()}
	s.add(context.Background(), s.transitions, 0, opening)
	s.add(context.Background(), s.savedCalls, 0, labels{})
	if s.shared() {
		return true
	}
	old := s.source.Swap(&src)
	return old == nil || *old != src
}

// gauges are the metrics that are read from Stats at each collection. Those
// that add up over a fleet are up-down counters, as OpenTelemetry asks.
type gauges struct {
	state, forced, fleetLost, budgetLeft          metric.Int64Observable
	bulkheadInUse, bulkheadLimit, bulkheadWaiting metric.Int64Observable
	adaptiveInUse, adaptiveLimit, adaptiveWaiting metric.Int64Observable
	members, openMembers, endpoints               metric.Int64Observable
	waiting                                       metric.Int64Observable
	pace, pause, timeLimit                        metric.Float64Observable
}

func registerGauges(meter metric.Meter, watched func() []*subject) {
	var all []metric.Observable
	level := func(name, unit, description string) metric.Int64Observable {
		level := handled(meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
		all = append(all, level)
		return level
	}
	g := gauges{
		state:           level("brace.breaker.state", "{breaker}", "1 for the state that the breaker is in, and 0 for the others."),
		forced:          level("brace.breaker.forced", "{breaker}", "1 while the breaker, or one of a group's, is forced open or closed."),
		fleetLost:       level("brace.breaker.fleet_lost", "{breaker}", "1 while the breaker cannot reach the store that it shares."),
		budgetLeft:      level("brace.retry_budget.left", "{retry}", "Retries that the budget would allow now."),
		bulkheadInUse:   level("brace.bulkhead.in_use", "{call}", "Calls that hold a permit."),
		bulkheadLimit:   level("brace.bulkhead.limit", "{call}", "Permits in all."),
		bulkheadWaiting: level("brace.bulkhead.waiting", "{call}", "Calls in the queue."),
		adaptiveInUse:   level("brace.adaptive_limit.in_use", "{call}", "Calls in flight under the adaptive limit."),
		adaptiveLimit:   level("brace.adaptive_limit.limit", "{call}", "The adaptive limit, while there is one."),
		adaptiveWaiting: level("brace.adaptive_limit.waiting", "{call}", "Calls that wait at that limit, while there is one."),
		members:         level("brace.group.members", "{member}", "Keys that the group remembers."),
		openMembers:     level("brace.group.open_members", "{member}", "Keys whose breaker is not closed."),
		endpoints:       level("brace.endpoints", "{endpoint}", "Endpoints in each state."),
		waiting:         level("brace.waiting", "{call}", "Calls that wait for the pace, or patiently for the breaker or the budget."),
		pace: handled(meter.Float64ObservableGauge("brace.rate_limit.pace",
			metric.WithUnit("{attempt}/s"), metric.WithDescription("The rate that the slowest known or learned quota allows, while there is one."))),
		pause: handled(meter.Float64ObservableGauge("brace.rate_limit.pause",
			metric.WithUnit("s"), metric.WithDescription("What is left of the longest pause that holds a quota's calls back, while there is one."))),
		timeLimit: handled(meter.Float64ObservableGauge("brace.attempt.time_limit",
			metric.WithUnit("s"), metric.WithDescription("The timeout of the next attempt."))),
	}
	handled(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, s := range watched() {
			r := reading{&g, o, s}
			if src := s.source.Load(); src.group != nil {
				r.group(src.group.Stats())
			} else {
				r.dependency(src.dependency)
			}
		}
		return nil
	}, append(all, g.pace, g.pause, g.timeLimit)...))
}

// A reading reports one subject's gauges. It leaves out what the subject does
// not have, since a limit or budget of 0 would look like trouble.
type reading struct {
	*gauges
	observer metric.Observer
	subject  *subject
}

func (r reading) dependency(d *brace.Dependency) {
	stats := d.Stats()
	if d.Breaker() != nil {
		for _, state := range states {
			r.set(r.state, oneIf(stats.State == state), labels{state: state.String()})
		}
		r.set(r.forced, oneIf(stats.Forced), labels{})
		r.set(r.fleetLost, oneIf(stats.FleetLost), labels{})
	}
	r.limits(stats)
	if stats.Pace > 0 || stats.Waiting > 0 || stats.BudgetLeft >= 0 || d.Breaker() != nil {
		r.set(r.waiting, stats.Waiting, labels{})
	}
	r.set(r.adaptiveInUse, stats.AdaptiveLimit.InUse, labels{})
	if stats.AdaptiveLimit.Limit > 0 {
		r.set(r.adaptiveLimit, stats.AdaptiveLimit.Limit, labels{})
		r.set(r.adaptiveWaiting, stats.AdaptiveLimit.Waiting, labels{})
	}
	r.bulkhead(stats.Bulkhead)
	r.replicas(d.Endpoints())
}

// limits reports what dependencies and groups both have.
func (r reading) limits(stats brace.Stats) {
	if stats.BudgetLeft >= 0 {
		r.set(r.budgetLeft, stats.BudgetLeft, labels{})
	}
	r.setIfPositive(r.timeLimit, stats.Timeout.Seconds())
	r.setIfPositive(r.pace, stats.Pace)
	r.setIfPositive(r.pause, stats.PausedFor.Seconds())
}

// replicas counts endpoints by state. Their addresses may hold credentials and come
// and go, so those are in no attribute.
func (r reading) replicas(all []brace.EndpointStats) {
	if len(all) == 0 {
		return
	}
	counts := map[string]int{"active": 0, "standby": 0, "ejected": 0}
	for _, e := range all {
		switch {
		case e.Ejected:
			counts["ejected"]++
		case e.Standby:
			counts["standby"]++
		default:
			counts["active"]++
		}
	}
	for state, n := range counts {
		r.set(r.endpoints, n, labels{state: state})
	}
}

func (r reading) group(stats brace.Stats) {
	r.set(r.forced, oneIf(stats.Forced), labels{})
	r.set(r.waiting, stats.Waiting, labels{})
	r.set(r.members, stats.Members, labels{})
	r.set(r.openMembers, stats.OpenMembers, labels{})
	r.limits(stats)
	r.bulkhead(stats.Bulkhead)
}

func (r reading) bulkhead(u brace.Usage) {
	if u.Limit > 0 {
		r.set(r.bulkheadInUse, u.InUse, labels{})
		r.set(r.bulkheadLimit, u.Limit, labels{})
		r.set(r.bulkheadWaiting, u.Waiting, labels{})
	}
}

func (r reading) set(gauge metric.Int64Observable, v int, l labels) {
	r.observer.ObserveInt64(gauge, int64(v), r.subject.options(l).observe...)
}

func (r reading) setIfPositive(gauge metric.Float64Observable, v float64) {
	if v > 0 {
		r.observer.ObserveFloat64(gauge, v, r.subject.options(labels{}).observe...)
	}
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}
