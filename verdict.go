package brace

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// An Outcome is what an attempt says about the dependency's health.
type Outcome uint8

// The outcomes.
const (
	Failure Outcome = iota // the dependency is at fault
	Success                // it answered properly, if only to say no
	Neutral                // nothing was learned: the caller left, or the call was refused
)

func (o Outcome) String() string { return enumName(o, "failure", "success", "neutral") }

// Advice says whether an error should be retried.
type Advice uint8

// The advice that a [Verdict] can give.
const (
	Undecided    Advice = iota // RetryIf decides
	Retryable                  // worth another attempt; [IsTransient] reports true
	NotRetryable               // never repeated, whatever RetryIf says
)

func (a Advice) String() string { return enumName(a, "undecided", "retryable", "not retryable") }

// A Verdict tells the policies what an error means. The zero value, which an
// unmarked error has, is a failure that may have reached the dependency.
//
// A verdict that is both Neutral and NotSent is a refusal, which [Retry] does
// not repeat. Your own policies can refuse that way.
type Verdict struct {
	Outcome    Outcome
	Retry      Advice
	RetryAfter time.Duration // the least pause before another attempt
	NotSent    bool          // the request cannot have reached the dependency
	GaveUp     bool          // a layer further in, or a service downstream, is done retrying it
}

// Refused reports whether v is a refusal.
func (v Verdict) Refused() bool { return v.Outcome == Neutral && v.NotSent }

// settled reports a proper answer that does not ask for another attempt.
func (v Verdict) settled() bool { return v.Outcome == Success && v.Retry != Retryable }

// Mark attaches v to err, in place of any mark further in. The message stays
// the same, and so does what [errors.Is] finds. Marking nil returns nil.
func Mark(err error, v Verdict) error {
	if err == nil {
		return nil
	}
	return &markedError{err, v}
}

// Permanent marks err as the dependency's proper answer to a wrong request: a
// success for the breaker, and not retried. [backoff.Permanent] means the same.
func Permanent(err error) error { return Mark(err, permanent) }

var permanent = Verdict{Outcome: Success, Retry: NotRetryable}

// NoRetry marks err as a failure that is unsafe to repeat.
func NoRetry(err error) error { return Mark(err, Verdict{Retry: NotRetryable}) }

// RetryAfter marks err as a failure after which the dependency asked for a
// pause of d.
func RetryAfter(err error, d time.Duration) error {
	return Mark(err, Verdict{Retry: Retryable, RetryAfter: max(d, 0)})
}

type markedError struct {
	err     error
	verdict Verdict
}

func (m *markedError) Error() string { return m.err.Error() }
func (m *markedError) Unwrap() error { return m.err }
func (m *markedError) Timeout() bool { return isTimeout(m.err) }

// NotSent reports whether it is certain that no attempt of the call that
// returned err reached the dependency. False means that one may have.
func NotSent(err error) bool { return VerdictOf(err).NotSent }

// maybeSent withdraws err's NotSent. A refusal is still not to be retried.
func maybeSent(err error) error {
	v := VerdictOf(err)
	v.GaveUp, v.NotSent = v.GaveUp || v.Refused(), false
	return Mark(err, v)
}

// VerdictOf returns the outermost mark on err. A nil error is a Success.
func VerdictOf(err error) Verdict {
	if err == nil {
		return Verdict{Outcome: Success}
	}
	v, _ := findVerdict(err)
	return v
}

func findVerdict(err error) (_ Verdict, found bool) {
	switch e := err.(type) { //nolint:errorlint // the outermost of several types wins, which errors.As cannot say
	case *markedError:
		return e.verdict, true
	case *Error:
		return e.verdict, true
	case *backoff.PermanentError:
		return permanent, true
	case interface{ Unwrap() error }:
		return findVerdict(e.Unwrap())
	case interface{ Unwrap() []error }:
		return jointVerdict(e.Unwrap())
	default:
		return Verdict{}, false
	}
}

// jointVerdict takes the first mark's outcome, and the most careful view of the
// rest: one branch that was sent, or is unsafe to repeat, speaks for all.
func jointVerdict(errs []error) (joint Verdict, found bool) {
	noneSent := true
	for _, err := range errs {
		v, marked := findVerdict(err)
		noneSent = noneSent && v.NotSent
		if marked && !found {
			joint, found = v, true
		}
		joint.Retry = max(joint.Retry, v.Retry)
		joint.RetryAfter = max(joint.RetryAfter, v.RetryAfter)
		joint.GaveUp = joint.GaveUp || v.GaveUp
	}
	joint.NotSent = found && noneSent
	return joint, found
}

// wireSlack is how early a server that was sent our deadline in whole
// milliseconds may give up on it.
const wireSlack = time.Millisecond

// judge returns the outcome of an attempt that ran on ctx and took so long. A
// failure is not held against the dependency if the caller cancelled, or if the
// caller's deadline cut it off before it had had a fair time.
func judge(ctx context.Context, err error, took, fair time.Duration) Outcome {
	v := VerdictOf(err)
	if v.Outcome != Failure || v.GaveUp {
		return v.Outcome
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return Neutral
	}
	if deadline, ok := ctx.Deadline(); ok && took < fair && time.Until(deadline) <= wireSlack {
		return Neutral
	}
	return Failure
}
