package adaptive

import (
	"container/list"
	"context"
	"math"
	"time"
)

const (
	// Without a few waiters, each place in a small limit stands empty until the next
	// call happens to come, and the dependency idles while calls are refused.
	maxWaiters = 8
	// These would otherwise be in flight. Here they can still be served after a
	// pause, and leave no work behind if they are not.
	maxGraceWaiters = 10_000

	patience = 2 // timeouts
)

type waiter struct {
	turn   chan Ticket
	since  float64
	repeat bool
	place  *list.Element // nil once it is served
}

// Wait is for a call that Acquire turned away. If there is room in the queue, it
// waits for a place, but leaves a timeout of ctx's time unspent.
func (l *Limit) Wait(ctx context.Context, repeat bool) (Ticket, bool) {
	wait := min(l.timeout, math.MaxInt64/patience) * patience
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, max(time.Until(deadline), 0)-l.timeout)
	}
	w := l.join(repeat)
	if w == nil {
		return Ticket{}, false
	}
	if wait > 0 {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		select {
		case ticket := <-w.turn:
			return ticket, true
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return l.giveUp(ctx, w)
}

// join returns nil if there is no room. In a stall, only repeats wait, and only
// for the outcome of a call in flight: the rest are better off knowing at once.
func (l *Limit) join(repeat bool) *waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, room := l.now(), maxWaiters
	if oldest := l.oldestWaiter(); oldest != nil && now-oldest.since > 1 {
		l.control.grace = false
	}
	if l.control.grace {
		room = maxGraceWaiters
	}
	if l.waiters.Len() >= room || l.control.silence.stalled() && (!repeat || l.inFlight() == 0) {
		return nil
	}
	w := &waiter{turn: make(chan Ticket, 1), since: now, repeat: repeat}
	w.place = l.waiters.PushBack(w)
	l.serveWaiters(now) // a place may have come free since Acquire
	return w
}

// giveUp lets a call that can wait no longer pass, if the limit is in its grace.
func (l *Limit) giveUp(ctx context.Context, w *waiter) (Ticket, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.place == nil {
		return <-w.turn, true // served at the last moment
	}
	l.waiters.Remove(w.place)
	if !l.control.grace || ctx.Err() != nil {
		return Ticket{}, false
	}
	return l.control.issue(l.now(), int32(l.calls.Add(1)), w.repeat), true
}

func (l *Limit) serveWaiters(now float64) {
	for w := l.oldestWaiter(); w != nil; w = l.oldestWaiter() {
		ticket, ok := l.admit(now, w.repeat)
		if !ok {
			return
		}
		l.waiters.Remove(w.place)
		w.place = nil
		w.turn <- ticket
	}
}

func (l *Limit) oldestWaiter() *waiter {
	if l.waiters.Len() == 0 {
		return nil
	}
	return l.waiters.Front().Value.(*waiter)
}
