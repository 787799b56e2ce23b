package brace

import (
	"context"
	"errors"
	"time"
)

// Timeout bounds one attempt. The limit shows in the attempt's ctx.Deadline.
// It is cooperative: an fn that ignores its context runs on, and Do waits.
type Timeout struct {
	fixed    time.Duration
	adaptive *adaptiveTimeout // nil for a fixed timeout
}

// NewTimeout returns a timeout of d. It panics unless d is positive.
func NewTimeout(d time.Duration) *Timeout {
	must(want(d > 0, "NewTimeout's duration", d, "more than 0"))
	return &Timeout{fixed: d}
}

// Duration returns the time that the next attempt will get.
func (t *Timeout) Duration() time.Duration {
	if t.adaptive != nil {
		return t.adaptive.current()
	}
	return t.fixed
}

// Do runs fn with a time limit. If fn fails once that has passed, the error
// matches [ErrTimeout] too.
func (t *Timeout) Do(ctx context.Context, fn func(context.Context) error) error {
	return t.run(ctx, begin(ctx, fn))
}

func (t *Timeout) run(parent context.Context, c call) error {
	limit, start := t.Duration(), time.Now()
	ctx, cancel := context.WithDeadline(parent, start.Add(limit))
	defer c.endContext(cancel)

	err := c.next(ctx)
	switch {
	case err == nil || VerdictOf(err).Outcome == Success:
		if t.adaptive != nil {
			t.adaptive.answered(time.Since(start))
		}
		return err
	case !expiredAlone(ctx, parent):
		return err
	}
	if t.adaptive != nil {
		t.adaptive.timedOut(limit)
	}
	c.reporter().emit(parent, Event{Kind: EventTimeout, Attempt: c.scope.retries + 1, Duration: limit, Err: err})
	return c.explain(ErrTimeout, err)
}

// expiredAlone reports whether ctx ran out on its own deadline, not its
// parent's. It looks at the contexts since clients disagree on the error.
func expiredAlone(ctx, parent context.Context) bool {
	own, _ := ctx.Deadline()
	if inherited, ok := parent.Deadline(); ok && !own.Before(inherited) {
		return false
	}
	return errors.Is(ended(ctx), context.DeadlineExceeded)
}
