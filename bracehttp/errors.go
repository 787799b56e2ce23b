package bracehttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/brace-go/brace"
)

// ErrBodyTruncated ends the body of a failed response that goes beyond
// [TransportConfig.MaxErrorBytes] or [TransportConfig.DrainTimeout]. That happens only if
// one of them is set, if the request may be hedged, or if a policy of your own ends its context.
var ErrBodyTruncated = errors.New("bracehttp: the failed response's body was cut short")

// StatusError is a response as an error. It is what policies and observers see
// of a failed attempt, and [errors.As] finds it in a [ResponseError].
type StatusError struct {
	StatusCode int

	attempt *attempt // nil unless a Transport made it for its policy
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
}

// failureKey finds a failed response's error in the context of its Request. The
// body cannot carry it, since clients wrap that.
type failureKey struct{ resp *http.Response }

// failureOf returns the error with which a Transport's policy ended on resp, if one did.
func failureOf(resp *http.Response) error {
	if resp.Request == nil {
		return nil
	}
	err, _ := resp.Request.Context().Value(failureKey{resp}).(error)
	return err
}

// ResponseError returns an error if resp is a failure or has a status of 400 or
// more, and otherwise nil. It does not touch the body.
//
// The error holds a [*StatusError] and, if the policy stopped retrying, a
// [*brace.Error] that says why. If the retry table ruled out the first retry,
// there is only its [brace.Verdict].
//
// Return the error from a function that runs under another policy, or hand it
// to [WriteError]: it tells them whether the request may be repeated, which an
// error of your own making would not.
func ResponseError(resp *http.Response) error {
	if err := failureOf(resp); err != nil || resp.StatusCode < http.StatusBadRequest {
		return err
	}
	method, keyed := http.MethodPost, false // assume the worst of an unknown request
	redirected := false
	if resp.Request != nil {
		first, _ := firstHop(resp.Request)
		method, keyed, redirected = first.Method, hasStandardKey(first.Header), first != resp.Request
	}
	v := judgeResponse(context.Background(), resp, safety{method: method, keyed: keyed}, defaultRetryStatuses)
	if redirected && !keyed && !idempotent(method) {
		v.Retry = brace.NotRetryable // a 429 speaks only for the last hop
	}
	return brace.Mark(&StatusError{StatusCode: resp.StatusCode}, v)
}
