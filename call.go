package brace

import (
	"context"
	"errors"
	"time"
)

// A call is one Do on its way through a chain. It is passed by value, and four
// words keep it in registers.
type call struct {
	at        *link // the running layer; nil if it is used alone
	fn        func(context.Context) error
	scope     *scope
	swallowed *error // where a Fallback leaves the error that it hid; may be nil
}

func begin(ctx context.Context, fn func(context.Context) error) call {
	return call{fn: fn, scope: scopeOf(ctx)}
}

// through runs all of ch, then fn.
func (c call) through(ctx context.Context, ch chain) error {
	if len(ch) == 0 {
		return c.next(ctx)
	}
	c.at = &ch[0]
	return c.at.layer.run(ctx, c)
}

// next runs the layers inside the running one, then fn.
func (c call) next(ctx context.Context) error {
	if c.at != nil && c.at.inner != nil {
		c.at = c.at.inner
		return c.at.layer.run(ctx, c)
	}
	if err := ctx.Err(); err != nil {
		return c.refuse(ctx, &Error{Reason: err})
	}
	if err := c.fn(ctx); err != nil {
		return c.failed(err)
	}
	return nil
}

// nextAfterWait is next for a layer that made the call wait. A breaker further
// out would take the wait for time that the attempt had.
func (c call) nextAfterWait(ctx context.Context) error {
	start := time.Now()
	err := c.next(ctx)
	v := VerdictOf(err)
	if v.Outcome != Failure || errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	for at := c.at; at != nil; at = at.outer {
		if b, ok := at.layer.(*Breaker); ok && judge(ctx, err, time.Since(start), b.cfg.FairTime) == Neutral {
			v.Outcome = Neutral
			return Mark(err, v)
		}
	}
	return err
}

// failed takes in an error from fn.
func (c call) failed(err error) error {
	err = c.doubtNested(err)
	if c.scope.watch != nil && VerdictOf(err).GaveUp {
		c.scope.watch.noteGiveUp()
	}
	if c.scope.atMostOnce && !passed[*Retry](c) {
		return unrepeatable(err) // for a Retry around this call, which cannot see the scope
	}
	return err
}

// doubtNested withdraws NotSent if it speaks of a call nested in fn, which says
// nothing of what fn did before. Nameless policies nested by hand are one call,
// unless a wrong guess could repeat an AtMostOnce write.
func (c call) doubtNested(err error) error {
	if !NotSent(err) {
		return err
	}
	nested, ok := as[*Error](err)
	if !ok || nested.Dependency == "" && c.reporter() == nil && !c.scope.atMostOnce {
		return err
	}
	return maybeSent(err)
}

// passed reports whether the call has come through a layer of type L. If not,
// what such a layer left in the scope belongs to an enclosing call.
func passed[L layer](c call) bool {
	for at := c.at; at != nil && at.outer != nil; at = at.outer {
		switch at.outer.layer.(type) {
		case *groupKey, L: // a group's member has a layer of each type
			return true
		}
	}
	return false
}

// rescope changes the scope for the layers inside and for fn.
func (c call) rescope(ctx context.Context, s scope) (context.Context, call) {
	c.scope = &s
	return context.WithValue(ctx, scopeKey{}, c.scope), c
}

func (c call) reporter() *reporter {
	if c.at == nil {
		return nil
	}
	return c.at.reporter
}

// refuse completes and reports e as a refusal: fn did not run.
func (c call) refuse(ctx context.Context, e *Error) error {
	e.Dependency = c.reporter().name()
	e.verdict = Verdict{Outcome: Neutral, NotSent: true, Retry: e.verdict.Retry, RetryAfter: e.RetryAfter}
	c.reporter().emit(ctx, Event{Kind: EventRefusal, Reason: label(e.Reason), Err: e})
	return e
}

// explain puts a reason in front of err, and keeps what err says of the call.
func (c call) explain(reason, err error) *Error {
	v := VerdictOf(err)
	return &Error{
		Dependency: c.reporter().name(),
		Reason:     reason,
		Err:        err,
		Attempts:   attemptsOf(err),
		RetryAfter: v.RetryAfter,
		verdict:    v,
	}
}

// ended is ctx.Err, except that it does not wait for the context's timer: a
// socket with the same deadline often fails first.
func ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}
