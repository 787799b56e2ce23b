package bracegrpc

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace/dedup"
)

// A problem is an answer of [Idempotency]'s own. Clients match on its reason.
type problem struct {
	code            codes.Code
	reason, message string
}

var (
	problemKeyMissing = problem{
		codes.InvalidArgument, "IDEMPOTENCY_KEY_MISSING", "this method needs the metadata idempotency-key",
	}
	problemScopeMissing = problem{
		codes.InvalidArgument, "IDEMPOTENCY_SCOPE_MISSING", "an idempotency key can be used only by an identified caller",
	}
	problemNotProtobuf = problem{
		codes.Internal, "IDEMPOTENCY_REQUEST_UNREADABLE", "a call with an idempotency key needs a valid protobuf request",
	}
	problemConflict = problem{
		codes.Aborted, "IDEMPOTENCY_CONFLICT", "a call with this idempotency key is still running; repeat it later with the same key",
	}
	problemMismatch = problem{
		codes.FailedPrecondition, "IDEMPOTENCY_MISMATCH", "this idempotency key was used for a different method or request",
	}
	problemStoreFailure = problem{
		codes.Unavailable, "IDEMPOTENCY_STORE_FAILURE",
		"the idempotency key could not be checked, so this call was not run; repeat it with the same key",
	}
	problemNotCommitted = problem{
		codes.Unavailable, "IDEMPOTENCY_STORE_FAILURE", "the call may not have been committed; repeat it with the same idempotency key",
	}
	problemOutcomeUnknown = problem{
		codes.Internal, "IDEMPOTENCY_OUTCOME_UNKNOWN",
		"the first call with this idempotency key was interrupted and may have taken effect; it will not be run again",
	}
	problemAnswerNotKept = problem{
		codes.Internal, "IDEMPOTENCY_ANSWER_NOT_KEPT",
		"the call with this idempotency key was run, but its answer was too large to keep, or not protobuf; it will not be run again",
	}
)

var problemOfOutcome = map[dedup.Outcome]problem{
	dedup.Conflict: problemConflict,
	dedup.Mismatch: problemMismatch,
	dedup.Unknown:  problemOutcomeUnknown,
}

func (p problem) status() *status.Status {
	return withDetail(status.New(p.code, p.message), &errdetails.ErrorInfo{Domain: "brace", Reason: p.reason})
}

// askToRetry gives the pause both ways: gRPC's native retries read only the
// trailer, and Google's client libraries only the detail.
func (p problem) askToRetry(ctx context.Context) error {
	const pause = time.Second
	_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackTrailer, strconv.FormatInt(pause.Milliseconds(), 10)))
	return withDetail(p.status(), retryInfo(pause)).Err()
}

func (p problem) forbidRetry(ctx context.Context) error {
	forbidRetry(ctx)
	return p.status().Err()
}
