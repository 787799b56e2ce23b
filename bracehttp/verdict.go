package bracehttp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/neterr"
)

// cannotRun marks a refusal of our own, which no further attempt would get past.
var cannotRun = brace.Verdict{Outcome: brace.Neutral, Retry: brace.NotRetryable, NotSent: true}

// safety is what makes a request safe to repeat.
type safety struct {
	method          string
	keyed, declared bool
}

func (s safety) repeatable() bool { return s.keyed || s.declared || idempotent(s.method) }

// judgeResponse is the retry table's half for attempts that were answered.
func judgeResponse(ctx context.Context, resp *http.Response, s safety, retried []int) brace.Verdict {
	status, h := resp.StatusCode, resp.Header
	if status < http.StatusBadRequest {
		return brace.Verdict{Outcome: brace.Success}
	}
	inner := brace.VerdictOf(failureOf(resp)) // the Base may be a Transport too
	gaveUp := shouldRetryIs(h, "false") || inner.GaveUp
	final := gaveUp || headerIs(h, headerReplayed, "true") || (inner.Outcome != brace.Success && inner.Retry == brace.NotRetryable)
	invited := shouldRetryIs(h, "true") && !final

	wait, throttled := throttling(status, h)
	v := brace.Verdict{RetryAfter: wait, GaveUp: gaveUp}
	switch {
	case throttled:
		v.Outcome, v.Throttled = brace.Neutral, true
		v.Retry = retryIf(status == http.StatusTooManyRequests || invited || s.repeatable())
	case status == http.StatusConflict && s.keyed && (!final || h.Get(headerRetryAfter) != ""):
		v.Outcome, v.Retry = brace.Neutral, brace.Retryable // the first send may still be running
	case slices.Contains(retried, status), status >= http.StatusInternalServerError && outOfTime(ctx):
		v.Retry = retryIf(invited || s.repeatable())
	case status >= http.StatusInternalServerError:
		v.Retry = retryIf(invited || (s.declared && status == http.StatusInternalServerError))
	case invited:
		v.Outcome, v.Retry = brace.Neutral, brace.Retryable
	default:
		return brace.Verdict{Outcome: brace.Success, Retry: brace.NotRetryable}
	}
	if final {
		v.Retry = brace.NotRetryable
	}
	return v
}

func shouldRetryIs(h http.Header, value string) bool {
	return headerIs(h, headerShouldRetry, value) || headerIs(h, "Stripe-Should-Retry", value)
}

// outOfTime reports whether an error answer is the attempt's timeout by another
// name. The server was told the time left in whole milliseconds, so its clock
// can run out just before ours.
func outOfTime(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= time.Millisecond
}

// judgeError is the other half. It starts from any mark that the Base made.
func (a *attempt) judgeError(err error) brace.Verdict {
	if isCauseOf(a.ctx, err) {
		err = a.ctx.Err()
	}
	v, conns := brace.VerdictOf(err), a.conns.snapshot()
	// A Base may not call the trace at all, so silence alone proves nothing.
	noConnection := conns.used == 0 && (conns.asked || v.NotSent || neterr.DialFailed(err))
	v.NotSent = (noConnection || a.unprocessed) && !a.sentBefore
	switch {
	case a.body.broken(), a.malformed(err, conns):
		v.Outcome, v.Retry = brace.Neutral, brace.NotRetryable // the caller's fault
	case v.Retry == brace.NotRetryable:
	case !neterr.Futile(err):
		v.Retry = retryIf(v.NotSent || a.safety().repeatable())
	case neterr.Curable(err) && v.NotSent:
		v.Retry = brace.Undecided // The policy retries it if the call is patient.
	default:
		v.Retry = brace.NotRetryable
	}
	if errors.Is(err, errMayHaveRun) {
		v.Outcome = brace.Neutral // most likely it was a graceful GOAWAY
	}
	return v
}

// isCauseOf reports whether err holds the cause with which someone ended ctx,
// as net/http's errors do. In an errgroup that is the error of another call, and
// says nothing about this one.
func isCauseOf(ctx context.Context, err error) bool {
	ended := ctx.Err()
	if ended == nil {
		return false
	}
	cause := context.Cause(ctx)
	// A cause that cannot be compared matches nothing, not even itself.
	return cause != ended && (errors.Is(err, cause) || !errors.Is(cause, cause)) //nolint:errorlint // identity is meant
}

// malformed reports whether the request cannot be sent as it is, or as the client is set up.
// A failure before any connection was looked for shows that only with net/http's own Transport,
// since another Base may not call the trace.
func (a *attempt) malformed(err error, conns connHistory) bool {
	ownURL := a.out.URL == a.req.URL // Otherwise another endpoint may do.
	unsuited := neterr.Unsuited(err) || errors.Is(err, http.ErrSchemeMismatch)
	if neterr.Misuse(err) || (ownURL && unsuited) {
		return true
	}
	_, standard := a.cfg.Base.(*http.Transport)
	return standard && !conns.asked && conns.used == 0 && a.ctx.Err() == nil
}

// uploadWasTooSlow reports whether a failed attempt was held up by its own body,
// as it is in a proxy whose caller uploads slowly.
func (a *attempt) uploadWasTooSlow() bool {
	if a.body.once == nil {
		return false
	}
	waited, finished := a.body.once.sourceWait()
	timedOut := outOfTime(a.ctx) || a.resp != nil && a.resp.StatusCode == http.StatusRequestTimeout
	cutOff := !finished && (a.resp == nil || a.resp.StatusCode == http.StatusGatewayTimeout)
	return (timedOut || cutOff) && callerIsToBlame(waited, time.Since(a.start), timedOut)
}

// callerIsToBlame reports whether a transfer failed because of its caller, who
// kept it waiting for most of its time. A connection that broke, and did not
// time out, counts only after a wait at which a server might lose patience.
func callerIsToBlame(keptWaiting, total time.Duration, timedOut bool) bool {
	return keptWaiting > total/2 && (timedOut || keptWaiting >= time.Second)
}

func retryIf(ok bool) brace.Advice {
	if ok {
		return brace.Retryable
	}
	return brace.NotRetryable
}

// explainPlainHTTP adds the hint that http.Client gives only for a bare error.
func explainPlainHTTP(err error) error {
	var record tls.RecordHeaderError
	if errors.As(err, &record) && string(record.RecordHeader[:]) == "HTTP/" {
		return fmt.Errorf("%w: %w", http.ErrSchemeMismatch, err)
	}
	return err
}
