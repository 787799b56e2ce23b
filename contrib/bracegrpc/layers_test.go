package bracegrpc_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func TestUnsafeWriteOfAnInnerInterceptorIsNotRepeated(t *testing.T) {
	tokens := failing(errUnavailable)
	tokenClient := serve(t, tokens).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{})
	rotateToken := grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			_, err := tokenClient.UnaryCall(ctx, &request{})
			return err
		})

	_, err := unreachable().client(t, dependency(t, brace.Config{}), allIdempotent, rotateToken).UnaryCall(t.Context(), &request{})

	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, 1, tokens.count())
}

func TestInnerInterceptorsRefusalIsNeitherRetriedNorAFailure(t *testing.T) {
	refuse := brace.PolicyFunc(func(context.Context, func(context.Context) error) error {
		return brace.Mark(errors.New("paused"), brace.Verdict{Outcome: brace.Neutral, NotSent: true})
	})
	pace := brace.PolicyFunc(func(context.Context, func(context.Context) error) error {
		return brace.Mark(brace.ErrRateLimited, brace.Verdict{Outcome: brace.Neutral, NotSent: true, RetryAfter: time.Second})
	})
	for name, inner := range map[string]brace.Policy{
		"bulkhead": fullBulkhead(t), "breaker": openBreaker(t), "own policy": refuse, "rate limit": pace,
	} {
		t.Run(name, func(t *testing.T) {
			outer := dependency(t, brace.Config{})
			client := unreachable().client(t, outer, allIdempotent, intercept(inner, allIdempotent)...)

			_, err := client.UnaryCall(t.Context(), &request{})

			assert.Error(t, err)
			assert.False(t, brace.VerdictOf(err).Throttled, "the server asked for nothing")
			assert.EqualValues(t, 1, outer.Stats().Attempts)
			assert.Zero(t, outer.Stats().Failures)
		})
	}
}

func TestGiveUpThatEndsARunningStreamReachesTheGuard(t *testing.T) {
	last := failing(errUnavailable)
	lastClient := serve(t, last).client(t, dependency(t, brace.Config{}), allIdempotent)
	feed := &service{stream: func(s serverStream, _ int) error {
		_ = send(s, 1)
		_, err := lastClient.UnaryCall(s.Context(), &request{})
		return err
	}}
	feedClient := serve(t, feed, guards...).client(t, dependency(t, brace.Config{}), allIdempotent)
	front := doing(func(ctx context.Context) error {
		_, _ = download(ctx, feedClient)
		return errUnavailable // a fresh error, which says nothing of retries
	})

	_, err := serve(t, front, guards...).client(t, dependency(t, brace.Config{}), allIdempotent).UnaryCall(t.Context(), &request{})

	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, 3, last.count())
}

func TestRetryAroundAWholeStreamRestartsItOnlyIfThatIsSafe(t *testing.T) {
	streamsStarted := func(ctx context.Context, cfg bracegrpc.ClientConfig) int {
		svc := &service{stream: func(s serverStream, _ int) error { return errors.Join(send(s, 1, 2), errUnavailable) }}
		client := serve(t, svc).client(t, dependency(t, brace.Config{}), cfg)
		_ = dependency(t, brace.Config{}).Do(ctx, func(ctx context.Context) error {
			_, err := download(ctx, client)
			return err
		})
		return svc.count()
	}

	assert.Equal(t, 3, streamsStarted(t.Context(), allIdempotent))
	assert.Equal(t, 1, streamsStarted(brace.AtMostOnce(t.Context()), allIdempotent))
	assert.Equal(t, 1, streamsStarted(t.Context(), bracegrpc.ClientConfig{}))
}
