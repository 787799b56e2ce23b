package brace

import (
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/validate"
)

// Deadline bounds a whole call: its attempts and the pauses between them. The
// context carries it into nested calls. It never extends the caller's deadline.
type Deadline struct {
	limit, reserve, minTimeLeft time.Duration
}

// NewDeadline returns a deadline of d for each call. It panics unless d is
// positive.
func NewDeadline(d time.Duration) *Deadline {
	validate.Must(check.Want(d > 0, "NewDeadline's duration", d, "more than 0"))
	return &Deadline{limit: d}
}

// WithReserve returns a copy of d that ends a call at least reserve before the
// caller's own deadline, to leave time for a fallback.
func (d *Deadline) WithReserve(reserve time.Duration) *Deadline {
	validate.Must(check.Duration("WithReserve's duration", reserve))
	return &Deadline{d.limit, reserve, d.minTimeLeft}
}

// WithMinTimeLeft returns a copy of d that refuses a call with less than least
// left, after the reserve, instead of starting work that cannot finish.
func (d *Deadline) WithMinTimeLeft(least time.Duration) *Deadline {
	validate.Must(errors.Join(
		check.Duration("WithMinTimeLeft's duration", least),
		check.AtMost("WithMinTimeLeft's duration", least, "the deadline", d.limit),
	))
	return &Deadline{d.limit, d.reserve, least}
}

// Do runs fn under the deadline. If there is too little time to start, or fn
// fails once the deadline has passed, the error matches [ErrNoTimeLeft].
func (d *Deadline) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, d, fn)
}

func (d *Deadline) self() (Policy, *reporter) { return d, nil }

func (d *Deadline) run(parent context.Context, c *call) *result {
	now, left := time.Now(), d.limit
	if inherited, ok := parent.Deadline(); ok {
		left = min(left, max(inherited.Sub(now), 0)-d.reserve)
	}
	switch {
	case left <= 0 || left < d.minTimeLeft:
		return c.refuse(parent, &Error{Reason: ErrNoTimeLeft})
	case left == forever:
		return c.next(parent)
	}

	ctx, cancel := context.WithDeadline(parent, now.Add(left))
	defer c.endContext(cancel)
	r := c.next(ctx)
	if r.Outcome == Success || errors.Is(r.err, ErrNoTimeLeft) || !errors.Is(ended(ctx), context.DeadlineExceeded) {
		return r
	}
	r.err = explain(c.reporter, ErrNoTimeLeft, r.err)
	r.ranOut(parent)
	return r
}
