package brace

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/brace-go/brace/internal/neterr"
	"github.com/brace-go/brace/internal/validate"
)

const check validate.Package = "brace"

// The reasons for which a policy ends a call. Match them with [errors.Is].
var (
	// ErrTimeout: an attempt ran out of time. It also matches [context.DeadlineExceeded].
	ErrTimeout error = &reason{"timeout", "attempt timed out", context.DeadlineExceeded}
	// ErrNoTimeLeft: the call's deadline passed, or leaves too little time to go on.
	// It also matches [context.DeadlineExceeded].
	ErrNoTimeLeft error = &reason{"no_time_left", "no time left", context.DeadlineExceeded}

	// ErrRetriesExhausted: every allowed attempt failed.
	ErrRetriesExhausted error = &reason{"retries_exhausted", "retries exhausted", nil}
	// ErrBudgetExhausted: the [Budget] had no retry to spare.
	ErrBudgetExhausted error = &reason{"budget_exhausted", "retry budget exhausted", nil}
	// ErrPauseTooLong: the dependency asked for a pause above [RetryConfig.MaxRetryAfter].
	ErrPauseTooLong error = &reason{"pause_too_long", "requested pause too long", nil}
	// ErrNotRetryable: the last error rules out another attempt.
	ErrNotRetryable error = &reason{"not_retryable", "not retryable", nil}
	// ErrOutcomeUnknown: an attempt timed out or lost its connection, so it may have taken
	// effect, and the call is not known to be safe to repeat. It also matches [ErrNotRetryable].
	ErrOutcomeUnknown error = &reason{
		"outcome_unknown",
		"outcome unknown, so not repeated (if that is safe, mark the call Idempotent, or send an idempotency key that the dependency honours)",
		ErrNotRetryable,
	}

	// ErrBreakerOpen: the [Breaker] refused the call.
	ErrBreakerOpen error = &reason{"breaker_open", "circuit breaker open", nil}
	// ErrBulkheadFull: a limit on concurrent calls refused the call.
	ErrBulkheadFull error = &reason{"bulkhead_full", "bulkhead full", nil}
	// ErrOverloaded: that limit was the [AdaptiveLimit]. It also matches [ErrBulkheadFull].
	ErrOverloaded error = &reason{"overloaded", "dependency overloaded", ErrBulkheadFull}
	// ErrRateLimited: the [RateLimit] refused the call.
	ErrRateLimited error = &reason{"rate_limited", "rate limit reached", nil}
	// ErrKeyRequired: the call needs a key from [WithIdempotencyKey], and has none.
	ErrKeyRequired error = &reason{"key_required", "idempotency key required", nil}

	errAlreadyRetried error = &reason{"already_retried", "already retried by another layer", ErrNotRetryable}
)

type reason struct {
	label   string // for Event.Reason
	text    string
	matches error
}

func (r *reason) Error() string { return r.text }
func (r *reason) Unwrap() error { return r.matches }

// label names why err came about, from a fixed set fit for a metric.
func label(err error) string {
	if err == nil {
		return ""
	}
	if r, ok := err.(*reason); ok { //nolint:errorlint // This spares a refusal the search below.
		return r.label
	}
	switch r, ok := as[*reason](err); {
	case ok:
		return r.label
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		return "deadline_exceeded"
	default:
		return "error"
	}
}

// Error is what a call returns when a policy ended it. [errors.Is] finds both
// Reason and Err. An error that no policy acted on comes back as fn returned it.
//
// In one that you make yourself, the policies read RetryAfter and any mark on Err.
type Error struct {
	Dependency string        // the dependency's name, if it has one
	Reason     error         // why the call ended: an Err value above, or the error of the context, a fallback or a client
	Err        error         // the last error from fn, or the detail of a refusal; may be nil
	Attempts   int           // how many times fn ran
	RetryAfter time.Duration // how long to stay away; 0 if not known

	verdict   Verdict
	judged    bool  // A policy made it, and verdict holds.
	revokedBy layer // set if the call was waiting when that gate took its permit back
}

func (e *Error) judge(v Verdict) *Error {
	e.verdict, e.judged = v, true
	return e
}

func (e *Error) Error() string {
	if e.Dependency == "" {
		return e.describe()
	}
	return e.Dependency + ": " + e.describe()
}

func (e *Error) describe() string {
	var b strings.Builder
	if e.Reason != nil {
		b.WriteString(e.Reason.Error())
	}
	if e.Attempts > 1 {
		b.WriteString(" after " + strconv.Itoa(e.Attempts) + " attempts")
	}
	if inner := ours(e.Err); inner != nil && inner.Dependency == e.Dependency {
		b.WriteString(": " + inner.describe())
	} else if e.Err != nil {
		b.WriteString(": " + e.Err.Error())
	}
	return b.String()
}

// Unwrap returns Reason and Err, where set.
func (e *Error) Unwrap() []error {
	errs := make([]error, 0, 2)
	for _, err := range [...]error{e.Reason, e.Err} {
		if err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

// Timeout reports whether time ran out. [net/url.Error] asks for it.
func (e *Error) Timeout() bool { return neterr.Timeout(e.Reason) || neterr.Timeout(e.Err) }

// ours returns err if a policy made it, and nil if fn did or wrapped it.
func ours(err error) *Error {
	e, _ := err.(*Error) //nolint:errorlint // only the outermost error is meant
	return e
}

// attemptsOf returns how many times fn ran to produce err.
func attemptsOf(err error) int {
	if e := ours(err); e != nil {
		return e.Attempts
	}
	return 1
}

func enumName[E ~uint8](e E, names ...string) string {
	if int(e) < len(names) {
		return names[e]
	}
	return fmt.Sprintf("invalid(%d)", uint8(e))
}

func as[E error](err error) (target E, ok bool) {
	ok = errors.As(err, &target)
	return target, ok
}
