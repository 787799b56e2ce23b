// Package queue is where calls wait, at every gate that makes them wait.
//
// A higher priority is served first. Within a priority, tenants take turns
// (round-robin fair queuing), and each tenant's calls are first in, first out.
// A full queue makes room by pushing out a call from the longest line of the
// lowest priority, as in McKenney's stochastic fairness queuing.
//
// Invariant: every waiter is in exactly one line, and no empty line or level is
// kept. So the bound on the waiters also bounds the table of tenants.
package queue

import (
	"cmp"
	"container/list"
	"slices"
)

// MaxPatient is how many patient calls one queue holds, beside the others.
const MaxPatient = 20_000

// A Class is what decides a call's turn.
type Class struct {
	Tenant   string
	Priority int8
	Patient  bool // it has room of its own, and is never served newest first
}

// A Waiter is one call in a [Queue].
type Waiter[T any] struct {
	Value T

	patient bool
	arrival uint64
	line    *line[T] // nil once it has left
	element *list.Element
}

// Queue has no lock; its owner provides one. The zero value is empty.
type Queue[T any] struct {
	// NewestFirst serves each tenant's newest call and pushes out its oldest, for a
	// queue that has stood so long that the oldest are no longer worth serving.
	NewestFirst bool

	plain, patient pool[T]
	arrivals       uint64
	patientsTurn   bool
}

// A pool is the waiters that share one bound.
type pool[T any] struct {
	levels []*level[T] // lowest priority first
	size   int
}

type level[T any] struct {
	priority int8
	lines    map[string]*line[T]
	turns    list.List // of *line[T]; the front is served next
	longest  *line[T]  // as of the last arrival; may be nil
}

type line[T any] struct {
	level   *level[T]
	tenant  string
	turn    *list.Element
	waiters list.List // of *Waiter[T], oldest first
}

// Len returns how many calls wait.
func (q *Queue[T]) Len() int { return q.plain.size + q.patient.size }

// HasBelow reports whether a call of lower priority waits that is not patient.
func (q *Queue[T]) HasBelow(priority int8) bool {
	return q.plain.size > 0 && q.plain.levels[0].priority < priority
}

// Push adds a call. If more than room calls that are not patient then wait, or
// more than [MaxPatient] that are, one is pushed out: perhaps the new one.
func (q *Queue[T]) Push(c Class, value T, room int) (added, pushedOut *Waiter[T]) {
	q.arrivals++
	added = &Waiter[T]{Value: value, patient: c.Patient, arrival: q.arrivals}
	p := q.pool(c.Patient)
	if c.Patient {
		room = MaxPatient
	}
	p.add(c, added)
	if p.size > room {
		pushedOut = q.shed(p)
	}
	return added, pushedOut
}

// Pop removes the call whose turn it is, or returns nil if there is none.
func (q *Queue[T]) Pop() *Waiter[T] {
	w, patient := q.plain.next(q.NewestFirst), q.patient.next(false)
	if w == nil || patient != nil && q.goesFirst(patient, w) {
		w = patient
	}
	if w != nil {
		q.patientsTurn = !w.patient
		w.line.level.turns.MoveToBack(w.line.turn)
		q.Remove(w)
	}
	return w
}

// goesFirst chooses between the next patient call and the next of the others.
// Where their age cannot decide fairly, the two kinds alternate.
func (q *Queue[T]) goesFirst(patient, plain *Waiter[T]) bool {
	switch a, b := patient.line, plain.line; {
	case a.level.priority != b.level.priority:
		return a.level.priority > b.level.priority
	case a.tenant == b.tenant && !q.NewestFirst:
		return patient.arrival < plain.arrival
	default:
		return q.patientsTurn
	}
}

// Shed removes the least deserving call that is not patient, or returns nil if
// there is none.
func (q *Queue[T]) Shed() *Waiter[T] { return q.shed(&q.plain) }

func (q *Queue[T]) shed(p *pool[T]) *Waiter[T] {
	if p.size == 0 {
		return nil
	}
	lowest := p.levels[0]
	ln := cmp.Or(lowest.longest, lowest.turns.Back().Value.(*line[T]))
	w := ln.end(!q.NewestFirst || p == &q.patient)
	q.Remove(w)
	return w
}

// Remove takes w out, and reports false if it had already left.
func (q *Queue[T]) Remove(w *Waiter[T]) bool {
	if w.line == nil {
		return false
	}
	q.pool(w.patient).remove(w)
	return true
}

func (q *Queue[T]) pool(patient bool) *pool[T] {
	if patient {
		return &q.patient
	}
	return &q.plain
}

func (p *pool[T]) find(priority int8) (i int, found bool) {
	return slices.BinarySearchFunc(p.levels, priority, func(l *level[T], p int8) int { return cmp.Compare(l.priority, p) })
}

func (p *pool[T]) add(c Class, w *Waiter[T]) {
	i, found := p.find(c.Priority)
	if !found {
		p.levels = slices.Insert(p.levels, i, &level[T]{priority: c.Priority, lines: make(map[string]*line[T])})
	}
	l := p.levels[i]
	ln := l.lines[c.Tenant]
	if ln == nil {
		ln = &line[T]{level: l, tenant: c.Tenant}
		ln.turn, l.lines[c.Tenant] = l.turns.PushBack(ln), ln
	}
	w.line, w.element = ln, ln.waiters.PushBack(w)
	if l.longest == nil || ln.waiters.Len() >= l.longest.waiters.Len() {
		l.longest = ln
	}
	p.size++
}

func (p *pool[T]) remove(w *Waiter[T]) {
	ln, l := w.line, w.line.level
	ln.waiters.Remove(w.element)
	w.line = nil
	p.size--
	if ln.waiters.Len() > 0 {
		return
	}
	l.turns.Remove(ln.turn)
	delete(l.lines, ln.tenant)
	if l.longest == ln {
		l.longest = nil
	}
	if len(l.lines) == 0 {
		i, _ := p.find(l.priority)
		p.levels = slices.Delete(p.levels, i, i+1)
	}
}

func (p *pool[T]) next(newest bool) *Waiter[T] {
	if p.size == 0 {
		return nil
	}
	return p.levels[len(p.levels)-1].turns.Front().Value.(*line[T]).end(newest)
}

func (ln *line[T]) end(newest bool) *Waiter[T] {
	if newest {
		return ln.waiters.Back().Value.(*Waiter[T])
	}
	return ln.waiters.Front().Value.(*Waiter[T])
}
