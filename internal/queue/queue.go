// Package queue is where calls wait, at every gate that makes them wait.
//
// A higher priority is served first. Within a priority, tenants take turns
// (round-robin fair queuing), and each tenant's calls are first in, first out.
// A full queue makes room by pushing out a call from the longest line of the
// lowest priority, as in McKenney's stochastic fairness queuing.
//
// Invariant: a waiter leaves once, under the owner's lock: it is granted its turn,
// is pushed out, or gives up. So no permit is lost to a call that has left.
package queue

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// How many calls one queue holds, unless its owner sets a lower bound on the ordinary ones.
const (
	MaxOrdinary = 10_000
	MaxPatient  = 20_000
)

// The reasons for which a call is pushed out.
var (
	ErrFull           = errors.New("the queue is full")
	ErrTooManyPatient = fmt.Errorf("%d patient calls are waiting already", MaxPatient)
)

// A Class is what decides a call's turn.
type Class struct {
	Tenant   string
	Priority int8
	Patient  bool // It has room of its own, and is never served newest first.
}

// A Waiter is one call in a [Queue].
type Waiter[T any] struct {
	answer chan T // closed to push it out

	patient bool
	arrival uint64
	line    *line[T] // nil once it has left
	element *list.Element
}

// A Queue holds the calls that wait for a permit of type T. It has no lock, so its
// owner provides one. The zero value is empty.
type Queue[T any] struct {
	// NewestFirst serves each tenant's newest call and pushes out its oldest, for a
	// queue that has stood so long that the oldest are no longer worth serving.
	NewestFirst bool

	ordinary, patient pool[T]
	arrivals          uint64
	patientsTurn      bool
	timer             *time.Timer
}

// Len returns how many calls wait.
func (q *Queue[T]) Len() int { return q.ordinary.size + q.patient.size }

// HasBelow reports whether an ordinary call of lower priority waits.
func (q *Queue[T]) HasBelow(priority int8) bool {
	return q.ordinary.size > 0 && q.ordinary.levels[0].priority < priority
}

// Join adds a call, which must then [Queue.Wait]. If over room ordinary calls then
// wait, or over [MaxPatient] patient ones, one is pushed out: perhaps the new one.
func (q *Queue[T]) Join(c Class, room int) (w *Waiter[T], pushedOut bool) {
	q.arrivals++
	w = &Waiter[T]{answer: make(chan T, 1), patient: c.Patient, arrival: q.arrivals}
	p := q.poolOf(w)
	p.add(c, w)
	if c.Patient {
		room = MaxPatient
	}
	if p.size <= room {
		return w, false
	}
	last := p.levels[0].longest().end(c.Patient || !q.NewestFirst)
	p.remove(last)
	close(last.answer)
	return w, true
}

// Wait returns w's permit, or why it has none: it was pushed out, or ctx ended. The
// owner's lock mu must be held, and is released during the wait.
func (q *Queue[T]) Wait(ctx context.Context, mu sync.Locker, w *Waiter[T]) (permit T, err error) {
	var granted bool
	mu.Unlock()
	select {
	case permit, granted = <-w.answer:
		mu.Lock()
	case <-ctx.Done():
		mu.Lock()
		if w.line != nil {
			q.poolOf(w).remove(w)
			return permit, ctx.Err()
		}
		permit, granted = <-w.answer // It was answered just as ctx ended.
	}
	switch {
	case granted:
		return permit, nil
	case w.patient:
		return permit, ErrTooManyPatient
	default:
		return permit, ErrFull
	}
}

// Grant gives permit to the call whose turn it is. The queue must not be empty.
func (q *Queue[T]) Grant(permit T) {
	w, patient := q.ordinary.next(q.NewestFirst), q.patient.next(false)
	if w == nil || (patient != nil && q.goesFirst(patient, w)) {
		w = patient
	}
	q.patientsTurn = !w.patient
	w.line.level.turns.MoveToBack(w.line.turn)
	q.poolOf(w).remove(w)
	w.answer <- permit
}

// goesFirst chooses between the next patient call and the next ordinary one.
// Where their age cannot decide fairly, the two kinds alternate.
func (q *Queue[T]) goesFirst(patient, ordinary *Waiter[T]) bool {
	switch a, b := patient.line, ordinary.line; {
	case a.level.priority != b.level.priority:
		return a.level.priority > b.level.priority
	case a.tenant == b.tenant && !q.NewestFirst:
		return patient.arrival < ordinary.arrival
	default:
		return q.patientsTurn
	}
}

// An Owner has a queue whose permits can come with time alone.
type Owner interface {
	// Serve takes the lock, and grants what it can.
	Serve()
}

// ServeAfter has the owner serve the queue after d, in place of any earlier request.
// An empty queue keeps no timer.
func (q *Queue[T]) ServeAfter(d time.Duration, o Owner) {
	switch {
	case q.Len() > 0 && q.timer == nil:
		q.timer = time.AfterFunc(d, o.Serve)
	case q.Len() > 0:
		q.timer.Reset(d)
	case q.timer != nil:
		q.timer.Stop()
		q.timer = nil
	}
}

func (q *Queue[T]) poolOf(w *Waiter[T]) *pool[T] {
	if w.patient {
		return &q.patient
	}
	return &q.ordinary
}
