package queue

import (
	"cmp"
	"container/list"
	"slices"
)

// A pool is the waiters that share one bound.
//
// Invariant: every waiter is in exactly one line, and no empty line or level is
// kept. So the bound on the waiters also bounds the table of tenants.
type pool[T any] struct {
	levels []*level[T] // lowest priority first
	size   int
}

// A level is the waiters of one priority.
type level[T any] struct {
	priority int8
	lines    map[string]*line[T]
	turns    list.List    // of *line[T]; the front is served next
	byLength []*list.List // byLength[i] has the lines of i+1 waiters; the last is not empty
}

// A line is one tenant's waiters.
type line[T any] struct {
	level      *level[T]
	tenant     string
	turn, rank *list.Element // its places in turns and byLength
	waiters    list.List     // of *Waiter[T], oldest first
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
	l.rerank(ln, ln.waiters.Len()-1)
	p.size++
}

func (p *pool[T]) remove(w *Waiter[T]) {
	ln, l := w.line, w.line.level
	ln.waiters.Remove(w.element)
	w.line = nil
	l.rerank(ln, ln.waiters.Len()+1)
	p.size--
	if ln.waiters.Len() > 0 {
		return
	}
	l.turns.Remove(ln.turn)
	delete(l.lines, ln.tenant)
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

// rerank follows a change of one in a line's length.
func (l *level[T]) rerank(ln *line[T], was int) {
	if was > 0 {
		l.byLength[was-1].Remove(ln.rank)
	}
	length := ln.waiters.Len()
	if length > len(l.byLength) {
		l.byLength = append(l.byLength, list.New())
	}
	if length > 0 {
		ln.rank = l.byLength[length-1].PushBack(ln)
	}
	if last := len(l.byLength) - 1; l.byLength[last].Len() == 0 {
		l.byLength = l.byLength[:last]
	}
}

// longest returns, of the longest lines, the one that changed last.
func (l *level[T]) longest() *line[T] { return l.byLength[len(l.byLength)-1].Back().Value.(*line[T]) }

func (ln *line[T]) end(newest bool) *Waiter[T] {
	if newest {
		return ln.waiters.Back().Value.(*Waiter[T])
	}
	return ln.waiters.Front().Value.(*Waiter[T])
}
