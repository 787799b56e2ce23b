package brace

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"time"

	"github.com/brace-go/brace/internal/neterr"
	"github.com/brace-go/brace/internal/recognize"
)

// A result is how an attempt ended. It is judged once, where fn returns, and is all
// that the layers learn of the attempt on their way out. It lives in the call's record,
// since a copy at each layer would cost more than the layers do.
type result struct {
	err error
	Verdict
	waited time.Duration // in queues further in

	cancelled bool // The caller had cancelled.
	cutShort  bool // The caller's deadline had passed.
	timedOut  bool // A time limit of the attempt's own had passed.
	unknown   bool // It may have taken effect, and is not known to be safe to repeat.

	isolated    bool // It speaks for one endpoint, and not for the whole dependency.
	freeRetry   bool // A retry would add no load, so it costs no budget.
	wastedRetry bool // A retry would only take another call's place.
	contended   bool // It only lost its turn to others, so it deserves more attempts.

	lasting bool // It succeeded, and what it returned is still to be read.
	raced   bool // Its copies have each been reported.
	saved   bool // It succeeded through a retry, a hedge or the standby.
}

var (
	succeeded = result{Verdict: Verdict{Outcome: Success}}
	// abandoned stands for an attempt whose fn panicked.
	abandoned = result{err: context.Canceled, Verdict: Verdict{Outcome: Neutral}}
)

// outcome is what the attempt says about the dependency.
func (r *result) outcome() Outcome {
	if r.Throttled || (r.Outcome == Failure && r.cancelled && !r.GaveUp) {
		return Neutral
	}
	return r.Outcome
}

// fairOutcome is outcome for an attempt that took so long. A failure that the caller's
// deadline caused counts only if the attempt had had a fair time.
func (r *result) fairOutcome(took, fair time.Duration) Outcome {
	if r.Outcome == Failure && r.cutShort && !r.GaveUp && took-r.waited < fair {
		return Neutral
	}
	return r.outcome()
}

// movesOn reports whether the attempt was throttled, and another endpoint has room.
func (r *result) movesOn() bool { return r.Throttled && r.isolated && r.contended }

// ends gives the attempt a copy of r as its result.
func (c *call) ends(r *result) *result {
	c.result = *r
	return &c.result
}

// judge takes in what fn returned. ctx is the context that it was given.
func (c *call) judge(ctx context.Context, err error) *result {
	if c.frame.resumed() {
		c.carried = true
		if c.frame.takeBack(c, err) {
			return &c.result // fn was the rest of a chain, which has judged it.
		}
		if err != nil && c.result.unknown {
			return c.judgeError(ctx, err).keepUnknown()
		}
	}
	if err == nil {
		return c.ends(&succeeded)
	}
	return c.judgeError(ctx, err)
}

func (c *call) judgeError(ctx context.Context, err error) *result {
	err = disown(ctx, err)
	unknown := false
	if c.classify != nil {
		unknown = c.assess(ctx, err).unknown
		if classified := c.classify(err); classified != nil && NotSent(err) {
			err = classified
		} else if classified != nil {
			err = disown(ctx, classified) // Classify may have marked a nested call's error as not sent.
		}
	}
	r := c.assess(ctx, err)
	if unknown {
		r.keepUnknown()
	}
	if r.GaveUp {
		c.caller.watch.noteGiveUp()
	}
	return r
}

// assess reads a result from an error, and from the context of its attempt.
func (c *call) assess(ctx context.Context, err error) *result {
	c.result = resultOf(ctx, err)
	r := &c.result
	safe := c.read || c.idempotent || c.key.own()
	r.unknown = !safe && r.outcomeUnknown()
	return r
}

// wireSlack is how early a server that was sent our deadline in whole
// milliseconds may give up on it.
const wireSlack = time.Millisecond

func resultOf(ctx context.Context, err error) result {
	if err == nil {
		return succeeded
	}
	r := result{err: err, Verdict: VerdictOf(err)}
	if r.Outcome == Failure {
		r.cancelled, r.cutShort = errors.Is(ctx.Err(), context.Canceled), timeLeft(ctx) <= wireSlack
		r.timedOut = !r.cutShort && neterr.Timeout(err)
	}
	// That is no sign of the outage that a retry budget guards against.
	r.freeRetry = r.Conflict || (r.Outcome == Success && recognize.Error(err) == recognize.Conflict)
	r.contended = r.Conflict
	return r
}

// outcomeUnknown reports whether the attempt ended with no word from the dependency,
// after its request may have gone.
func (r *result) outcomeUnknown() bool {
	return r.Outcome == Failure && !r.NotSent && replyLost(r.err, r.cutShort || r.cancelled)
}

// replyLost is outcomeUnknown for one error. A failed connection or a mark in one branch of
// a joined error says nothing of the others.
func replyLost(err error, interrupted bool) bool {
	for e := err; e != nil; e = errors.Unwrap(e) {
		switch e := e.(type) { //nolint:errorlint // This loop is the unwrapping.
		case *markedError:
			if asksForRetry(err) {
				return false
			}
		case *Error: // Its reason is no second error.
		case interface{ Unwrap() []error }:
			if slices.ContainsFunc(e.Unwrap(), func(branch error) bool { return replyLost(branch, false) }) {
				return true
			}
		}
	}
	if asksForRetry(err) || neterr.DialFailed(err) {
		return false
	}
	// When a context with a cause ends, net/http returns only that cause.
	if request, ok := as[*url.Error](err); ok && request.Op != "parse" && !neterr.Futile(err) {
		return true
	}
	return interrupted || errors.Is(err, context.Canceled) || neterr.Transient(err) || recognize.Error(err) == recognize.Lost
}

// asksForRetry reports whether err has a mark that overrules an unknown outcome.
func asksForRetry(err error) bool {
	mark, ok := as[*markedError](err)
	return ok && mark.verdict.Retry == Retryable
}

// keepUnknown is for an error that has replaced one whose outcome was unknown.
func (r *result) keepUnknown() *result {
	r.unknown = !r.settled() && !r.NotSent && !asksForRetry(r.err)
	return r
}

// disown withdraws what the marks on an error from fn say of other calls.
func disown(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	v := VerdictOf(err)
	if v == (Verdict{}) {
		return err
	}
	// An errgroup cancels its calls with one's error, and net/http returns that.
	if cause := context.Cause(ctx); cause != nil && errors.Is(err, cause) && !errors.Is(ctx.Err(), cause) {
		if v == VerdictOf(cause) {
			v = Verdict{Retry: v.Retry}
		}
		v.NotSent = false
		return Mark(err, v)
	}
	if !v.NotSent && !v.Throttled && !v.Conflict {
		return err
	}
	if !fromNestedCall(err) {
		return err
	}
	// That a nested call was not sent says nothing of what fn did before it, and the
	// quota or the lost race was that call's own.
	v = v.maybeSent()
	v.Throttled, v.Conflict = false, false
	return Mark(err, v)
}

// fromNestedCall reports whether err has been through a policy, or has a mark from the
// transport of an HTTP client, which returns no [Error] unless its policy acted.
func fromNestedCall(err error) bool {
	if _, ok := as[*Error](err); ok {
		return true
	}
	request, ok := as[*url.Error](err)
	return ok && NotSent(request)
}

// ranOut is for a layer that may have set a time limit under parent. If the deadline that
// had passed is not parent's, it was that limit.
func (r *result) ranOut(parent context.Context) {
	if r.cutShort && timeLeft(parent) > wireSlack {
		r.cutShort, r.timedOut = false, true
	}
}

// mark makes v the verdict, and the error's mark.
func (r *result) mark(v Verdict) { r.err, r.Verdict = Mark(r.err, v), v }

// forbidRepeat rules out a retry of an attempt that may have been sent.
func (r *result) forbidRepeat() {
	if v := r.Verdict; !v.NotSent && !v.settled() && v.Retry != NotRetryable {
		v.Retry = NotRetryable
		r.mark(v)
	}
}

// passOnAs makes err the error, if it is or wraps r's own, and reports whether it did.
func (r *result) passOnAs(err error) bool {
	if !errors.Is(err, r.err) {
		return false
	}
	if v := VerdictOf(err); v != VerdictOf(r.err) {
		r.Verdict, r.unknown = v, r.unknown && v.Retry != Retryable
	}
	r.err = err
	return true
}

// refuse completes and reports e as a refusal: fn did not run.
func (c *call) refuse(ctx context.Context, e *Error) *result {
	e.Dependency = c.reporter.name()
	e = e.judge(Verdict{Outcome: Neutral, NotSent: true, Retry: e.verdict.Retry, RetryAfter: e.RetryAfter})
	// A hedge is reported as withheld, and a patient call only goes back to wait.
	if c.reporter != nil && !c.hedge && (e.revokedBy == nil || !c.caller.patient) {
		c.reporter.emit(ctx, Event{Kind: EventRefusal, Reason: label(e.Reason), Priority: c.caller.priority, Err: e})
	}
	return c.ends(&result{err: e, Verdict: e.verdict})
}

// explain puts a reason in front of err, and keeps what err says of the call.
func explain(to *reporter, reason, err error) error {
	v := VerdictOf(err)
	e := &Error{Dependency: to.name(), Reason: reason, Err: err, Attempts: attemptsOf(err), RetryAfter: v.RetryAfter}
	return e.judge(v)
}
