package bracehttp

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/brace-go/brace"
)

var (
	problemDependencyFailed = problem{
		http.StatusBadGateway, "dependency-failed",
		"A service that this request depends on failed.",
	}
	problemDependencyUnavailable = problem{
		http.StatusServiceUnavailable, "dependency-unavailable",
		"A service that this request depends on is unavailable.",
	}
	problemDependencyTimeout = problem{
		http.StatusGatewayTimeout, "dependency-timeout",
		"A service that this request depends on did not answer in time.",
	}
)

// WriteError answers a request whose outbound call failed with err. The answer
// is application/problem+json, and reveals nothing of err's text:
//
//	504  time ran out, or the dependency answered 504
//	503  a policy refused the call, or the dependency answered 429 or 503
//	502  anything else
//
// It passes on a known pause as Retry-After. If the call was refused, has been
// retried already or is unsafe to repeat, it adds X-Should-Retry: false.
//
// Under [Idempotency] the answer is stored like any other. If the handler has
// had no effect, call dedup.Release too.
func WriteError(w http.ResponseWriter, err error) {
	v := brace.VerdictOf(err)
	if v.RetryAfter > 0 {
		w.Header().Set(headerRetryAfter, formatRetryAfter(v.RetryAfter))
	}
	if v.GaveUp || v.Refused() || v.Retry == brace.NotRetryable {
		w.Header().Set(headerShouldRetry, "false")
	}
	writeProblem(w, problemFor(err))
}

func problemFor(err error) problem {
	answer, network := new(StatusError), net.Error(nil)
	errors.As(err, &answer)
	switch status := answer.StatusCode; {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable:
		return problemDependencyUnavailable // even if there was no time to wait for it
	case status == http.StatusGatewayTimeout, errors.Is(err, context.DeadlineExceeded),
		errors.As(err, &network) && network.Timeout():
		return problemDependencyTimeout
	case brace.VerdictOf(err).Refused(), errors.Is(err, brace.ErrBreakerOpen), errors.Is(err, brace.ErrBulkheadFull),
		errors.Is(err, brace.ErrRateLimited):
		return problemDependencyUnavailable
	default:
		return problemDependencyFailed
	}
}
