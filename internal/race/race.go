// Package race runs copies of one function side by side, and takes the first result.
//
// Invariant: each copy sends exactly one finish, and the channel has room for all,
// so no copy ever blocks on it. The first copy with a value claims the win, and
// every other value is discarded exactly once.
package race

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Race is used by one goroutine, which starts the copies and waits for them.
type Race[T any] struct {
	discard func(T)

	finishes chan finish
	claimed  atomic.Bool
	value    T // The copy that claimed the win writes it.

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
	returned bool // It is false after a panic or runtime.Goexit.
	panicked any
}

// ErrWithdrawn is returned by a copy that did not run. It is left out of the result.
var ErrWithdrawn = errors.New("the copy did not run")

// New returns a race of at most so many copies.
func New[T any](copies int, discard func(T)) *Race[T] {
	return &Race[T]{discard: discard, finishes: make(chan finish, copies)}
}

// Start runs one more copy, on a goroutine of its own.
func (r *Race[T]) Start(ctx context.Context, fn func(context.Context) (T, error)) {
	ctx, cancel := context.WithCancel(ctx)
	f := finish{copy: len(r.cancels)}
	r.cancels = append(r.cancels, cancel)
	r.running++
	go func() {
		defer func() {
			f.panicked = recover()
			r.finishes <- f
		}()
		v, err := fn(ctx)
		f.err, f.won = err, err == nil && r.claimed.CompareAndSwap(false, true)
		if f.won {
			r.value = v
		} else if err == nil {
			r.discard(v)
		}
		f.returned = true
	}()
}

// Wait reports true once the race is decided, or false if due fires first. An error
// that is final decides it too, since another copy would only repeat that.
func (r *Race[T]) Wait(due <-chan time.Time, final func(error) bool) (decided bool) {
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
			case f.err == nil, errors.Is(f.err, ErrWithdrawn): // Another copy is still to report.
			case final(f.err):
				r.errs = []error{f.err}
				return true
			default:
				r.errs = append(r.errs, f.err)
			}
		}
	}
	return true
}

func (r *Race[T]) receive(f finish) {
	r.running--
	r.won = r.won || f.won
	if !f.returned && r.crash == nil {
		r.crash = &f
	}
}

// Result returns what a decided race came to.
func (r *Race[T]) Result() (v T, err error) {
	if r.won && r.crash == nil {
		return r.value, nil
	}
	r.Abandon()
	if len(r.errs) == 1 {
		return v, r.errs[0]
	}
	return v, errors.Join(r.errs...)
}

// Abandon ends a race whose winner nobody will use. r may be nil.
func (r *Race[T]) Abandon() {
	if r == nil {
		return
	}
	defer func() {
		if r.won {
			r.won = false
			r.discard(r.value)
		}
	}()
	r.End()
}

// End cancels every copy and waits for them. The first to have crashed then
// crashes this goroutine in the same way.
func (r *Race[T]) End() {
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

func (r *Race[T]) cancelAllBut(winner int) {
	for i, cancel := range r.cancels {
		if i != winner {
			cancel()
		}
	}
}
