// Package adaptive finds how many calls a dependency can take at once.
//
// Times and latencies that are a float64 are in timeouts. The constants were
// tuned on the failure scenarios.
//
// Invariant: every ticket is counted in flight exactly once, from Acquire to
// Release. Acquire admits a call over the limit only if no other has been
// admitted for a whole timeout, so stuck calls cannot shut the door for good.
// Calls already in Acquire when the limit comes on may still pass. A waiter leaves
// the queue once, under the lock: with a ticket, turned away, or by giving up.
package adaptive

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Result is how a call ended.
type Result uint8

// The results.
const (
	Abandoned Result = iota // the caller left, which says nothing of the load
	Answered                // in time or not
	Failed                  // like TimedOut if it took as long as callers allow
	Expired                 // by the caller's deadline; the same, else like Abandoned
	TimedOut
)

// Limit is an adaptive concurrency limit, safe for concurrent use.
type Limit struct {
	born    time.Time
	timeout time.Duration

	// The high half counts admissions, and the low half the calls in flight.
	calls atomic.Uint64
	// Set while there is no limit and the open cohort is large. Most calls then
	// skip the clock and the lock.
	busy atomic.Bool

	mu      sync.Mutex
	control controller
	waiters list.List // of *waiter, oldest first
}

const (
	oneAdmission = 1<<32 + 1
	largeCohort  = 256
	timeEvery    = 17 // a prime, so as not to fall in step with a pattern of calls
	quietTime    = 30 * time.Second
)

// A Ticket stands for one admitted call. Four fields keep it in registers.
type Ticket struct {
	start  float64
	cohort uint32
	load   int32 // calls in flight, this one included
	marks
}

type marks struct {
	limited, repeat bool
	sample          bool // the controller learns from it
}

// Limited reports whether there was a limit when the call was admitted.
func (t Ticket) Limited() bool { return t.limited }

func (t Ticket) timed() bool { return t.load > 0 }

// New returns a limit for calls that are given up after timeout. A caller's
// deadline counts as at least fairTime.
func New(timeout, fairTime time.Duration) *Limit {
	l := &Limit{born: time.Now(), timeout: timeout}
	l.control = newController(l.inTimeouts(quietTime), l.inTimeouts(fairTime))
	return l
}

// Acquire admits a call, or reports false. A repeat is a retry or a hedge.
func (l *Limit) Acquire(repeat bool) (Ticket, bool) {
	if l.busy.Load() {
		if (l.calls.Add(oneAdmission)>>32)%timeEvery != 0 {
			return Ticket{}, true
		}
		l.leave()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	l.serveWaiters(now)
	return l.admit(now, repeat)
}

func (l *Limit) admit(now float64, repeat bool) (Ticket, bool) {
	ticket, ok := l.control.admit(now, l.inFlight()+1, repeat)
	if ok {
		l.calls.Add(1)
	}
	l.updateBusy()
	return ticket, ok
}

func (l *Limit) updateBusy() {
	if busy := !l.control.limiting && l.control.alarm.open().calls >= largeCohort; busy != l.busy.Load() {
		l.busy.Store(busy)
	}
}

// Release ends the call that got t.
func (l *Limit) Release(ctx context.Context, t Ticket, r Result) {
	if !t.timed() {
		l.leave() // first, so that a limit that comes on now sees the free place
		if l.busy.Load() {
			return
		}
	}
	l.finish(ctx, t, r)
}

func (l *Limit) finish(ctx context.Context, t Ticket, r Result) {
	allowed := oneTimeout
	if t.sample {
		if deadline, ok := ctx.Deadline(); ok {
			allowed = l.inTimeouts(deadline.Sub(l.born)) - t.start
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	if t.sample {
		l.control.noteAllowed(allowed)
	}
	if t.timed() {
		l.leave() // under the lock, so that no waiter is judged without this outcome
		l.control.finish(now, t, r)
	} else {
		l.control.finishUntimed(now, r)
	}
	l.updateBusy()
	l.serveWaiters(now)
}

// Usage returns the calls in flight and waiting, and the limit, or 0 for none.
func (l *Limit) Usage() (inFlight, waiting, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := l.now(); l.control.limiting && !l.control.calm(now) {
		limit = l.control.limit(now)
	}
	return int(l.inFlight()), l.waiters.Len(), limit
}

func (l *Limit) inTimeouts(d time.Duration) float64 { return float64(d) / float64(l.timeout) }

func (l *Limit) now() float64    { return l.inTimeouts(time.Since(l.born)) }
func (l *Limit) inFlight() int32 { return int32(l.calls.Load()) }
func (l *Limit) leave()          { l.calls.Add(^uint64(0)) }
