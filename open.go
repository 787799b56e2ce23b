package brace

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

var errNoValue = errors.New("brace: the policy returned nil, but no attempt produced a value")

// Get is [Policy.Do] for a read: a function that has a result, and is safe to repeat
// after a timeout. Give a write an idempotency key, or use Do.
//
// It returns an error when no attempt produced a value, even if a [Fallback] swallowed
// it; use [GetOr] to supply one. The attempt's context ends when fn returns: for results
// that are read later, use [Open].
func Get[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (T, error) {
	g := &getter[T]{fn: fn}
	return g.get(ctx, begin(ctx, g), p)
}

// A getter is the body of a read. It keeps what the last attempt returned.
type getter[T any] struct {
	fn    func(context.Context) (T, error)
	value T
	err   error
}

func (g *getter[T]) attempt(ctx context.Context, c *call) *result {
	ctx = c.inside(ctx)
	g.value, g.err = g.fn(ctx)
	return c.judge(ctx, g.err)
}

// get runs c, whose body must fill in g, through p.
func (g *getter[T]) get(ctx context.Context, c *call, p Policy) (zero T, _ error) {
	g.err, c.read = errNoValue, true
	err := c.finish(stepOf(p).layer.run(ctx, c))
	if err == nil {
		err = cmp.Or(c.swallowed, g.err)
	}
	c.recycle()
	if err != nil {
		return zero, err
	}
	return g.value, nil
}

// Open is [Get] for results that outlive fn, such as a response body, rows or a
// stream. The attempt's context and bulkhead permit last until release is
// called or the attempt's time is up. release is never nil, and may be called
// more than once. If reading the result fails, call [FailResult] first.
func Open[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (v T, release func(), err error) {
	o := new(opener[T])
	o.fn = fn
	return o.open(ctx, begin(ctx, o), p)
}

// An opener is the body of Open. It has room for all that the call needs, which so
// costs one allocation.
type opener[T any] struct {
	getter[T]
	hold  hold
	scope scope
}

func (o *opener[T]) attempt(ctx context.Context, c *call) *result {
	ctx = c.inside(ctx)
	o.value, o.err = o.fn(ctx)
	return o.hold.keepIfSucceeded(ctx, c.judge(ctx, o.err))
}

func (o *opener[T]) open(ctx context.Context, c *call, p Policy) (v T, release func(), err error) {
	c.hold, c.spare = &o.hold, &o.scope
	defer func() {
		if release == nil || err != nil {
			o.hold.stopKeeping()
			o.hold.free()
		}
	}()
	if v, err = o.get(ctx, c, p); err != nil {
		return v, func() {}, err
	}
	return v, o.hold.handOver(), nil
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
	if h := scopeOf(ctx).running.hold; h.isKeeping() {
		h.keep(lease{permit: keptFunc(free)})
	} else {
		free()
	}
}

// FailResult reports that a result of [Open] or [Hedge] has failed since it was
// returned: a body stalled, or a stream broke. ctx must be the context that fn was
// given, so keep that with the result; with the caller's it does nothing. The failure
// counts for the breaker and in [Stats], and is an [EventLateFailure]. It is never retried.
//
// Only the first report counts, and none after release. Nor does an error that is
// marked as a success or as neutral, or that follows the caller's cancelling.
func FailResult(ctx context.Context, err error) {
	if h, r := scopeOf(ctx).running.hold, resultOf(ctx, err); h != nil && r.outcome() == Failure {
		h.end(err)
	}
}

// Outlast is for adapters whose result of [Open] goes on after its attempt's time is up,
// as a stream does. The call's permits then last until release is called or until ends.
// Call it inside fn, with the context that fn was given.
//
// If fn then fails under Open, its permits are freed, but its context lasts until until ends
// or its time is up. The rest of a failed answer can so be read later.
func Outlast(ctx, until context.Context) {
	scopeOf(ctx).running.hold.change(func(h *hold) { h.until = until })
}

// Occupy is for adapters whose result of [Open] keeps the dependency busy while it is read,
// as rows keep a connection. The [AdaptiveLimit] then counts the attempt until release is
// called or its time is up. Call it inside fn, with the context that fn was given.
func Occupy(ctx context.Context) {
	scopeOf(ctx).running.hold.change(func(h *hold) { h.occupies.Store(true) })
}

// A lease is what a layer leaves to last as long as a result of Open. Either part may be nil.
type lease struct {
	permit   permit
	listener listener
}

// A permit must be freed even if the result is never released.
type permit interface{ free() }

// A listener is told once how the result ended; err is nil unless it failed.
type listener interface {
	ResultEnded(ctx context.Context, err error)
}

type keptFunc func()

func (f keptFunc) free() { f() }

// A keptContext also ends by itself, so it needs no watching.
type keptContext context.CancelFunc

func (cancel keptContext) free() { cancel() }

// A hold collects what the layers would have freed after Open's attempt. It keeps
// things only between fn's success and Open's return.
type hold struct {
	keeping, occupies atomic.Bool

	mu       sync.Mutex
	attempt  context.Context
	until    context.Context // if set, permits last until it ends, and not the attempt
	failed   context.Context // what until was, if the last attempt has failed
	leases   []lease
	room     [4]lease // for leases, so that the standard chain need not grow it
	returned bool     // Open has returned, and the fields above no longer change.

	ended atomic.Bool
	freed sync.Once
}

// endContext ends a context that the running layer made, unless it is to last.
func (c *call) endContext(cancel context.CancelFunc) {
	switch {
	case c.result.lasting && c.hold.isKeeping():
		c.hold.keep(lease{permit: keptContext(cancel)})
	case c.hold == nil:
		cancel()
	default:
		c.hold.endAfterFailure(cancel)
	}
}

// endAfterFailure ends a context at once, unless the attempt that failed is to [Outlast] it.
func (h *hold) endAfterFailure(cancel context.CancelFunc) {
	var until context.Context
	h.change(func(h *hold) { until = h.failed })
	if until == nil {
		cancel()
	} else {
		context.AfterFunc(until, cancel)
	}
}

func (h *hold) isKeeping() bool { return h != nil && h.keeping.Load() }

// change runs f under the lock, unless Open has returned. h may be nil.
func (h *hold) change(f func(*hold)) {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.returned {
		f(h)
	}
}

// keepIfSucceeded starts keeping, if the attempt that ran on ctx has produced the result.
func (h *hold) keepIfSucceeded(ctx context.Context, r *result) *result {
	if r.err == nil {
		r.lasting = true
		h.change(func(h *hold) {
			h.attempt, h.leases = ctx, h.room[:0]
			h.keeping.Store(true)
		})
	} else {
		h.change(func(h *hold) { h.failed, h.until = h.until, nil })
	}
	return r
}

func (h *hold) stopKeeping() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.returned = true
	h.keeping.Store(false)
}

func (h *hold) keep(l lease) {
	if l.permit == nil && l.listener == nil {
		return
	}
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
		dropped, h.leases, h.until = append(dropped, h.leases...), nil, nil
	}
	h.mu.Unlock()
	freeLeases(dropped...)
}

// handOver stops collecting, and returns the result's release.
func (h *hold) handOver() (release func()) {
	h.stopKeeping()
	for _, l := range h.leases {
		if _, ends := l.permit.(keptContext); l.permit != nil && !ends {
			stop := context.AfterFunc(cmp.Or(h.until, h.attempt), h.free)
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
		if l.listener != nil {
			l.listener.ResultEnded(h.attempt, err)
		}
	}
}

// free returns only once everything is free, whoever began it.
func (h *hold) free() { h.freed.Do(func() { freeLeases(h.leases...) }) }

func freeLeases(leases ...lease) {
	for _, l := range leases {
		if l.permit != nil {
			l.permit.free()
		}
	}
}
