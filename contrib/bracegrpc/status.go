package bracegrpc

import (
	"context"
	"errors"
	"fmt"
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

// statusOf returns the status inside err, or one for the reason why there is none.
func statusOf(err error) *status.Status {
	code := codeOf(err)
	var carrier hasStatus
	if errors.As(err, &carrier) && carrier.GRPCStatus() != nil && code != codes.Canceled {
		return carrier.GRPCStatus()
	}
	s := status.New(code, strings.ToValidUTF8(err.Error(), "\uFFFD"))
	if pause := brace.VerdictOf(err).After; pause > 0 {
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
	case endedByPolicy(err):
		return codes.Unavailable
	default:
		return codes.Unknown
	}
}

func endedByPolicy(err error) bool {
	var e *brace.Error
	return errors.As(err, &e) || brace.NotSent(err) || brace.VerdictOf(err).Retry == brace.Retryable
}

// withContextError lets the policies see a cancellation or timeout, which gRPC's
// errors report only by their code.
func withContextError(ctx context.Context, err error, s *status.Status) error {
	var cause error
	switch {
	case s.Code() == codes.DeadlineExceeded:
		cause = context.DeadlineExceeded
	case s.Code() == codes.Canceled && errors.Is(ctx.Err(), context.Canceled):
		cause = context.Canceled
	}
	if cause == nil || errors.Is(err, cause) {
		return err
	}
	return &statusError{fmt.Errorf("%w%.0w", err, cause), s} // matches both, and reads as err
}

func retryInfo(pause time.Duration) *errdetails.RetryInfo {
	return &errdetails.RetryInfo{RetryDelay: durationpb.New(pause)}
}

func withDetail(s *status.Status, detail protoadapt.MessageV1) *status.Status {
	s, err := s.WithDetails(detail)
	must(err) // only the code OK, or a detail that cannot be marshalled, would fail
	return s
}
