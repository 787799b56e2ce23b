package circuit

import (
	"context"
	"slices"
	"sync/atomic"
)

// A Listener is told of a breaker's changes, in order, with no lock held.
type Listener interface {
	StateChanged(ctx context.Context, from, to State)
	// FleetChanged says why the fleet is out of reach, or with nil that it is back.
	FleetChanged(ctx context.Context, err error)
}

const (
	// Past this many changes that wait for a slow listener, the newest are merged.
	maxChanges = 64
	// A call delivers this many events at most, and leaves the rest to later calls.
	// Two is an event of its own, and one more so that a backlog shrinks.
	callersShare = 2
)

// news is what the listener has not been told yet. One goroutine tells it at a
// time, which keeps the order without a lock around user code.
type news struct {
	listener Listener
	waiting  atomic.Bool // There may be some. Breaker.mu guards the fields below.

	changes    []change
	fleetLost  bool // as the listener knows it
	announcing bool
}

type change struct{ from, to State }

func (n *news) add(from, to State) {
	if len(n.changes) == maxChanges {
		n.changes[maxChanges-1].to = to
	} else if from != to {
		n.changes = append(n.changes, change{from, to})
		n.waiting.Store(true)
	}
}

func (b *Breaker) announce(ctx context.Context, most int) {
	for most > 0 && b.announceNext(ctx) {
		most--
	}
}

// announceNext tells the listener of the next event, and reports whether it did.
func (b *Breaker) announceNext(ctx context.Context) bool {
	tell := b.takeEvent(ctx)
	if tell == nil {
		return false
	}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.news.announcing = false
	}()
	tell()
	return true
}

// takeEvent makes its caller the announcer, if an event waits and there is none.
func (b *Breaker) takeEvent(ctx context.Context) (tell func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := &b.news
	switch err := b.FleetErr(); {
	case n.announcing:
		return nil
	case (err != nil) != n.fleetLost:
		n.fleetLost = err != nil
		tell = func() { n.listener.FleetChanged(ctx, err) }
	case len(n.changes) > 0:
		c := n.changes[0]
		n.changes = slices.Delete(n.changes, 0, 1)
		tell = func() { n.listener.StateChanged(ctx, c.from, c.to) }
	default:
		n.waiting.Store(false)
		return nil
	}
	n.announcing = true
	return tell
}
