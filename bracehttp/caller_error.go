package bracehttp

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/neterr"
)

// Callers compare net/http's errors with == and assert their types, so an error that no
// policy acted on goes back as the Base gave it. But a policy around the client reads an
// error's mark, which therefore stays where a write could otherwise be repeated.

// A failedSend is an attempt that got no response.
type failedSend struct {
	plain  error // from the Base
	marked error // what the policy was given
}

// errorForCaller returns what RoundTrip makes of an error that comes with no response.
// marked is the policy's err as markForCaller has it.
func (x *exchange) errorForCaller(err, marked error) error {
	plain := x.untouched(err)
	if plain == nil || x.speaksForAnother(plain) {
		return asNetError(marked)
	}
	if v := brace.VerdictOf(marked); x.needsMark(plain, v) {
		return asNetError(brace.Mark(plain, v))
	}
	if record := (tls.RecordHeaderError{}); errors.Is(plain, http.ErrSchemeMismatch) && errors.As(plain, &record) {
		return record // http.Client explains this one itself.
	}
	return plain
}

// untouched returns the error that the Base alone would have given, or nil if a policy
// did more than notice that the caller had left.
func (x *exchange) untouched(err error) error {
	last := x.lastFailed.Load()
	if last != nil && err == last.marked { //nolint:errorlint // Identity is meant.
		return last.plain
	}
	stopped, ok := err.(*brace.Error)            //nolint:errorlint // Only the outermost error is meant.
	if !ok || stopped.Reason != x.caller.Err() { //nolint:errorlint // Identity is meant.
		return nil
	}
	switch cause := context.Cause(x.caller); {
	case stopped.Attempts == 0:
		return cause
	case stopped.Attempts == 1 && last != nil && errors.Is(last.plain, cause):
		return last.plain
	default:
		return nil
	}
}

// needsMark reports whether a policy around the client would go wrong on plain without v.
func (x *exchange) needsMark(plain error, v brace.Verdict) bool {
	if first, _ := firstHop(x.req); readOnly(first.Method) && !brace.IsAtMostOnce(x.caller) {
		return false
	}
	if errors.Is(plain, context.Canceled) && !x.inKeyedCall() {
		return false
	}
	attempted := x.lastFailed.Load() != nil
	return (v.NotSent && attempted) || v.Retry == brace.NotRetryable
}

// speaksForAnother reports whether err has a verdict that is not about this request, as
// the error with which an errgroup cancels does.
func (x *exchange) speaksForAnother(err error) bool {
	return brace.NotSent(err) || (isCauseOf(x.caller, err) && brace.VerdictOf(err) != brace.Verdict{})
}

// inKeyedCall reports whether the request is part of a call that has an idempotency key,
// and so is repeated even after an unknown outcome.
func (x *exchange) inKeyedCall() bool {
	_, keyed := brace.IdempotencyKey(x.caller)
	return keyed
}

// markForCaller turns what err says of this RoundTrip into what holds for the
// whole client.Do, which an outer Retry may be about to repeat.
func (x *exchange) markForCaller(err error) error {
	was := brace.VerdictOf(err)
	v, redirected := was, x.req.Response != nil
	if redirected {
		v.NotSent, v.GaveUp = false, v.GaveUp || v.Refused() // an earlier hop was answered
	}
	// Our own retries were safe under our key, but the caller's would get another.
	if x.unsafe && !x.declaredSafe.Load() && !v.NotSent && (redirected || x.addedKey.Load()) {
		v.Retry = brace.NotRetryable
	}
	if v == was {
		return err
	}
	return brace.Mark(err, v)
}

// asNetError returns err as a [net.Error] if it wraps one.
func asNetError(err error) error {
	var inner net.Error
	if !errors.As(err, &inner) {
		return err
	}
	return &netError{err, inner}
}

type netError struct {
	error
	inner net.Error
}

func (e *netError) Unwrap() error   { return e.error }
func (e *netError) Timeout() bool   { return neterr.Timeout(e.error) }
func (e *netError) Temporary() bool { return e.inner.Temporary() } //nolint:staticcheck // It is part of net.Error.
