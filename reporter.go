package brace

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

// A ledger counts one dependency's events and passes them to its observers. The
// members of a group share one.
type ledger struct {
	dependency string
	observers  []Observer
	events     [eventKinds]atomic.Uint64
	failures   atomic.Uint64
}

func newLedger(dependency string, observers []Observer) *ledger {
	return &ledger{dependency: dependency, observers: slices.Clone(observers)}
}

func validateObserved(nameField, name, observersField string, observers []Observer) error {
	hasNil := slices.ContainsFunc(observers, func(o Observer) bool { return o == nil })
	return errors.Join(
		want(name != "", nameField, "empty", "the dependency's name"),
		want(!hasNil, observersField, "holding nil", "a function in each place"),
	)
}

// A reporter is a chain's way to its ledger. A nil one reports nothing.
type reporter struct {
	*ledger
	member string
}

func (r *reporter) name() string {
	if r == nil {
		return ""
	}
	return r.dependency
}

func (r *reporter) emit(ctx context.Context, e Event) {
	if r == nil {
		return
	}
	r.events[e.Kind].Add(1)
	e.Dependency, e.Member = r.dependency, r.member
	for _, observe := range r.observers {
		observe(ctx, e)
	}
}

// start reads the clock only if someone will look at the duration.
func (r *reporter) start() time.Time {
	if len(r.observers) == 0 {
		return time.Time{}
	}
	return time.Now()
}

// end reports a call or an attempt.
func (r *reporter) end(ctx context.Context, kind EventKind, attempt int, start time.Time, err error) {
	if len(r.observers) == 0 {
		r.events[kind].Add(1)
		return
	}
	r.emit(ctx, Event{
		Kind:     kind,
		Attempt:  attempt,
		Duration: time.Since(start),
		Outcome:  judge(ctx, err, 0, 0),
		Reason:   label(err),
		Err:      err,
	})
}

// callEdge is a dependency's outermost layer.
type callEdge struct{}

func (callEdge) run(ctx context.Context, c call) error {
	r := c.at.reporter
	start := r.start()
	err := c.next(ctx)
	if err != nil && judge(ctx, err, 0, 0) == Failure {
		r.failures.Add(1)
	}
	r.end(ctx, EventCall, 0, start, err)
	return err
}

// attemptEdge is a dependency's innermost layer.
type attemptEdge struct {
	classify func(error) error
}

func (a *attemptEdge) run(ctx context.Context, c call) error {
	if err := ctx.Err(); err != nil {
		return c.refuse(ctx, &Error{Reason: err}) // so that it is no attempt
	}
	r := c.at.reporter
	start := r.start()
	err := c.next(ctx)
	if err != nil {
		err = a.interpret(c, err)
	}
	r.end(ctx, EventAttempt, c.scope.retries+1, start, err)
	return err
}

func (a *attemptEdge) interpret(c call, err error) error {
	if a.classify == nil {
		return err
	}
	switch classified := a.classify(err); {
	case classified == nil:
		return err
	case NotSent(err):
		return classified
	default:
		return c.doubtNested(classified) // Classify cannot tell whose failed dial it saw
	}
}

// isAnswer reports whether Classify takes err for a proper answer. a may be nil.
func (a *attemptEdge) isAnswer(err error) bool {
	if a == nil || a.classify == nil {
		return false
	}
	err = a.classify(err)
	return err != nil && VerdictOf(err).Outcome == Success
}
