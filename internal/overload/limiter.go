package overload

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

// MaxWaiting is how many calls that are not patient may wait.
const MaxWaiting = 10_000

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
// wait only while there is no room, and busy is set only while nothing is held back,
// so a call that skips the lock leaves no waiter behind. A waiter leaves the queue
// once, under the lock: with a permit, pushed out, or by giving up.
type Limiter struct {
	born  time.Time
	calls atomic.Uint64 // admissions in the high half, and calls in flight in the low half
	busy  atomic.Bool

	mu         sync.Mutex
	control    Controller
	waiters    queue.Queue[waiter]
	held       queue.Queue[waiter] // repeats that wait for an answer as well as for room
	admittedAt time.Duration
	countedAt  time.Duration
	counted    uint32 // the admissions before countedAt

	sampleLagAt time.Duration // the soonest time for the next sample
}

type waiter struct {
	turn   chan Permit // closed to push it out
	since  time.Time
	repeat bool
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
	l.control.Timeout, l.control.allowed = timeout, min(l.control.allowed, timeout)
}

// TryUntimed admits most calls of a busy and healthy dependency, without the clock or
// the lock. Their permit is the zero value.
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

// TryAcquire admits a call if there is room. A repeat is a retry or a hedge.
func (l *Limiter) TryAcquire(repeat bool) (Permit, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.serve()
	if !l.hasRoom(now) || l.holds(repeat) {
		return Permit{}, false
	}
	return l.admit(now, repeat), true
}

// Force admits a call whatever the limit.
func (l *Limiter) Force(repeat bool) Permit {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.admit(time.Since(l.born), repeat)
}

// Overflow is for a call that found no room, and can wait no longer. It admits the
// call unless there is evidence that the dependency is overloaded.
func (l *Limiter) Overflow(waited time.Duration, repeat bool) (Permit, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Since(l.born)
	if l.holds(repeat) || !l.hasRoom(now) && !l.control.Overflow(waited) {
		return Permit{}, false
	}
	defer l.serve()
	return l.admit(now, repeat), true
}

// MayWait returns how long a call should wait, if it could wait for most and has
// timeLeft until its deadline.
func (l *Limiter) MayWait(priority int8, most, timeLeft time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sheds(priority) {
		most = min(most, l.control.ShortWait())
	}
	return min(most, timeLeft-2*l.control.Latency())
}

// Wait queues a call until it is admitted, it is pushed out or ctx ends.
func (l *Limiter) Wait(ctx context.Context, class queue.Class, repeat bool) (Permit, bool) {
	q, w := l.join(class, repeat)
	review := time.NewTicker(time.Second)
	defer review.Stop()
	for {
		select {
		case p, ok := <-w.Value.turn:
			return p, ok
		case <-review.C:
			l.review(q, w, class)
		case <-ctx.Done():
			if l.giveUp(q, w) {
				return Permit{}, false
			}
			p, ok := <-w.Value.turn // It was answered as ctx ended, and a permit must not be lost.
			return p, ok
		}
	}
}

func (l *Limiter) join(class queue.Class, repeat bool) (*queue.Queue[waiter], *queue.Waiter[waiter]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q := &l.waiters
	if l.holds(repeat) {
		q = &l.held
	}
	w, pushedOut := q.Push(class, waiter{make(chan Permit, 1), time.Now(), repeat}, MaxWaiting)
	if pushedOut != nil {
		close(pushedOut.Value.turn)
	}
	l.serve() // Room may have come since TryAcquire.
	return q, w
}

// review pushes out a call that joined before the shedding began. It also moves a
// queue that is behind stuck calls, which nothing else would.
func (l *Limiter) review(q *queue.Queue[waiter], w *queue.Waiter[waiter], class queue.Class) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serve()
	if !class.Patient && l.sheds(class.Priority) && l.control.ShortWait() < time.Since(w.Value.since) && q.Remove(w) {
		close(w.Value.turn)
	}
}

// sheds is true only of the lowest priority that waits.
func (l *Limiter) sheds(priority int8) bool {
	return l.control.Shedding() && !l.waiters.HasBelow(priority)
}

func (l *Limiter) giveUp(q *queue.Queue[waiter], w *queue.Waiter[waiter]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return q.Remove(w)
}

// ReleaseUntimed ends a call that TryUntimed admitted.
func (l *Limiter) ReleaseUntimed() {
	l.leave() // This comes first, so that a limit that comes on now sees the room.
	if !l.busy.Load() {
		l.catchUp()
	}
}

// Release ends a call. One that timed out in less than atLeast has merely failed.
func (l *Limiter) Release(p Permit, o Outcome, atLeast time.Duration) {
	if p == (Permit{}) {
		l.ReleaseUntimed()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Since(l.born)
	if o == TimedOut && now-p.ticket.start < atLeast {
		o = Failed
	}
	l.leave()
	if seemedSlow := l.control.End(now, p.ticket, o, l.inFlight()); seemedSlow {
		l.sampleLag(now)
	}
	l.serveAt(now)
}

func (l *Limiter) catchUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serve()
}

// Usage returns the calls in flight and waiting, and the limit, or 0 for none.
func (l *Limiter) Usage() (inFlight, waiting, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serve()
	return l.inFlight(), l.waiters.Len() + l.held.Len(), l.control.Limit()
}

// hasRoom finds room for one call in each timeout, so that calls that ignore their
// context cannot shut the door for good.
func (l *Limiter) hasRoom(now time.Duration) bool {
	limit := l.control.Limit()
	return limit == 0 || l.inFlight() < limit || now-l.admittedAt >= l.control.Timeout
}

func (l *Limiter) holds(repeat bool) bool { return repeat && l.control.HoldsRepeats() }

func (l *Limiter) admit(now time.Duration, repeat bool) Permit {
	l.admittedAt = now
	load := int32(l.calls.Add(oneAdmission))
	return Permit{l.control.Admit(now, int(load), repeat), l.control.state != Unlimited}
}

func (l *Limiter) serve() (now time.Duration) {
	now = time.Since(l.born)
	l.serveAt(now)
	return now
}

// serveAt brings everything up to date, and hands any room to the waiters.
func (l *Limiter) serveAt(now time.Duration) {
	l.control.Observe(now, l.inFlight(), l.waiters.Len())
	l.updateBusy(now)
	l.waiters.NewestFirst = l.control.NewestFirst()
	for l.waiters.Len() > 0 && l.hasRoom(now) {
		l.grant(now, l.waiters.Pop().Value)
	}
	for l.held.Len() > 0 && l.hasRoom(now) && !l.control.HoldsRepeats() {
		l.grant(now, l.held.Pop().Value)
	}
	for l.held.Len() > 0 && l.inFlight() == 0 {
		close(l.held.Pop().Value.turn) // No answer is left to wait for.
	}
}

func (l *Limiter) grant(now time.Duration, w waiter) { w.turn <- l.admit(now, w.repeat) }

func (l *Limiter) updateBusy(now time.Duration) {
	admissions := uint32(l.calls.Load() >> 32)
	was := l.busy.Load()
	busy := was
	if expired := now-l.countedAt > busyTime; expired || admissions-l.counted >= busyCalls {
		busy, l.countedAt, l.counted = !expired, now, admissions
	}
	if busy = busy && l.control.untroubled(); busy != was {
		l.busy.Store(busy)
	}
}

func (l *Limiter) inFlight() int { return int(int32(l.calls.Load())) }
func (l *Limiter) leave()        { l.calls.Add(^uint64(0)) }
