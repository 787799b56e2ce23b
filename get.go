package brace

import (
	"cmp"
	"context"
	"errors"
	"sync"
)

var errNoValue = errors.New("brace: the policy returned nil, but no attempt produced a value")

// Get is [Policy.Do] for a function with a result. It returns an error when no
// attempt produced a value, even if a [Fallback] swallowed it; use [GetOr] to
// supply one. The attempt's context ends when fn returns: for results that are
// read later, use [Open].
func Get[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (T, error) {
	last := struct {
		value T
		err   error
	}{err: errNoValue}
	c := begin(ctx, func(ctx context.Context) error {
		last.value, last.err = fn(ctx)
		return last.err
	})
	c.swallowed = &last.err

	err := c.through(ctx, linksOf(p))
	if err == nil && last.err == nil {
		return last.value, nil
	}
	var zero T
	return zero, cmp.Or(err, last.err)
}

// Open is [Get] for results that outlive fn, such as a response body, rows or a
// stream. The attempt's context and bulkhead permit last until release is
// called or the attempt's time is up. release is never nil, and may be called
// more than once.
func Open[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (v T, release func(), err error) {
	h := new(hold)
	returned := false
	defer func() {
		if !returned {
			h.release()
		}
	}()

	var attempt context.Context
	v, err = Get(withScope(ctx, func(s *scope) { s.hold = h }), p, func(ctx context.Context) (T, error) {
		v, err := fn(ctx)
		attempt = ctx
		h.setKeeping(err == nil)
		return v, err
	})
	h.setKeeping(false)
	if err != nil {
		return v, func() {}, err
	}

	returned = true
	stop := context.AfterFunc(attempt, h.release)
	return v, func() { stop(); h.release() }, nil
}

// A hold collects what the layers would have freed after Open's attempt. It
// keeps things only between fn's success and Open's return, so other calls that
// inherit it through the context free theirs as usual.
type hold struct {
	mu      sync.Mutex
	keeping bool
	kept    []func()
}

func (h *hold) setKeeping(on bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keeping = on
}

func (h *hold) keep(free func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keeping {
		h.kept = append(h.kept, free)
	}
	return h.keeping
}

// drop frees what was kept for a success that a policy then turned into a failure.
func (h *hold) drop() {
	h.mu.Lock()
	keeping := h.keeping
	h.mu.Unlock()
	if keeping {
		h.release()
	}
}

// release frees under the lock, so that everything is free when any caller
// returns. Only our own layers put functions here.
func (h *hold) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, free := range h.kept {
		free()
	}
	h.kept, h.keeping = nil, false
}
