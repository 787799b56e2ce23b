package bracegrpc

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
)

// UnaryRetryGuard is a [grpc.UnaryServerInterceptor] that keeps retries in one
// layer. If the handler fails after one of its own calls, of any protocol, gave
// up retrying, or returns the error of a call that was refused or is unsafe to
// repeat, the answer gets the trailer grpc-retry-pushback-ms: -1. Clients that
// use this package, or gRPC's native retries, then do not retry.
//
// It also gives a status to an error from brace that has none, such as that of
// an HTTP call, which gRPC would send as Unknown. As in plain gRPC, the error's
// text goes to the client.
func UnaryRetryGuard(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, gaveUp := brace.WatchRetries(ctx)
	reply, err := handler(ctx, req)
	return reply, guard(ctx, err, gaveUp())
}

// StreamRetryGuard is [UnaryRetryGuard] as a [grpc.StreamServerInterceptor].
func StreamRetryGuard(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, gaveUp := brace.WatchRetries(stream.Context())
	err := handler(srv, &streamWithContext{stream, ctx})
	return guard(ctx, err, gaveUp())
}

// A streamWithContext gives a handler another context than its stream's own.
type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *streamWithContext) Context() context.Context { return s.ctx }

func guard(ctx context.Context, err error, gaveUp bool) error {
	v := brace.VerdictOf(err)
	if err != nil && (gaveUp || v.GaveUp || v.Refused() || v.Retry == brace.NotRetryable) {
		forbidRetry(ctx)
	}
	return asAnswer(err)
}

// noteGiveUp shows [brace.WatchRetries] an error that came after its policy had
// returned. The watch sees only errors that pass through a chain.
func noteGiveUp(ctx context.Context, err error) {
	_ = brace.Chain().Do(ctx, func(context.Context) error { return err })
}

// asAnswer gives a status to a handler's error that has none, if brace knows better
// than Unknown.
func asAnswer(err error) error {
	if _, ok := status.FromError(err); ok || codeOf(err) == codes.Unknown {
		return err
	}
	return withStatus(err)
}

// forbidRetry may add to a pushback that is already set. Two also forbid a retry.
func forbidRetry(ctx context.Context) {
	_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackTrailer, "-1")) // fails only if the client is gone
}
