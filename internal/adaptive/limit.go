// Package adaptive finds how many calls a dependency can take at once.
//
// Calls admitted at about the same time form a cohort, which is judged once all
// of them have ended or timed out. Judging calls by when they were admitted,
// not by when they ended, is what makes a surge, a lull or a long tail look
// like nothing: none of them changes how a cohort fares.
//
// Invariant: every ticket is counted in flight exactly once, from Acquire to
// Release. While there is a limit, a call that would exceed it is admitted only
// if no other has been for a whole timeout, so stuck calls cannot shut the door
// for good. Calls already in Acquire when the limit comes on may still pass.
// A waiter leaves the queue once, under the lock: with a ticket, or by giving up.
package adaptive

import (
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
	Failed                  // like Abandoned if it was quick, else like TimedOut
	TimedOut
)

// Limit is an adaptive concurrency limit, safe for concurrent use.
type Limit struct {
	born time.Time

	// The high half counts admissions, and the low half the calls in flight.
	calls atomic.Uint64
	// Set while there is no limit and the open cohort is large. Most calls then
	// skip the clock and the lock.
	sampling atomic.Bool

	mu      sync.Mutex
	tracker tracker
	waiters []chan Ticket // oldest first
}

const (
	oneAdmission = 1<<32 + 1
	largeCohort  = 256
	sampleEvery  = 17 // a prime, so as not to fall in step with a pattern of calls
)

// A Ticket stands for one admitted call.
type Ticket struct {
	start  time.Duration
	cohort uint32
	load   int32 // calls in flight, this one included; 0 if the call is not timed
}

// New returns a limit for calls that are given up after timeout.
func New(timeout time.Duration) *Limit {
	return &Limit{born: time.Now(), tracker: tracker{timeout: timeout}}
}

// Acquire admits a call, or reports false.
func (l *Limit) Acquire() (Ticket, bool) {
	if l.sampling.Load() {
		if (l.calls.Add(oneAdmission)>>32)%sampleEvery != 0 {
			return Ticket{}, true
		}
		l.leave()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Since(l.born)
	l.serveWaiters(now)
	return l.admit(now)
}

func (l *Limit) admit(now time.Duration) (Ticket, bool) {
	ticket, ok := l.tracker.admit(now, l.inFlight()+1)
	if ok {
		l.calls.Add(1)
	}
	if sampling := !l.tracker.control.limiting && l.tracker.open().calls >= largeCohort; sampling != l.sampling.Load() {
		l.sampling.Store(sampling)
	}
	return ticket, ok
}

// Release ends the call that got t.
func (l *Limit) Release(t Ticket, r Result) {
	l.leave()
	if t.load == 0 && l.sampling.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Since(l.born)
	if t.load > 0 {
		l.tracker.finish(now, t, r)
	}
	l.serveWaiters(now)
}

// Usage returns the calls in flight and waiting, and the limit, or 0 for none.
func (l *Limit) Usage() (inFlight, waiting, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.tracker.idle(time.Since(l.born)) {
		limit = l.tracker.control.limit()
	}
	return int(l.inFlight()), len(l.waiters), limit
}

func (l *Limit) inFlight() int32 { return int32(l.calls.Load()) }
func (l *Limit) leave()          { l.calls.Add(^uint64(0)) }
