package adaptive

import (
	"context"
	"slices"
	"time"
)

// Without a few waiters, each place in a small limit stands empty until the next
// call happens to come, and the dependency idles while calls are refused.
const maxWaiters = 8

// Wait is for a call that Acquire turned away. If there is room in the queue, it
// waits up to a timeout for a place, but leaves a timeout of ctx's time unspent.
func (l *Limit) Wait(ctx context.Context) (Ticket, bool) {
	patience := l.tracker.timeout
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, max(time.Until(deadline), 0)-l.tracker.timeout)
	}
	if patience <= 0 {
		return Ticket{}, false
	}
	turn := l.join()
	if turn == nil {
		return Ticket{}, false
	}

	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case ticket := <-turn:
		return ticket, true
	case <-timer.C:
	case <-ctx.Done():
	}
	return l.giveUp(turn)
}

func (l *Limit) join() chan Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiters) == maxWaiters || l.tracker.control.stalled {
		return nil
	}
	turn := make(chan Ticket, 1)
	l.waiters = append(l.waiters, turn)
	l.serveWaiters(time.Since(l.born)) // a place may have come free since Acquire
	return turn
}

func (l *Limit) giveUp(turn chan Ticket) (Ticket, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.waiters, turn)
	if i < 0 {
		return <-turn, true // served at the last moment
	}
	l.waiters = slices.Delete(l.waiters, i, i+1)
	return Ticket{}, false
}

func (l *Limit) serveWaiters(now time.Duration) {
	for len(l.waiters) > 0 {
		ticket, ok := l.admit(now)
		if !ok {
			return
		}
		l.waiters[0] <- ticket
		l.waiters = slices.Delete(l.waiters, 0, 1)
	}
}
