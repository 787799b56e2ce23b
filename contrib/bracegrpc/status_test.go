package bracegrpc_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
)

func openBreaker(t *testing.T) *brace.Breaker {
	b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Minute})
	_ = b.Do(t.Context(), func(context.Context) error { return errors.New("down") })
	return b
}

func fullBulkhead(t *testing.T) *brace.Bulkhead {
	b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
	_, release, err := brace.Open(t.Context(), b, func(context.Context) (int, error) { return 0, nil })
	require.NoError(t, err)
	t.Cleanup(release)
	return b
}

func refusing(reason error) brace.Policy {
	return brace.PolicyFunc(func(context.Context, func(context.Context) error) error {
		return brace.Mark(reason, brace.Verdict{Outcome: brace.Neutral, NotSent: true})
	})
}

func TestRefusalsHaveAStatusCodeAndStillMatch(t *testing.T) {
	svc := failing(nil)
	s := serve(t, svc)
	errOwn := errors.New("a policy of the user's said no \xff")
	for _, tt := range []struct {
		policy brace.Policy
		reason error
		code   codes.Code
	}{
		{openBreaker(t), brace.ErrBreakerOpen, codes.Unavailable},
		{fullBulkhead(t), brace.ErrBulkheadFull, codes.ResourceExhausted},
		{refusing(brace.ErrOverloaded), brace.ErrOverloaded, codes.ResourceExhausted},
		{refusing(brace.ErrRateLimited), brace.ErrRateLimited, codes.ResourceExhausted},
		{dependency(t, brace.Config{MinTimeLeft: 2 * time.Hour}), brace.ErrNoTimeLeft, codes.DeadlineExceeded},
		{dependency(t, brace.Config{RequireKey: true}), brace.ErrKeyRequired, codes.InvalidArgument},
		{refusing(errOwn), errOwn, codes.Unavailable},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		client := s.client(t, tt.policy, allIdempotent)
		_, unary := client.UnaryCall(ctx, &request{})
		_, download := client.StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{})
		_, duplex := client.FullDuplexCall(ctx)
		cancel()

		for _, err := range []error{unary, download, duplex} {
			assert.ErrorIs(t, err, tt.reason)
			assert.Equal(t, tt.code, status.Code(err), "%v", err)
			assert.True(t, brace.NotSent(err))
		}
	}
	assert.Zero(t, svc.count())
}

func TestOpenBreakerSaysWhenToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := unreachable().client(t, openBreaker(t), allIdempotent).UnaryCall(t.Context(), &request{})
		assert.Equal(t, time.Minute, detail[errdetails.RetryInfo](err).GetRetryDelay().AsDuration())
	})
}

func TestRefusedRetryKeepsTheStatusOfTheAttempt(t *testing.T) {
	d := dependency(t, brace.Config{Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Minute}})
	_, err := serve(t, failing(errUnavailable)).client(t, d, allIdempotent).UnaryCall(t.Context(), &request{})

	assert.ErrorIs(t, err, brace.ErrBreakerOpen)
	assert.ErrorIs(t, err, errUnavailable)
	assert.Equal(t, "try later", status.Convert(err).Message())
	assert.False(t, brace.NotSent(err))
}

func TestCancellingDuringAPauseIsCanceledAndKeepsTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := withRetryInfo(t, codes.Unavailable, 10*time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err := serveInBubble(t, failing(failure)).client(t, dependency(t, brace.Config{}), allIdempotent).UnaryCall(ctx, &request{})

		assert.Equal(t, codes.Canceled, status.Code(err))
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, err, failure)
	})
}
