package bracegrpc

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/brace-go/brace"
)

// Metadata keys.
const (
	keyHeader       = "idempotency-key"
	replayedHeader  = "idempotent-replayed"
	priorityHeader  = "x-request-priority"
	pushbackTrailer = "grpc-retry-pushback-ms"
)

// classify marks the error of the last attempt, which ran on ctx.
func (c *call) classify(ctx context.Context, err error, keyed bool) error {
	s := statusOf(err)
	header, trailer, _ := c.last.received()
	pause, asked, forbidden := requestedPause(s, trailer)

	v := verdictFor(s, asked, c.last.unsent())
	c.failed = failure{own: c.ownError(err)}
	if fault, unsent := c.callersFault(s); fault || c.failed.own != nil {
		v = brace.Verdict{Outcome: brace.Neutral, Retry: brace.NotRetryable, NotSent: v.NotSent || unsent}
	}
	v.RetryAfter = pause
	inner := brace.VerdictOf(err) // the mark of an inner interceptor, or of a call that it made
	if forbidden || len(header.Get(replayedHeader)) > 0 || inner.Retry == brace.NotRetryable {
		v.Retry = brace.NotRetryable
	}
	if inner.Refused() {
		// NotSent stays as gRPC told it: the refused call may have followed ours.
		v.Outcome, v.Retry, v.Throttled = brace.Neutral, brace.NotRetryable, false
	}
	v.GaveUp = v.Outcome != brace.Success && (forbidden || inner.GaveUp)
	if c.override != nil {
		v = c.override(Attempt{Method: c.method, Status: s, Verdict: v})
	}
	if !v.NotSent && !keyed && !c.declaredIdempotent() {
		v.Retry = brace.NotRetryable
	}
	c.sent = c.sent || !v.NotSent
	if c.timedOutWaiting(s.Code()) {
		c.failed.timedOutWaiting, v = true, brace.Verdict{Outcome: brace.Neutral, Retry: brace.NotRetryable, NotSent: true}
	}
	c.failed.marked = brace.Mark(withContextError(ctx, err, s.Code()), v)
	return c.failed.marked
}

func (c *call) declaredIdempotent() bool {
	return c.markedSafe || c.idempotent.has(c.method) || declaredLevel(c.method) != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}

func verdictFor(s *status.Status, askedForPause, unsent bool) brace.Verdict {
	switch code := s.Code(); {
	case code == codes.Unavailable && unsent && untrusted(s):
		return brace.Verdict{Retry: brace.NotRetryable, NotSent: true}
	case code == codes.Unavailable, code == codes.DeadlineExceeded:
		return brace.Verdict{Retry: brace.Retryable, NotSent: unsent}
	case unsent:
		// Bad metadata, missing credentials or a closed client: the fault is on this side.
		return brace.Verdict{Outcome: brace.Neutral, Retry: brace.NotRetryable, NotSent: true}
	case code == codes.ResourceExhausted && (askedForPause || !aboutSize(s)):
		return brace.Verdict{Outcome: brace.Neutral, Retry: brace.Retryable, Throttled: true}
	case code == codes.Aborted && askedForPause:
		return brace.Verdict{Outcome: brace.Neutral, Retry: brace.Retryable}
	case !isServerFault(code):
		return brace.Verdict{Outcome: brace.Success, Retry: brace.NotRetryable}
	case askedForPause:
		return brace.Verdict{Retry: brace.Retryable}
	default:
		return brace.Verdict{Retry: brace.NotRetryable}
	}
}

// untrusted reports whether the server's certificate was turned down for a reason that time does not cure.
func untrusted(s *status.Status) bool {
	return strings.Contains(s.Message(), "tls: failed to verify certificate") && !strings.Contains(s.Message(), "expired or is not yet valid")
}

// aboutSize knows how the gRPC libraries for Go, C and Java word a message that is too large.
func aboutSize(s *status.Status) bool {
	return strings.Contains(s.Message(), "larger than max") || strings.Contains(s.Message(), "exceeds maximum size")
}

func isServerFault(code codes.Code) bool {
	switch code {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.Unauthenticated,
		codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.Unimplemented:
		return false
	default:
		return true
	}
}

// requestedPause returns the longer of a server's pushback and its RetryInfo.
func requestedPause(s *status.Status, trailer metadata.MD) (pause time.Duration, asked, forbidden bool) {
	if values := trailer.Get(pushbackTrailer); len(values) > 0 {
		if pause, asked = parsePushback(values[0]); !asked || len(values) > 1 {
			return 0, false, true
		}
	}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			pause, asked = max(pause, info.GetRetryDelay().AsDuration()), true
		}
	}
	return pause, asked, false
}

// parsePushback saturates a huge pause. Negative or unreadable is not ok.
func parsePushback(text string) (pause time.Duration, ok bool) {
	ms, err := strconv.ParseInt(text, 10, 64)
	if ms < 0 || err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, false
	}
	return time.Duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond, true
}
