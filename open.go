package brace

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/brace-go/brace/internal/pace"
)

var errNoValue = errors.New("brace: the policy returned nil, but no attempt produced a value")

// Get is [Policy.Do] for a function with a result. It returns an error when no
// attempt produced a value, even if a [Fallback] swallowed it; use [GetOr] to
// supply one. The attempt's context ends when fn returns: for results that are
// read later, use [Open].
func Get[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (T, error) {
	ctx, s := begin(ctx)
	last := new(result[T])
	return last.get(ctx, s, p, func(ctx context.Context) error {
		last.value, last.err = fn(ctx)
		return last.err
	})
}

// A result is what the last attempt of a call returned.
type result[T any] struct {
	value T
	err   error
}

// get runs attempt, which must fill in r, through p.
func (r *result[T]) get(ctx context.Context, s *scope, p Policy, attempt func(context.Context) error) (zero T, _ error) {
	r.err = errNoValue
	t, err := s.start(ctx, stepOf(p).layer, attempt)
	if t.hidden != nil {
		r.err = *t.hidden
	}
	if err = cmp.Or(err, r.err); err != nil {
		return zero, err
	}
	return r.value, nil
}

// Open is [Get] for results that outlive fn, such as a response body, rows or a
// stream. The attempt's context and bulkhead permit last until release is
// called or the attempt's time is up. release is never nil, and may be called
// more than once. If reading the result fails, call [FailResult] first.
func Open[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (v T, release func(), err error) {
	return open(ctx, p, false, fn)
}

func open[T any](ctx context.Context, p Policy, wantsRoute bool, fn func(context.Context) (T, error)) (v T, release func(), err error) {
	o := &struct { // This is one allocation for all that the call needs.
		result[T]
		scope scope
		hold  hold
	}{scope: *scopeOf(ctx)}
	s, h := &o.scope, &o.hold
	s.Context = ctx
	s.begin()
	s.hold, s.wantsRoute = h, s.wantsRoute || wantsRoute
	returned := false
	defer func() {
		if !returned {
			h.stopKeeping()
			h.free()
		}
	}()

	v, err = o.get(s, s, p, func(ctx context.Context) error {
		if o.value, o.err = fn(ctx); o.err == nil {
			h.startKeeping(ctx)
		}
		return o.err
	})
	if err != nil {
		return v, func() {}, err
	}
	returned = true
	return v, h.handOver(), nil
}

// Keep is for a [Policy] of your own that holds something for an attempt, such as
// a context or a connection. Call it once fn has returned, with the context that
// the policy was given. It calls free at once, unless [Open] is about to return the
// attempt's result. It then does so when that is released, or its time is up.
//
//	ctx, cancel := context.WithTimeout(ctx, time.Second)
//	defer brace.Keep(ctx, cancel)
//	return fn(ctx)
func Keep(ctx context.Context, free func()) {
	if h := scopeOf(ctx).hold; h.isKeeping() {
		h.keep(keptFunc(free))
	} else {
		free()
	}
}

// FailResult reports that a result of [Open] or [Hedge] has failed since it was
// returned: a body stalled, or a stream broke. ctx must be the context that fn was
// given, so keep that with the result; with the caller's it does nothing. The failure counts for the breaker and in [Stats], and is an
// [EventLateFailure]. It is never retried.
//
// Only the first report counts, and none after release. Nor does an error that is
// marked as a success or as neutral, or that follows the caller's cancelling.
func FailResult(ctx context.Context, err error) {
	if h := scopeOf(ctx).hold; h != nil && judge(ctx, err, 0, 0) == Failure {
		h.end(err)
	}
}

// A lease is something that lasts as long as a result of Open. It is a permit, a
// listener or a context.
type lease interface{ lease() }

// A permit must be freed even if the result is never released.
type permit interface {
	lease
	free()
}

// A listener is told once how the result ended; err is nil unless it failed.
type listener interface {
	lease
	resultEnded(ctx context.Context, err error)
}

type keptFunc func()

func (keptFunc) lease()  {}
func (f keptFunc) free() { f() }

// A keptContext ends by itself in time.
type keptContext context.CancelFunc

func (keptContext) lease() {}

// A hold collects what the layers would have freed after Open's attempt. It keeps
// things only between fn's success and Open's return.
type hold struct {
	keeping atomic.Bool

	mu       sync.Mutex
	attempt  context.Context
	leases   []lease
	room     [4]lease // for leases, so that the standard chain need not grow it
	returned bool     // Open has returned, and leases no longer changes.

	ended atomic.Bool
	freed sync.Once

	quota atomic.Pointer[pace.Quota] // what ReportQuota said of the running attempt
}

// lasting reports whether the attempt that has just run is Open's result. A hedge
// frees its own permits, since those of the attempt that it belongs to are kept.
func (c call) lasting() bool { return c.scope.hold.isKeeping() && !c.scope.hedge }

// endContext ends a context that the running layer made, unless it is to last.
func (c call) endContext(cancel context.CancelFunc) {
	if c.lasting() {
		c.scope.hold.keep(keptContext(cancel))
	} else {
		cancel()
	}
}

func (h *hold) isKeeping() bool { return h != nil && h.keeping.Load() }

func (h *hold) startKeeping(attempt context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.returned {
		h.attempt, h.leases = attempt, h.room[:0]
		h.keeping.Store(true)
	}
}

func (h *hold) stopKeeping() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.returned = true
	h.keeping.Store(false)
}

func (h *hold) keep(l lease) {
	h.mu.Lock()
	keeping := h.keeping.Load()
	if keeping {
		h.leases = append(h.leases, l)
	}
	h.mu.Unlock()
	if !keeping {
		freeLeases(l)
	}
}

// drop frees what was kept for a result that a policy then turned down.
func (h *hold) drop() {
	if !h.isKeeping() {
		return
	}
	h.mu.Lock()
	var dropped []lease
	if h.keeping.Swap(false) {
		dropped, h.leases = append(dropped, h.leases...), nil
	}
	h.mu.Unlock()
	freeLeases(dropped...)
}

// handOver stops collecting, and returns the result's release.
func (h *hold) handOver() (release func()) {
	h.stopKeeping()
	for _, l := range h.leases {
		if _, ok := l.(permit); ok {
			stop := context.AfterFunc(h.attempt, h.free)
			return func() { stop(); h.release() }
		}
	}
	return h.release
}

func (h *hold) release() {
	defer h.free()
	h.end(nil)
}

func (h *hold) end(err error) {
	h.mu.Lock()
	returned := h.returned
	h.mu.Unlock()
	if !returned || h.ended.Swap(true) {
		return
	}
	for _, l := range h.leases {
		if l, ok := l.(listener); ok {
			l.resultEnded(h.attempt, err)
		}
	}
}

// free returns only once everything is free, whoever began it.
func (h *hold) free() { h.freed.Do(func() { freeLeases(h.leases...) }) }

func freeLeases(leases ...lease) {
	for _, l := range leases {
		switch l := l.(type) {
		case permit:
			l.free()
		case keptContext:
			l()
		}
	}
}
