package overload

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

const (
	// Once busyCalls have come within busyTime, only one call in timeEvery is timed.
	busyCalls = 256
	busyTime  = 100 * time.Millisecond
	timeEvery = 17 // a prime, so as not to fall in step with a pattern of calls

	oneAdmission = 1<<32 + 1
)

// Limiter admits calls as a [Controller] decides, and queues the others. It is safe
// for concurrent use.
//
// Invariant: every permit counts as in flight exactly once, until Release. Calls
// wait only while there is no room, and busy is set only while there is no limit,
// so a call that skips the lock leaves no waiter behind.
type Limiter struct {
	born  time.Time
	calls atomic.Uint64 // admissions in the high half, and calls in flight in the low half
	busy  atomic.Bool

	mu        sync.Mutex
	control   Controller
	waiters   queue.Queue[Permit]
	countedAt time.Duration
	counted   uint32 // the admissions before countedAt
}

// A Permit lets one call run.
type Permit struct {
	ticket  Ticket // zero if the call is not timed
	Limited bool   // There was a limit when it was given.
}

// NewLimiter returns a limiter for calls that are given up after timeout.
func NewLimiter(timeout time.Duration) *Limiter {
	return &Limiter{born: time.Now(), control: Controller{Timeout: timeout}}
}

// SetTimeout changes the timeout, and keeps what has been learned.
func (l *Limiter) SetTimeout(timeout time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.control.Timeout = timeout
}

// TryUntimed admits most calls to a busy and healthy dependency, with neither the clock
// nor the lock. Their permit is the zero value.
func (l *Limiter) TryUntimed() bool {
	if !l.busy.Load() {
		return false
	}
	if (l.calls.Add(oneAdmission)>>32)%timeEvery != 0 {
		return true
	}
	l.calls.Add(^uint64(oneAdmission - 1)) // It is this call's turn to be timed.
	return false
}

// TryAcquire admits a call if there is room.
func (l *Limiter) TryAcquire() (Permit, bool) {
	if l.TryUntimed() {
		return Permit{}, true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.serve()
	if !l.hasRoom() {
		l.control.Full()
		return Permit{}, false
	}
	return l.admit(now), true
}

// Force admits a call whatever the limit.
func (l *Limiter) Force() Permit {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.admit(time.Since(l.born))
}

// Proven is [Controller.Proven].
func (l *Limiter) Proven() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.control.Proven()
}

// MayWait is [Controller.MayWait].
func (l *Limiter) MayWait(priority int8, most, timeLeft time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.control.MayWait(time.Since(l.born), most, timeLeft, !l.waiters.HasBelow(priority))
}

// Wait queues a call until it is admitted, it is pushed out or ctx ends.
func (l *Limiter) Wait(ctx context.Context, class queue.Class) (Permit, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w, _ := l.waiters.Join(class, queue.MaxOrdinary)
	l.serve() // Room may have come since TryAcquire.
	p, err := l.waiters.Wait(ctx, &l.mu, w)
	if err != nil {
		if !class.Patient && ctx.Err() != context.Canceled {
			l.control.Lost(time.Since(l.born))
		}
		l.serve()
	}
	return p, err
}

// Release ends a call.
func (l *Limiter) Release(p Permit, o Outcome) {
	l.calls.Add(^uint64(0)) // This comes first, so that a limit that comes on now sees the room.
	if p == (Permit{}) && l.busy.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Since(l.born)
	l.control.Observe(now)
	if p != (Permit{}) {
		l.control.End(now, p.ticket, o, l.inFlight())
	}
	l.serveAt(now)
}

// Usage returns the calls in flight and waiting, and the limit, or 0 for none.
func (l *Limiter) Usage() (inFlight, waiting, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serve()
	return l.inFlight(), l.waiters.Len(), l.control.Limit()
}

func (l *Limiter) inFlight() int { return int(int32(l.calls.Load())) }
func (l *Limiter) hasRoom() bool { return l.control.Limit() == 0 || l.inFlight() < l.control.Limit() }

func (l *Limiter) admit(now time.Duration) Permit {
	load := int32(l.calls.Add(oneAdmission))
	return Permit{l.control.Admit(now, int(load)), l.control.Limit() > 0}
}

func (l *Limiter) serve() (now time.Duration) {
	now = time.Since(l.born)
	l.control.Observe(now)
	l.serveAt(now)
	return now
}

// serveAt hands any room to the waiters. If the calls in flight are stuck, only the
// timer can free the rest.
func (l *Limiter) serveAt(now time.Duration) {
	l.updateBusy(now)
	l.waiters.NewestFirst = l.control.NewestFirst()
	for l.waiters.Len() > 0 && l.hasRoom() {
		l.waiters.Grant(l.admit(now))
	}
	if l.waiters.Len() > 0 {
		l.control.Full()
	}
	l.waiters.ServeAfter(l.control.ForgetsAt()-now, l)
}

// Serve implements [queue.Owner].
func (l *Limiter) Serve() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serve()
}

func (l *Limiter) updateBusy(now time.Duration) {
	admissions, busy := uint32(l.calls.Load()>>32), l.busy.Load()
	if expired := now-l.countedAt > busyTime; expired || admissions-l.counted >= busyCalls {
		busy, l.countedAt, l.counted = !expired, now, admissions
	}
	if busy = busy && l.control.Calm(); busy != l.busy.Load() {
		l.busy.Store(busy)
	}
}
