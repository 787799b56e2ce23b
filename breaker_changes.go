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
	b.mu.Lock()
	if old := b.phase.Load(); from == nil || from == old {
		b.phase.Store(to)
		if len(b.changes) == maxChanges {
			b.changes[maxChanges-1].to = to.state
		} else if old.state != to.state {
			b.changes = append(b.changes, change{old.state, to.state})
		}
	}
	b.mu.Unlock()

	for b.announceNext(ctx) {
	}
}

// announceNext tells the listeners of the oldest waiting change, and reports
// whether it did. One goroutine announces at a time, and the others leave their
// changes to it, which keeps them in order without a lock around user code.
func (b *Breaker) announceNext(ctx context.Context) bool {
	b.mu.Lock()
	if b.announcing || len(b.changes) == 0 {
		b.mu.Unlock()
		return false
	}
	next := b.changes[0]
	b.changes, b.announcing = slices.Delete(b.changes, 0, 1), true
	b.mu.Unlock()

	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.announcing = false
	}()
	b.reporter.Load().emit(ctx, Event{Kind: EventStateChange, From: next.from, To: next.to})
	if b.cfg.OnStateChange != nil {
		b.cfg.OnStateChange(next.from, next.to)
	}
	return true
}
