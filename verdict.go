package brace

import (
	"cmp"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/brace-go/brace/internal/neterr"
	"github.com/brace-go/brace/internal/recognize"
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

// A Verdict tells the policies what an error means. The zero value, which most
// unmarked errors have, is a failure that may have reached the dependency.
//
// A verdict that is both Neutral and NotSent is a refusal, which [Retry] does
// not repeat. Your own policies can refuse that way.
type Verdict struct {
	Outcome    Outcome
	Retry      Advice
	RetryAfter time.Duration // the least pause before another attempt
	NotSent    bool          // the request cannot have reached the dependency
	GaveUp     bool          // a layer further in, or a service downstream, is done retrying it

	// Throttled says that the dependency is well, did nothing, and asks for fewer
	// calls. It is never held against the dependency. See [Throttled].
	Throttled bool
	// Conflict says that all of fn was rolled back after losing a race, as a
	// transaction can be. Its retry costs no budget, and the call gets 10 attempts
	// unless [RetryConfig.MaxAttempts] is set.
	Conflict bool
}

// Refused reports whether v is a refusal.
func (v Verdict) Refused() bool { return v.Outcome == Neutral && v.NotSent && !v.Throttled }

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

// Throttled marks err as the answer of a dependency that is well, did nothing, and
// asks for fewer calls. retryAfter is the pause that it asked for, or 0.
func Throttled(err error, retryAfter time.Duration) error {
	v := throttled
	v.RetryAfter = max(retryAfter, 0)
	return Mark(err, v)
}

var throttled = Verdict{Outcome: Neutral, Retry: Retryable, Throttled: true}

type markedError struct {
	err     error
	verdict Verdict
}

func (m *markedError) Error() string { return m.err.Error() }
func (m *markedError) Unwrap() error { return m.err }
func (m *markedError) Timeout() bool { return neterr.Timeout(m.err) }

// NotSent reports whether it is certain that no attempt of the call that
// returned err reached the dependency. False means that one may have.
func NotSent(err error) bool { return VerdictOf(err).NotSent }

// maybeSent withdraws v's NotSent. A refusal is still not to be retried.
func (v Verdict) maybeSent() Verdict {
	v.GaveUp, v.NotSent = v.GaveUp || v.Refused(), false
	return v
}

// IsTransient reports whether err is a timeout, a failed connection or HTTP/2
// stream, or marked [Retryable]. A fault that will recur, such as an unknown
// host or a bad certificate, is not transient. As [RetryConfig.RetryIf] it
// retries what is transient and nothing else.
func IsTransient(err error) bool {
	v := VerdictOf(err)
	if v.Retry != Undecided {
		return v.Retry == Retryable
	}
	return !v.Refused() && neterr.Transient(err)
}

// VerdictOf returns the outermost mark on err. A nil error is a Success. With no
// mark, it returns what brace knows of the errors of common clients for databases,
// caches, gRPC and cloud APIs: that sql.ErrNoRows is an answer, for example.
func VerdictOf(err error) Verdict {
	if err == nil {
		return Verdict{Outcome: Success}
	}
	v, marked := findVerdict(err)
	if marked {
		return v
	}
	meaning := recognize.Read(err)
	v.RetryAfter = max(v.RetryAfter, meaning.Pause)
	switch meaning.Kind {
	case recognize.Answer:
		v.Outcome = Success
	case recognize.Conflict:
		v.Outcome, v.Retry = Success, Retryable
	case recognize.Transient, recognize.Lost:
		v.Retry = Retryable
	case recognize.Throttled:
		v.Outcome, v.Retry, v.Throttled = Neutral, Retryable, true
	case recognize.Misuse:
		v.Outcome, v.Retry = Neutral, NotRetryable
	}
	return v
}

func findVerdict(err error) (_ Verdict, found bool) {
	switch e := err.(type) { //nolint:errorlint // the outermost of several types wins, which errors.As cannot say
	case *markedError:
		return e.verdict, true
	case *Error:
		if e.judged {
			return e.verdict, true
		}
		v, found := findVerdict(cmp.Or(e.Err, e.Reason))
		v.RetryAfter = max(v.RetryAfter, e.RetryAfter)
		return v, found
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
	noneSent, allConflicts, anyFailed := true, true, false
	for _, err := range errs {
		v, marked := findVerdict(err)
		noneSent = noneSent && v.NotSent
		if marked && !found {
			joint, found = v, true
		}
		joint.Retry = max(joint.Retry, v.Retry)
		joint.RetryAfter = max(joint.RetryAfter, v.RetryAfter)
		joint.GaveUp = joint.GaveUp || v.GaveUp
		allConflicts = allConflicts && v.Conflict
		anyFailed = anyFailed || (v.Outcome == Failure && !v.Throttled)
	}
	if joint.Throttled && anyFailed {
		joint.Throttled, joint.Outcome = false, Failure
	}
	joint.Conflict = found && allConflicts
	joint.NotSent = found && noneSent
	return joint, found
}
