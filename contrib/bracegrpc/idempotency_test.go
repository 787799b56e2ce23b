package bracegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
	"github.com/brace-go/brace/dedup"
)

// deduplicating scopes keys by the metadata tenant, or else to one caller.
func deduplicating(cfg bracegrpc.IdempotencyConfig) grpc.ServerOption {
	cfg.Scope = func(ctx context.Context) string {
		return append(metadata.ValueFromIncomingContext(ctx, "tenant"), "shop")[0]
	}
	return grpc.ChainUnaryInterceptor(bracegrpc.Idempotency(cfg))
}

// charging returns a service that answers with the number of the charge.
func charging() *service {
	return &service{unary: func(_ context.Context, run int) (*reply, error) {
		return &reply{Username: fmt.Sprint("charge ", run)}, nil
	}}
}

func assertProblem(t *testing.T, err error, code codes.Code, reason string) {
	t.Helper()
	assert.Equal(t, code, status.Code(err), "%v", err)
	assert.Equal(t, reason, detail[errdetails.ErrorInfo](err).GetReason())
}

func TestSimultaneousCallsWithOneKeyRunOnce(t *testing.T) {
	svc := charging()
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{Dedup: dedup.Config{MaxWait: time.Minute}})).plainClient(t)
	var calls sync.WaitGroup
	for range 100 {
		calls.Go(func() {
			got, err := client.UnaryCall(withKey(t.Context(), "k"), &request{})
			assert.NoError(t, err)
			assert.Equal(t, "charge 1", got.GetUsername())
		})
	}
	calls.Wait()
	assert.Equal(t, 1, svc.count())
}

func TestReplayKeepsMetadataButNotCredentials(t *testing.T) {
	svc := &service{unary: func(ctx context.Context, _ int) (*reply, error) {
		method, _ := grpc.Method(ctx)
		return &reply{Username: method}, errors.Join(
			grpc.SetHeader(ctx, metadata.Pairs("location", "http://shop/1", "set-cookie", "session=secret")),
			grpc.SendHeader(ctx, metadata.Pairs("location", "again")),
			grpc.SetTrailer(ctx, metadata.Pairs("receipt-bin", "\x00:\xff", "authorization", "secret")))
	}}
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{})).plainClient(t)

	for _, replayed := range []bool{false, true} {
		var header, trailer metadata.MD
		got, err := client.UnaryCall(withKey(t.Context(), "k"), &request{}, grpc.Header(&header), grpc.Trailer(&trailer))
		require.NoError(t, err)
		assert.Equal(t, "/grpc.testing.TestService/UnaryCall", got.GetUsername())
		assert.Equal(t, []string{"http://shop/1", "again"}, header.Get("location"))
		assert.Equal(t, []string{"\x00:\xff"}, trailer.Get("receipt-bin"))
		assert.Equal(t, replayed, header.Get("idempotent-replayed") != nil)
		assert.Equal(t, replayed, header.Get("set-cookie") == nil)
		assert.Equal(t, replayed, trailer.Get("authorization") == nil)
	}
}

func TestErrorsAreReplayedAndNotRetried(t *testing.T) {
	for _, failure := range []error{
		errUnavailable, withRetryInfo(t, codes.ResourceExhausted, time.Millisecond), errors.New("plain \xff"), context.DeadlineExceeded,
	} {
		svc, d := failing(failure), dependency(t, brace.Config{})
		client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{})).client(t, d, bracegrpc.ClientConfig{})
		_, first := client.UnaryCall(withKey(t.Context(), "k"), &request{})
		_, second := client.UnaryCall(withKey(t.Context(), "k"), &request{})

		require.Error(t, first)
		assert.True(t, proto.Equal(status.Convert(first).Proto(), status.Convert(second).Proto()), "%v, then %v", first, second)
		assert.Equal(t, 1, svc.count())
		assert.Zero(t, d.Stats().Retries)
	}
}

func TestReleasedKeyRunsAgain(t *testing.T) {
	svc := &service{unary: func(ctx context.Context, run int) (*reply, error) {
		if run == 1 {
			dedup.Release(ctx)
			return nil, errUnavailable
		}
		return &reply{}, nil
	}}
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{})).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{})
	_, err := client.UnaryCall(withKey(t.Context(), "k"), &request{})
	assert.NoError(t, err)
	assert.Equal(t, 2, svc.count())
}

func TestSlowChargeOutlivesItsAttemptAndTheRetryGetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := &service{unary: func(ctx context.Context, _ int) (*reply, error) {
			time.Sleep(2500 * time.Millisecond)
			return &reply{Username: "charged"}, ctx.Err()
		}}
		var mu sync.Mutex
		var outcomes []dedup.Outcome
		cfg := bracegrpc.IdempotencyConfig{Dedup: dedup.Config{MaxWait: 900 * time.Millisecond, Observer: func(_ context.Context, e dedup.Event) {
			mu.Lock()
			defer mu.Unlock()
			outcomes = append(outcomes, e.Outcome)
		}}}
		d := dependency(t, brace.Config{Timeout: time.Second, SendKeys: true})

		got, err := serveInBubble(t, svc, deduplicating(cfg)).client(t, d, bracegrpc.ClientConfig{}).UnaryCall(t.Context(), &request{})

		require.NoError(t, err)
		assert.Equal(t, "charged", got.GetUsername())
		assert.Equal(t, 1, svc.count())
		assert.Equal(t, []dedup.Outcome{dedup.Conflict, dedup.Executed, dedup.Replayed}, outcomes)
	})
}

func TestRepeatsOfARunningCall(t *testing.T) {
	running, finish := make(chan struct{}), make(chan struct{})
	svc := &service{unary: func(context.Context, int) (*reply, error) {
		close(running)
		<-finish
		return &reply{}, nil
	}}
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{Dedup: dedup.Config{DisableWait: true}})).plainClient(t)
	ctx := withKey(t.Context(), "k")
	var first sync.WaitGroup
	first.Go(func() { _, _ = client.UnaryCall(ctx, &request{ResponseSize: 10}) })
	<-running

	var trailer metadata.MD
	_, err := client.UnaryCall(ctx, &request{ResponseSize: 10}, grpc.Trailer(&trailer))
	assertProblem(t, err, codes.Aborted, "IDEMPOTENCY_CONFLICT")
	assert.Equal(t, time.Second, detail[errdetails.RetryInfo](err).GetRetryDelay().AsDuration())
	assert.Equal(t, []string{"1000"}, trailer.Get(pushback))

	_, err = client.UnaryCall(ctx, &request{ResponseSize: 99})
	assertProblem(t, err, codes.FailedPrecondition, "IDEMPOTENCY_MISMATCH")
	close(finish)
	first.Wait()

	_, err = client.UnaryCall(ctx, &request{ResponseSize: 99})
	assertProblem(t, err, codes.FailedPrecondition, "IDEMPOTENCY_MISMATCH")
	_, err = client.CacheableUnaryCall(ctx, &request{ResponseSize: 10})
	assertProblem(t, err, codes.FailedPrecondition, "IDEMPOTENCY_MISMATCH")
}

func TestPanicLeavesTheOutcomeUnknown(t *testing.T) {
	svc := &service{unary: func(context.Context, int) (*reply, error) { panic("boom") }}
	recovery := grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
		defer func() {
			if recover() != nil {
				err = errUnavailable
			}
		}()
		return next(ctx, req)
	})
	d := dependency(t, brace.Config{SendKeys: true})
	_, err := serve(t, svc, recovery, deduplicating(bracegrpc.IdempotencyConfig{})).client(t, d, bracegrpc.ClientConfig{}).
		UnaryCall(t.Context(), &request{})

	assertProblem(t, err, codes.Internal, "IDEMPOTENCY_OUTCOME_UNKNOWN")
	assert.Equal(t, 1, svc.count())
}

func TestAnswerTooLargeToKeepIsNeverRunAgain(t *testing.T) {
	large := strings.Repeat("x", 200)
	for _, failure := range []error{nil, status.Error(codes.NotFound, large)} {
		svc := &service{unary: func(context.Context, int) (*reply, error) { return &reply{Username: large}, failure }}
		client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{Dedup: dedup.Config{MaxResultBytes: 100}})).plainClient(t)

		_, err := client.UnaryCall(withKey(t.Context(), "k"), &request{})
		assert.ErrorIs(t, err, failure)
		_, err = client.UnaryCall(withKey(t.Context(), "k"), &request{})
		assertProblem(t, err, codes.Internal, "IDEMPOTENCY_ANSWER_NOT_KEPT")
		assert.Equal(t, 1, svc.count())
	}
}

// stubStore answers every claim alike.
type stubStore struct {
	dedup.Store
	record                dedup.Record
	claimErr, completeErr error
}

func (s *stubStore) Claim(context.Context, dedup.Claim) (dedup.Record, error) {
	return s.record, s.claimErr
}

func (s *stubStore) Complete(context.Context, dedup.Claim, []byte) error { return s.completeErr }

func (*stubStore) Release(context.Context, dedup.Claim) error { return nil }

func TestHandlerDoesNotRunWithoutItsStore(t *testing.T) {
	svc, store := charging(), &stubStore{claimErr: errors.New("password rejected")}
	_, err := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{Store: store})).plainClient(t).UnaryCall(withKey(t.Context(), "k"), &request{})

	assertProblem(t, err, codes.Unavailable, "IDEMPOTENCY_STORE_FAILURE")
	assert.NotNil(t, detail[errdetails.RetryInfo](err))
	assert.NotContains(t, err.Error(), "password")
	assert.Zero(t, svc.count())
}

func TestTransactionalHandlerIsAnsweredOnlyByItsCommit(t *testing.T) {
	call := func(svc *service, commit error) (header, trailer metadata.MD, err error) {
		inTransaction := dedup.Record{State: dedup.StateAcquired, WithTx: func(ctx context.Context) context.Context { return ctx }}
		client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{Store: &stubStore{record: inTransaction, completeErr: commit}})).plainClient(t)
		_, err = client.UnaryCall(withKey(t.Context(), "k"), &request{}, grpc.Header(&header), grpc.Trailer(&trailer))
		return header, trailer, err
	}

	header, _, err := call(&service{unary: func(ctx context.Context, _ int) (*reply, error) {
		return &reply{}, grpc.SendHeader(ctx, metadata.Pairs("charged", "yes"))
	}}, errors.New("commit failed"))
	assertProblem(t, err, codes.Unavailable, "IDEMPOTENCY_STORE_FAILURE")
	assert.Empty(t, header.Get("charged"))

	_, trailer, err := call(failing(errUnavailable), nil)
	assert.ErrorIs(t, err, errUnavailable)
	assert.Empty(t, trailer.Get(pushback), "it was rolled back, so a retry can run")
}
