package brace

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A race runs the copies of one hedged attempt. Each copy sends exactly one
// finish, and the channel has room for all, so no copy ever blocks on it. The
// first copy with a value claims the win; later ones discard their own.
type race[T any] struct {
	fn      func(context.Context) (T, error)
	discard func(T)

	finishes chan finish
	claimed  atomic.Bool
	value    T // written by the copy that claimed

	edge    *attemptEdge // for its Classify, which the first copy does not pass; may be nil
	cancels []context.CancelFunc
	running int
	errs    []error
	won     bool
	crash   *finish
	ending  sync.Once
}

type finish struct {
	copy     int
	err      error
	won      bool
	returned bool // false after a panic or runtime.Goexit
	panicked any
}

func newRace[T any](fn func(context.Context) (T, error), discard func(T), hedges int) *race[T] {
	if discard == nil {
		discard = func(T) {}
	}
	return &race[T]{fn: fn, discard: discard, finishes: make(chan finish, 1+hedges)}
}

// enter starts one more copy, behind gates.
func (r *race[T]) enter(ctx context.Context, gates Policy) {
	// The copy must free its own permits: the attempt's are the ones Open keeps.
	ctx, cancel := context.WithCancel(withScope(ctx, func(s *scope) { s.hold = nil }))
	f := finish{copy: len(r.cancels)}
	r.cancels = append(r.cancels, cancel)
	r.running++
	go func() {
		defer func() {
			f.panicked = recover()
			r.finishes <- f
		}()
		v, err := Get(ctx, gates, r.fn)
		if f.err = err; err == nil {
			if f.won = r.claimed.CompareAndSwap(false, true); f.won {
				r.value = v
			} else {
				r.discard(v)
			}
		}
		f.returned = true
	}()
}

// wait reports true once the race is decided, or false if due fires first.
func (r *race[T]) wait(due <-chan time.Time) (decided bool) {
	for r.running > 0 {
		select {
		case <-due:
			return false
		case f := <-r.finishes:
			r.receive(f)
			switch {
			case !f.returned:
				return true
			case f.won:
				r.cancelAllBut(f.copy)
				return true
			case f.err == nil: // it lost, so the winner is about to report
			case VerdictOf(f.err).Outcome == Success, f.copy == 0 && r.edge.isAnswer(f.err):
				r.errs = []error{f.err} // a proper "no", which another copy would only repeat
				return true
			case f.copy == 0 || !VerdictOf(f.err).Refused():
				r.errs = append(r.errs, f.err)
			}
		}
	}
	return true
}

func (r *race[T]) receive(f finish) {
	r.running--
	r.won = r.won || f.won
	if !f.returned && r.crash == nil {
		r.crash = &f
	}
}

// result returns what a decided race came to.
func (r *race[T]) result() (v T, err error) {
	if r.won && r.crash == nil {
		return r.value, nil
	}
	r.abandon()
	if len(r.errs) == 1 {
		return v, r.errs[0]
	}
	return v, errors.Join(r.errs...)
}

// abandon ends a race, if there is one, whose winner nobody will use.
func (r *race[T]) abandon() {
	if r == nil {
		return
	}
	defer func() {
		if r.won {
			r.won = false
			r.discard(r.value)
		}
	}()
	r.end()
}

// end cancels every copy and waits for them. The first to have crashed then
// crashes this goroutine in the same way.
func (r *race[T]) end() {
	r.ending.Do(func() {
		r.cancelAllBut(-1)
		for r.running > 0 {
			r.receive(<-r.finishes)
		}
		if r.crash == nil {
			return
		}
		if r.crash.panicked != nil {
			panic(r.crash.panicked)
		}
		runtime.Goexit()
	})
}

func (r *race[T]) cancelAllBut(winner int) {
	for i, cancel := range r.cancels {
		if i != winner {
			cancel()
		}
	}
}
