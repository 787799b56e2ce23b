package bracehttp

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/brace-go/brace"
)

// cannotRun marks a refusal of our own, which no further attempt would get past.
var cannotRun = brace.Verdict{Outcome: brace.Neutral, Retry: brace.NotRetryable, NotSent: true}

// judgeResponse is the retry table's half for attempts that were answered.
func judgeResponse(ctx context.Context, resp *http.Response, method string, keyed bool, retried []int) brace.Verdict {
	status, h := resp.StatusCode, resp.Header
	if status < http.StatusBadRequest {
		return brace.Verdict{Outcome: brace.Success}
	}
	v := brace.Verdict{RetryAfter: retryAfter(h, time.Now())}
	switch {
	case status == http.StatusTooManyRequests:
		v.Retry = brace.Retryable
	case status == http.StatusConflict && keyed && h.Get(headerRetryAfter) != "":
		v.Outcome, v.Retry = brace.Neutral, brace.Retryable
	case slices.Contains(retried, status), status >= http.StatusInternalServerError && outOfTime(ctx):
		v.Retry = retryIf(keyed || idempotent(method))
	case status >= http.StatusInternalServerError:
		v.Retry = brace.NotRetryable
	default:
		return brace.Verdict{Outcome: brace.Success, Retry: brace.NotRetryable}
	}
	v.GaveUp = headerIs(h, headerShouldRetry, "false") || headerIs(h, "Stripe-Should-Retry", "false") ||
		brace.VerdictOf(failureOf(resp)).GaveUp // the Base is a Transport too
	if v.GaveUp || headerIs(h, headerReplayed, "true") {
		v.Retry = brace.NotRetryable
	}
	return v
}

// outOfTime reports whether an error answer is the attempt's timeout by another
// name. The server was told the time left in whole milliseconds, so its clock
// can run out just before ours.
func outOfTime(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= time.Millisecond
}

// judgeError is the other half. It starts from any mark that the Base made.
func (a *attempt) judgeError(err error, keyed bool) brace.Verdict {
	v := brace.VerdictOf(err)
	// A Base may not call the trace at all, so silence alone proves nothing.
	v.NotSent = !a.gotConn.Load() && (a.dialing.Load() || v.NotSent || dialFailed(err))
	switch {
	case a.body.broken(), a.malformed():
		v.Outcome, v.Retry = brace.Neutral, brace.NotRetryable // the caller's fault
	case v.Retry != brace.NotRetryable:
		v.Retry = retryIf(!futile(err) && (v.NotSent || keyed || idempotent(a.out.Method)))
	}
	return v
}

// malformed reports whether net/http turned the request down before it looked
// for a connection: a line break in a header, say, or an unknown scheme.
func (a *attempt) malformed() bool {
	_, standard := a.cfg.Base.(*http.Transport)
	return standard && !a.dialing.Load() && !a.gotConn.Load() && a.ctx.Err() == nil
}

func retryIf(ok bool) brace.Advice {
	if ok {
		return brace.Retryable
	}
	return brace.NotRetryable
}

func dialFailed(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" || errors.As(err, new(*net.DNSError))
}

// futile reports whether another attempt would meet the same unknown host, bad
// certificate, or server that does not speak TLS.
func futile(err error) bool {
	var dns *net.DNSError
	var op *net.OpError
	return errors.As(err, &dns) && dns.IsNotFound ||
		errors.As(err, &op) && op.Op == "remote error" || // a TLS alert, such as for our own certificate
		errors.As(err, new(*tls.CertificateVerificationError)) ||
		errors.As(err, new(x509.UnknownAuthorityError)) || // bare from a custom verifier
		errors.As(err, new(tls.RecordHeaderError))
}

// explainPlainHTTP adds the hint that http.Client gives only for a bare error.
func explainPlainHTTP(err error) error {
	var record tls.RecordHeaderError
	if errors.As(err, &record) && string(record.RecordHeader[:]) == "HTTP/" {
		return fmt.Errorf("%w: %w", http.ErrSchemeMismatch, err)
	}
	return err
}
