package bracegrpc

import (
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/brace-go/brace"
)

// A statusError is err to package errors, and status to package status.
type statusError struct {
	err    error
	status *status.Status
}

func (e *statusError) Error() string              { return e.err.Error() }
func (e *statusError) Unwrap() error              { return e.err }
func (e *statusError) GRPCStatus() *status.Status { return e.status }

type hasStatus interface{ GRPCStatus() *status.Status }

func withStatus(err error) error {
	if err == nil {
		return nil
	}
	return &statusError{err, statusOf(err)}
}

// errorForCaller returns what the caller gets for the policy's error.
func (c *call) errorForCaller(ctx context.Context, err error) error {
	if c.failed.own != nil && err == c.failed.marked { //nolint:errorlint // Identity is meant.
		return c.failed.own
	}
	if e, ok := err.(*brace.Error); ok && e.Attempts == 0 && e.Reason == ctx.Err() { //nolint:errorlint // Likewise.
		return callerLeftError(err)
	}
	return withStatus(endedCall(c.markForCaller(err)))
}

// endedCall makes an error that says NotSent a [brace.Error]. A policy around the caller would
// otherwise take the mark for its own function's, which may have sent something first.
func endedCall(err error) error {
	if brace.NotSent(err) && !errors.As(err, new(*brace.Error)) {
		return &brace.Error{Reason: err}
	}
	return err
}

// callerLeftError gives err, which only says that the context has ended, gRPC's own words for that.
func callerLeftError(err error) error {
	reason := context.Canceled
	if !errors.Is(err, reason) {
		reason = context.DeadlineExceeded
	}
	return &wordedError{statusError{err, status.FromContextError(reason)}}
}

// A wordedError reads as its status does.
type wordedError struct{ statusError }

func (e *wordedError) Error() string { return e.status.Err().Error() }

// statusOf returns the status inside err, or one for the reason why there is none.
func statusOf(err error) *status.Status {
	code := codeOf(err)
	var carrier hasStatus
	if errors.As(err, &carrier) {
		// A caller who cancelled between attempts hears that, and not the last failure.
		if s := carrier.GRPCStatus(); s != nil && (code != codes.Canceled || s.Code() == code) {
			return s
		}
	}
	s := status.New(code, strings.ToValidUTF8(err.Error(), "\uFFFD"))
	if pause := brace.VerdictOf(err).RetryAfter; pause > 0 {
		s = withDetail(s, retryInfo(pause))
	}
	return s
}

func codeOf(err error) codes.Code {
	switch {
	case errors.Is(err, context.Canceled):
		return codes.Canceled
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	case errors.Is(err, brace.ErrBulkheadFull), errors.Is(err, brace.ErrRateLimited):
		return codes.ResourceExhausted
	case errors.Is(err, brace.ErrKeyRequired):
		return codes.InvalidArgument
	case unavailable(err):
		return codes.Unavailable
	default:
		return codes.Unknown
	}
}

// unavailable reports whether err is a refusal, or a failure that was worth a retry.
func unavailable(err error) bool {
	v := brace.VerdictOf(err)
	return v.Outcome != brace.Success && (v.NotSent || v.GaveUp || v.Retry == brace.Retryable)
}

// withContextError lets the policies see a cancellation or timeout, which gRPC's
// errors report only by their code.
func withContextError(ctx context.Context, err error, code codes.Code) error {
	switch {
	case code == codes.DeadlineExceeded:
		return &contextError{err, context.DeadlineExceeded}
	case code == codes.Canceled && errors.Is(ctx.Err(), context.Canceled):
		return &contextError{err, context.Canceled}
	default:
		return err
	}
}

// A contextError reads as err, and matches cause too.
type contextError struct{ err, cause error }

func (e *contextError) Error() string        { return e.err.Error() }
func (e *contextError) Unwrap() error        { return e.err }
func (e *contextError) Is(target error) bool { return errors.Is(e.cause, target) }

func retryInfo(pause time.Duration) *errdetails.RetryInfo {
	return &errdetails.RetryInfo{RetryDelay: durationpb.New(pause)}
}

func withDetail(s *status.Status, detail protoadapt.MessageV1) *status.Status {
	s, err := s.WithDetails(detail)
	must(err) // only the code OK, or a detail that cannot be marshalled, would fail
	return s
}
