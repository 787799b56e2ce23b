package brace

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// fallbackGrace is the time that a fallback gets once the caller's deadline has
// passed. On a dead context it could not even queue the work.
const fallbackGrace = time.Second

// Fallback handles a failed call some other way, such as by queueing the work.
// It belongs outermost, so that the other policies see the failure. For a call
// with a result, use [GetOr].
//
// The fallback runs once, for any error, unless the caller has cancelled. It
// declines an error by returning it. If the caller's deadline has passed, it
// gets a fresh context of one second; [Deadline.WithReserve] avoids that.
type Fallback struct {
	fallback func(context.Context, error) error
}

// NewFallback returns a policy that hands errors to fallback. It panics if
// fallback is nil.
func NewFallback(fallback func(context.Context, error) error) *Fallback {
	must(want(fallback != nil, "NewFallback's function", "nil", "a function"))
	return &Fallback{fallback}
}

// Do runs fn and, if that fails, the fallback. If both fail, the error matches
// both.
func (f *Fallback) Do(ctx context.Context, fn func(context.Context) error) error {
	return f.run(ctx, begin(ctx, fn))
}

func (f *Fallback) run(ctx context.Context, c call) error {
	err := c.next(ctx)
	if err == nil {
		return nil
	}
	if c.swallowed != nil {
		*c.swallowed = err
	}
	return c.fallBack(ctx, err, f.fallback)
}

func (c call) fallBack(ctx context.Context, cause error, fallback func(context.Context, error) error) error {
	if err := ended(ctx); errors.Is(err, context.Canceled) {
		return cause
	} else if err != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), fallbackGrace)
		defer cancel()
	}

	err := fallback(ctx, cause)
	event := Event{Kind: EventFallback, Reason: label(cause), Err: cause}
	if err == nil {
		event.Outcome = Success
	}
	c.reporter().emit(ctx, event)
	if err == nil || errors.Is(err, cause) {
		return err
	}
	return c.explain(fmt.Errorf("fallback failed (%w)", err), cause)
}

// GetOr is [Get] with a fallback for the result, under the rules of [Fallback].
func GetOr[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error),
	fallback func(context.Context, error) (T, error),
) (T, error) {
	v, err := Get(ctx, p, fn)
	if err == nil {
		return v, nil
	}
	err = outside(p).fallBack(ctx, err, func(ctx context.Context, cause error) error {
		substitute, err := fallback(ctx, cause)
		if err == nil {
			v = substitute
		}
		return err
	})
	return v, err
}

// Value returns a fallback for [GetOr] that answers with v.
func Value[T any](v T) func(context.Context, error) (T, error) {
	return func(context.Context, error) (T, error) { return v, nil }
}

// outside returns a call that stands outside p, and reports to p's observers.
func outside(p Policy) call {
	return call{at: &link{reporter: expand(p).reporter()}}
}
