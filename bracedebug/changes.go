package bracedebug

import (
	"cmp"
	"slices"
	"time"

	"github.com/brace-go/brace"
)

const (
	maxChanges = 8
	// Endpoints that change alike within this time have changed together.
	burstTime = time.Second

	slowed    = "slowed to a learned pace" // It has no rate, since that changes with no event.
	notSlowed = "no longer slowed"
)

// A change is something that happened to a breaker, an endpoint or a pace.
type change struct {
	At     time.Time `json:"at"`               // the last time, if it was repeated
	Of     string    `json:"of,omitempty"`     // a member's key or an endpoint's host
	Others int       `json:"others,omitempty"` // endpoints that changed with it
	What   string    `json:"what"`
	Times  int       `json:"times"`

	ofEndpoint bool
}

// A changeLog holds the latest changes, newest first.
type changeLog []change

// add folds a repeated change into one entry, so that the failed probes of a long outage
// do not push out how it began. It does the same for the endpoints of a failover.
func (l *changeLog) add(now time.Time, c change) {
	c.At, c.Of, c.Times = now.UTC(), plain(c.Of), 1
	if len(*l) > 0 && c.ofEndpoint {
		if latest := &(*l)[0]; latest.What == c.What && c.At.Sub(latest.At) < burstTime {
			latest.Others++
			return
		}
	}
	i := slices.IndexFunc(*l, func(old change) bool { return old.Of == c.Of })
	switch {
	case i < 0 || c.ofEndpoint:
	case c.What == slowed && (*l)[i].What == notSlowed && c.At.Sub((*l)[i].At) < time.Minute:
		*l = slices.Delete(*l, i, i+1) // The pace was only being measured afresh.
		return
	case c.What == (*l)[i].What:
		c.Times += (*l)[i].Times
		*l = slices.Delete(*l, i, i+1)
	}
	l.insertAt(0, c)
}

// insert adds a change that was noticed late.
func (l *changeLog) insert(c change) {
	i := 0
	for i < len(*l) && (*l)[i].At.After(c.At) {
		i++
	}
	l.insertAt(i, c)
}

func (l *changeLog) insertAt(i int, c change) {
	if i < maxChanges {
		*l = slices.Insert((*l)[:min(len(*l), maxChanges-1)], i, c)
	}
}

// describeChange leaves What empty for an event that is no change worth listing. It reads no
// list of endpoints or members, since each of them may have an event at once.
func (w *watcher) describeChange(e brace.Event) change {
	switch e.Kind {
	case brace.EventStateChange:
		return change{Of: e.Member, What: w.describeTransition(e)}
	case brace.EventFleetLost:
		return change{What: "breaker lost its fleet"}
	case brace.EventFleetRejoined:
		return change{What: "breaker rejoined its fleet"}
	case brace.EventEndpointEjected:
		return endpointChange(e, "ejected")
	case brace.EventEndpointRestored:
		return endpointChange(e, "back in service")
	case brace.EventPaceChange:
		if e.Pace == 0 {
			return change{Of: e.Member, What: notSlowed}
		}
		return change{Of: e.Member, What: slowed}
	default:
		return change{}
	}
}

func endpointChange(e brace.Event, what string) change {
	return change{Of: cmp.Or(hostOf(e.Endpoint), "an endpoint"), What: what, ofEndpoint: true}
}

func (w *watcher) describeTransition(e brace.Event) string {
	var what string
	switch {
	case e.To == brace.StateHalfOpen:
		return "" // The next change says how the probe went.
	case e.To == brace.StateClosed:
		what = "breaker closed"
	case e.From == brace.StateClosed:
		what = "breaker opened"
	default:
		what = "breaker opened again"
	}
	// The event has no reason, and the breaker's is gone after its next probe.
	if d, ok := w.registry.Dependency(e.Dependency); ok && d.Breaker() != nil {
		if reason := d.Breaker().Reason(); reason != "" && (e.To == brace.StateOpen || reason == "forced") {
			what += ": " + explain(reason)
		}
	}
	return what
}
