package pace

import (
	"context"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/circuit"
	"github.com/brace-go/brace/internal/queue"
)

const (
	// During a pause that was asked for, the calls that wait send one sample in this time.
	pausedSampleGap = 30 * time.Second
	maxPause        = 24 * time.Hour
)

// An Attempt is what a [Quota] knows of one.
type Attempt struct {
	Patient, Repeat bool
}

func (a Attempt) ordinary() bool { return !a.Patient && !a.Repeat }

// A Quota holds the calls of one quota to its learned pace. While nothing at all is
// accepted, it lets only samples through, as in an outage. It is safe for concurrent use.
//
// Invariant: while calls wait, a timer is set for when the next one may go.
type Quota struct {
	table *Table

	mu         sync.Mutex
	learner    learner
	demand     demand
	run        circuit.Run
	pauseUntil time.Duration // 0 unless the latest throttled answer asked for a pause
	sentAt     time.Duration
	paced      bool // as the table has counted it
	waiters    queue.Queue[struct{}]
}

// TryAcquire lets an attempt go, or returns the least that it would have to wait. A
// sample may end that wait sooner.
func (q *Quota) TryAcquire(a Attempt) (delay time.Duration, ok bool) {
	q.change(func(now time.Duration) {
		q.demand.arrive(now, a)
		free := q.waiters.Len() == 0 && q.delay(now) == 0
		ok = free || (a.ordinary() && q.run.Long() && q.run.Sample(now))
		if ok {
			q.take(now)
		} else if q.run.Long() {
			delay = max(q.pauseUntil-now, 0)
		}
	})
	return delay, ok
}

// Wait queues an attempt until it may go, it is pushed out or ctx ends.
func (q *Quota) Wait(ctx context.Context, c queue.Class) error {
	others := int(q.table.waiting.Add(1)) - 1
	defer q.table.waiting.Add(-1)
	if c.Patient && others >= queue.MaxPatient {
		return queue.ErrTooManyPatient
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	w, _ := q.waiters.Join(c, queue.MaxOrdinary-max(others-q.waiters.Len(), 0))
	q.serve()
	defer q.serve()
	_, err := q.waiters.Wait(ctx, &q.mu, w)
	q.learner.costly = q.learner.costly || err != nil
	return err
}

// RetryAfter returns what is left of the pause, or else the time to serve those who wait.
func (q *Quota) RetryAfter() (d time.Duration) {
	q.change(func(now time.Duration) {
		if q.run.Long() {
			d = max(q.delay(now), q.pauseUntil-now)
		} else {
			d = q.learner.delayBehind(now, q.waiters.Len())
		}
	})
	return d
}

// answered takes in an attempt that was not throttled. A failure says nothing of the quota.
func (q *Quota) answered(a Attempt, sentAt time.Time, accepted bool) {
	q.change(func(now time.Duration) {
		q.demand.answer(a, accepted)
		if accepted {
			q.run = circuit.Run{}
			q.learner.accept(now, sentAt.Sub(q.table.born), a.Repeat, q.waiters.Len() > 0 || q.learner.delay(now) > 0)
		}
	})
}

// throttled takes in a throttled answer, and the pause that it asked for, if any. Until the
// quota has had enough of them to go by, it gives the advice for all of the table's calls.
func (q *Quota) throttled(a Attempt, pause time.Duration, overall Advice) (advice Advice) {
	q.change(func(now time.Duration) {
		q.learner.throttle(now, a.Repeat)
		q.run.Fail(now, a.Repeat)
		q.pauseUntil = 0
		if pause >= roundTime {
			q.pauseUntil = now + min(pause, maxPause)
		}
		var known bool
		if advice, known = q.demand.throttle(now); !known {
			advice = overall
		}
		advice.Wasted = q.demand.inExcess(now) && (q.paced || q.run.Long())
	})
	return advice
}

// Serve implements [queue.Owner].
func (q *Quota) Serve() { q.change(func(time.Duration) {}) }

// change forgets what is out of date, runs f under the lock, and then restores the invariant.
func (q *Quota) change(f func(now time.Duration)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.table.now()
	if q.run.Long() && q.pauseUntil > 0 && now >= q.pauseUntil {
		q.run = circuit.Run{}
	}
	if q.stale(now) {
		q.forget(now)
	}
	f(now)
	q.serve()
}

func (q *Quota) stale(now time.Duration) bool { return (now - q.learner.throttledAt).Abs() > memory }

func (q *Quota) forget(now time.Duration) {
	q.learner = learner{round: round{since: now}, throttledAt: q.learner.throttledAt}
	q.demand, q.run = demand{}, circuit.Run{}
}

func (q *Quota) serve() {
	now := q.table.now()
	q.waiters.NewestFirst = q.demand.inExcess(now)
	for q.waiters.Len() > 0 && q.delay(now) == 0 {
		q.take(now)
		q.waiters.Grant(struct{}{})
	}
	q.waiters.ServeAfter(q.delay(now), q)
	if paced := q.learner.perSecond > 0; paced != q.paced {
		q.paced = paced
		q.table.countPace(paced)
	}
}

// delay returns how long it is until the next call that waits may go.
func (q *Quota) delay(now time.Duration) time.Duration {
	sentAt := max(q.sentAt, q.run.SampledAt())
	switch {
	case !q.run.Long():
		return q.learner.delay(now)
	case q.pauseUntil > 0:
		return max(min(sentAt+pausedSampleGap, q.pauseUntil)-now, 0)
	default:
		return max(sentAt+q.run.SampleGap(sentAt)-now, 0)
	}
}

func (q *Quota) take(now time.Duration) {
	q.sentAt = now
	q.learner.take(now)
	q.learner.round.sent++
}
