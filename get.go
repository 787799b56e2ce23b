package brace

import (
	"cmp"
	"context"
	"errors"
)

var errNoValue = errors.New("brace: the policy returned nil, but no attempt produced a value")

// Get is [Policy.Do] for a function with a result. It returns an error when no
// attempt produced a value, even if a [Fallback] swallowed it; use [GetOr] to
// supply one. The attempt's context ends when fn returns: for results that are
// read later, use [Open].
func Get[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (T, error) {
	last := new(result[T])
	return last.get(ctx, p, func(ctx context.Context) error {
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
func (r *result[T]) get(ctx context.Context, p Policy, attempt func(context.Context) error) (zero T, _ error) {
	c := begin(ctx, attempt)
	r.err, c.swallowed = errNoValue, &r.err
	if err := c.through(ctx, linksOf(p)); err != nil || r.err != nil {
		return zero, cmp.Or(err, r.err)
	}
	return r.value, nil
}

// Open is [Get] for results that outlive fn, such as a response body, rows or a
// stream. The attempt's context and bulkhead permit last until release is
// called or the attempt's time is up. release is never nil, and may be called
// more than once.
func Open[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error)) (v T, release func(), err error) {
	o := &struct { // one allocation for all that the call needs
		result[T]
		scope   scope
		hold    hold
		attempt context.Context
	}{scope: *scopeOf(ctx)}
	o.scope.hold = &o.hold
	returned := false
	defer func() {
		if !returned {
			o.hold.release()
		}
	}()

	v, err = o.get(context.WithValue(ctx, scopeKey{}, &o.scope), p, func(ctx context.Context) error {
		o.value, o.err = fn(ctx)
		o.attempt = ctx
		o.hold.setKeeping(o.err == nil)
		return o.err
	})
	if err != nil {
		return v, func() {}, err
	}
	returned = true
	return v, o.hold.until(o.attempt), nil
}
