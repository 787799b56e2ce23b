package brace

import (
	"context"
	"errors"

	"github.com/cenkalti/backoff/v4"
)

// history is what one call's failed tries add up to. A try that an inner layer
// refused is no attempt.
type history struct {
	tries   int
	err     error   // from the last try
	verdict Verdict // of err
	ended   error   // why the context ended during that try, if it did
	delays  backoff.BackOff

	attempts int
	cause    error   // from the last attempt
	outcome  Outcome // of the last attempt that the caller did not cut short
	judged   bool    // outcome is set
	sent     bool    // some attempt may have reached the dependency
}

func (h *history) add(ctx context.Context, err error) {
	h.tries++
	h.err, h.verdict, h.ended = err, VerdictOf(err), ended(ctx)
	if h.verdict.Refused() {
		return
	}
	h.attempts += attemptsOf(err)
	h.cause = err
	h.sent = h.sent || !h.verdict.NotSent
	if h.ended == nil || h.verdict.Outcome == Success {
		h.outcome, h.judged = h.verdict.Outcome, true
	}
}

// giveUp returns the error for a call that stops for the given reason.
func (h *history) giveUp(ctx context.Context, c call, stop error) error {
	v := h.verdict
	if v.GaveUp {
		c.scope.watch.noteGiveUp() // Classify may have said so, after next looked
	}
	if v.Refused() && h.cause == nil && errors.Is(stop, h.err) {
		return h.err // nothing ran, and the refusal says it all
	}
	if !v.settled() {
		c.reporter().emit(ctx, Event{Kind: EventRetryWithheld, Attempt: h.tries, Reason: label(stop), Err: h.err})
	}
	unsafe := c.scope.atMostOnce && h.sent && !v.settled()
	declined := errors.Is(stop, ErrNotRetryable)
	if h.tries == 1 && !unsafe && (declined || errors.Is(h.err, stop)) {
		return h.err // Retry did nothing, and has nothing to add
	}

	e := &Error{Dependency: c.reporter().name(), Reason: stop, Err: h.err, Attempts: h.attempts, RetryAfter: v.RetryAfter}
	if v.Refused() && h.cause != nil {
		e.Err = h.cause
		if refusal := ours(stop); refusal != nil && refusal.Err == nil {
			e.Reason = refusal.Reason
		}
	}
	v.NotSent = !h.sent
	if h.judged {
		v.Outcome, v.GaveUp = h.outcome, !v.settled()
	}
	if unsafe {
		v.Retry = NotRetryable
	}
	if v.GaveUp {
		c.scope.watch.noteGiveUp()
	}
	e.verdict = v
	return e
}
