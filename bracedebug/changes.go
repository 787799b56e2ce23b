package bracedebug

import (
	"slices"
	"time"

	"github.com/brace-go/brace"
)

const maxChanges = 8

// A change is something that happened to a breaker, an endpoint or a pace.
type change struct {
	At    time.Time `json:"at"`           // the last time, if it was repeated
	Of    string    `json:"of,omitempty"` // a member's key or an endpoint's name
	What  string    `json:"what"`
	Times int       `json:"times"`
}

// A changeLog holds the latest changes, newest first.
type changeLog []change

// add folds a repeated change into one entry, so that the failed probes of a long
// outage do not push out how it began.
func (l *changeLog) add(c change) {
	c.Times = 1
	if i := slices.IndexFunc(*l, func(old change) bool { return old.Of == c.Of }); i >= 0 && (*l)[i].What == c.What {
		c.Times += (*l)[i].Times
		*l = slices.Delete(*l, i, i+1)
	}
	*l = slices.Insert((*l)[:min(len(*l), maxChanges-1)], 0, c)
}

// describeChange says what happened, and to which member or endpoint if to one.
// For an event that is no change worth listing, what is empty.
func (w *watcher) describeChange(e brace.Event) (of, what string) {
	switch e.Kind {
	case brace.EventStateChange:
		return e.Member, w.describeTransition(e)
	case brace.EventFleetLost:
		return "", "breaker lost its fleet"
	case brace.EventFleetRejoined:
		return "", "breaker rejoined its fleet"
	case brace.EventEndpointEjected:
		return w.endpointOf(e), "ejected"
	case brace.EventEndpointRestored:
		return w.endpointOf(e), "back in service"
	case brace.EventPaceChange:
		if e.Pace == 0 {
			return e.Member, "no longer slowed"
		}
		return e.Member, "slowed to " + number(e.Pace) + " attempts a second"
	default:
		return "", ""
	}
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
