package brace

import (
	"context"
	"slices"
)

type change struct{ from, to State }

// maxChanges bounds the changes that wait for a slow listener. Past it, the
// newest are merged into one.
const maxChanges = 64

// move replaces the phase from, or any phase if from is nil, and announces the
// change. It does nothing if from has already ended.
func (b *Breaker) move(ctx context.Context, from, to *phase) {
	b.replace(from, to)
	b.announce(ctx)
}

// conclude is move for what the breaker's own calls have shown. The fleet hears
// of it first, so that a slow listener holds up no other instance.
func (b *Breaker) conclude(ctx context.Context, from, to *phase) {
	if round, ok := b.replace(from, to); ok && b.cfg.Fleet != nil {
		b.report(round, to)
	}
	b.announce(ctx)
}

func (b *Breaker) replace(from, to *phase) (round uint64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ok = from == nil || from == b.phase.Load(); ok {
		b.enter(to)
	}
	return b.round, ok
}

// enter starts a phase, and queues the change. b.mu must be held.
func (b *Breaker) enter(to *phase) {
	old := b.phase.Swap(to)
	if len(b.changes) == maxChanges {
		b.changes[maxChanges-1].to = to.state
	} else if old.state != to.state {
		b.changes = append(b.changes, change{old.state, to.state})
	}
}

func (b *Breaker) announce(ctx context.Context) {
	for b.announceNext(ctx) {
	}
}

// announceNext tells the listeners of the next waiting event, and reports
// whether it did. One goroutine announces at a time, and the others leave their
// changes to it, which keeps them in order without a lock around user code.
func (b *Breaker) announceNext(ctx context.Context) bool {
	e, ok := b.takeEvent()
	if !ok {
		return false
	}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.announcing = false
	}()
	b.reporter.Load().emit(ctx, e)
	if e.Kind == EventStateChange && b.cfg.OnStateChange != nil {
		b.cfg.OnStateChange(e.From, e.To)
	}
	return true
}

// takeEvent makes its caller the announcer, if an event waits and there is none.
func (b *Breaker) takeEvent() (e Event, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch err := b.fleetErr(); {
	case b.announcing:
		return e, false
	case err != nil && !b.announcedLost:
		e, b.announcedLost = Event{Kind: EventFleetLost, Err: err}, true
	case err == nil && b.announcedLost:
		e, b.announcedLost = Event{Kind: EventFleetRejoined}, false
	case len(b.changes) > 0:
		e = Event{Kind: EventStateChange, From: b.changes[0].from, To: b.changes[0].to}
		b.changes = slices.Delete(b.changes, 0, 1)
	default:
		return e, false
	}
	b.announcing = true
	return e, true
}
