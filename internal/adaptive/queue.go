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

	patience = 3 // timeouts: what a call's attempts may take by default
)

type waiter struct {
	turn   chan Ticket // closed to turn it away
	since  float64
	repeat bool
	place  *list.Element // nil once it has its answer
}

// Wait is for a call that Acquire turned away. If there is room in the queue, it
// waits for a place, but leaves a timeout of ctx's time unspent.
func (l *Limit) Wait(ctx context.Context, repeat bool) (Ticket, bool) {
	wait := min(l.timeout, math.MaxInt64/patience) * patience
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, max(time.Until(deadline), 0)-l.timeout)
	}
	if wait <= 0 {
		return l.PassInGrace(repeat)
	}
	w := l.join(repeat)
	if w == nil {
		return Ticket{}, false
	}

	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case ticket, ok := <-w.turn:
		return ticket, ok
	case <-timer.C:
		l.serveOverdue()
	case <-ctx.Done():
	}
	switch {
	case !l.leaveQueue(w):
		ticket, ok := <-w.turn // answered at the last moment
		return ticket, ok
	case ctx.Err() != nil:
		return Ticket{}, false
	default:
		return l.PassInGrace(repeat)
	}
}

// PassInGrace is for a call that Acquire turned away, and that cannot wait. It
// admits the call over the limit, if that is in its grace.
func (l *Limit) PassInGrace(repeat bool) (Ticket, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.control.mayPass(repeat) {
		return Ticket{}, false
	}
	return l.pass(repeat), true
}

// Pass admits a call over the limit.
func (l *Limit) Pass(repeat bool) Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pass(repeat)
}

func (l *Limit) pass(repeat bool) Ticket {
	return l.control.issue(l.now(), int32(l.calls.Add(1)), repeat)
}

// join returns nil if there is no room.
func (l *Limit) join(repeat bool) *waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	if oldest := l.oldestWaiter(); oldest != nil && now-oldest.since > oneTimeout {
		l.control.grace.review(now, l.control.limit(now))
	}
	if l.waiters.Len() >= l.room(repeat) {
		return nil
	}
	w := &waiter{turn: make(chan Ticket, 1), since: now, repeat: repeat}
	w.place = l.waiters.PushBack(w)
	l.serveWaiters(now) // a place may have come free since Acquire
	return w
}

func (l *Limit) room(repeat bool) int {
	switch {
	case l.control.grace.on:
		return maxGraceWaiters
	case l.control.silence.stalled() && !repeat:
		return 0 // a new call is better off knowing at once
	default:
		return maxWaiters
	}
}

// serveOverdue is for a queue behind stuck calls, which nothing else moves.
func (l *Limit) serveOverdue() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serveWaiters(l.now())
}

// leaveQueue reports false if w has had its answer.
func (l *Limit) leaveQueue(w *waiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.place == nil {
		return false
	}
	l.waiters.Remove(w.place)
	return true
}

func (l *Limit) serveWaiters(now float64) {
	for w := l.oldestWaiter(); w != nil; w = l.oldestWaiter() {
		switch ticket, ok := l.admit(now, w.repeat); {
		case ok:
			w.turn <- ticket
		case l.control.bars(w.repeat) && l.inFlight() == 0:
			close(w.turn) // no outcome is left to wait for
		default:
			return
		}
		l.waiters.Remove(w.place)
		w.place = nil
	}
}

func (l *Limit) oldestWaiter() *waiter {
	if l.waiters.Len() == 0 {
		return nil
	}
	return l.waiters.Front().Value.(*waiter)
}
