package bracegrpc_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func TestEveryCodeIsClassified(t *testing.T) {
	type row struct {
		outcome brace.Outcome
		runs    int
	}
	failure, retried, answer := row{brace.Failure, 1}, row{brace.Failure, 3}, row{brace.Success, 1}
	for code, want := range map[codes.Code][2]row{ // without a pause, and with one
		codes.Unavailable:        {retried, retried},
		codes.DeadlineExceeded:   {retried, retried},
		codes.ResourceExhausted:  {{brace.Neutral, 3}, {brace.Neutral, 3}},
		codes.Internal:           {failure, retried},
		codes.Unknown:            {failure, retried},
		codes.DataLoss:           {failure, retried},
		codes.Canceled:           {failure, retried},
		codes.Code(99):           {failure, retried},
		codes.Aborted:            {answer, {brace.Neutral, 3}},
		codes.InvalidArgument:    {answer, answer},
		codes.NotFound:           {answer, answer},
		codes.AlreadyExists:      {answer, answer},
		codes.PermissionDenied:   {answer, answer},
		codes.Unauthenticated:    {answer, answer},
		codes.FailedPrecondition: {answer, answer},
		codes.OutOfRange:         {answer, answer},
		codes.Unimplemented:      {answer, answer},
	} {
		t.Run(code.String(), func(t *testing.T) {
			for i, sent := range []error{status.Error(code, "no"), withRetryInfo(t, code, time.Microsecond)} {
				svc := failing(sent)
				_, err := serve(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent).UnaryCall(t.Context(), &request{})

				assert.Equal(t, want[i].outcome, brace.VerdictOf(err).Outcome)
				assert.Equal(t, want[i].runs, svc.count())
				assert.True(t, proto.Equal(status.Convert(sent).Proto(), status.Convert(err).Proto()), "the status changed: %v", err)
				assert.False(t, brace.NotSent(err))
			}
		})
	}
}

func TestCallThatWasNeverSentIsRetriedWhateverItsMethod(t *testing.T) {
	d := dependency(t, brace.Config{})
	_, err := unreachable().client(t, d, bracegrpc.ClientConfig{}).UnaryCall(t.Context(), &request{})

	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
	assert.True(t, brace.NotSent(err))
	assert.EqualValues(t, 3, d.Stats().Attempts)
	assert.EqualValues(t, 1, d.Stats().Failures)
}

func TestCallThatWasNeverSentSaysNothingOfTheFunctionAroundIt(t *testing.T) {
	client, charges := unreachable().client(t, brace.NewTimeout(time.Minute), bracegrpc.ClientConfig{}), 0
	err := dependency(t, brace.Config{}).Do(brace.AtMostOnce(t.Context()), func(ctx context.Context) error {
		charges++
		_, err := client.UnaryCall(ctx, &request{})
		assert.True(t, brace.NotSent(err))
		return err
	})
	assert.False(t, brace.NotSent(err))
	assert.Equal(t, 1, charges)
}

func TestWriteThatRanIsNotResentWhenTheConnectionDrops(t *testing.T) {
	running := make(chan struct{})
	s := serve(t, &service{unary: func(ctx context.Context, _ int) (*reply, error) {
		close(running)
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	go func() { <-running; s.Stop() }()
	d := dependency(t, brace.Config{})

	_, err := s.client(t, d, bracegrpc.ClientConfig{}).UnaryCall(t.Context(), &request{})

	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.False(t, brace.NotSent(err))
	assert.EqualValues(t, 1, d.Stats().Attempts)
}

func TestErrorFromAnInnerInterceptorDoesNotProveNotSent(t *testing.T) {
	d := dependency(t, brace.Config{})
	inner := grpc.WithChainUnaryInterceptor(
		func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
			return errUnavailable
		})
	_, err := unreachable().client(t, d, bracegrpc.ClientConfig{}, inner).UnaryCall(t.Context(), &request{})

	assert.False(t, brace.NotSent(err))
	assert.EqualValues(t, 1, d.Stats().Attempts)
}

func TestCallersOwnMistakeIsNotHeldAgainstTheServer(t *testing.T) {
	svc, d := failing(nil), dependency(t, brace.Config{})
	client := serve(t, svc).client(t, d, allIdempotent)
	for range 20 {
		_, err := client.UnaryCall(brace.WithIdempotencyKey(t.Context(), "a\r\nb: c"), &request{})
		assert.ErrorContains(t, err, keyHeader)
		assert.True(t, brace.NotSent(err))
	}
	assert.Zero(t, svc.count())
	assert.Zero(t, d.Stats().Failures)
	assert.Equal(t, brace.StateClosed, d.Stats().State)
}

func TestCallersWhoCancelDoNotOpenTheBreaker(t *testing.T) {
	cancels := make(chan context.CancelFunc, 1)
	d := dependency(t, brace.Config{})
	client := serve(t, &service{unary: func(ctx context.Context, _ int) (*reply, error) {
		(<-cancels)()
		<-ctx.Done()
		return nil, ctx.Err()
	}}).client(t, d, allIdempotent)

	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		cancels <- cancel
		_, err := client.UnaryCall(ctx, &request{})
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, codes.Canceled, status.Code(err))
		assert.NotContains(t, status.Convert(err).Message(), "rpc error")
	}
	assert.EqualValues(t, 20, d.Stats().Attempts)
	assert.Equal(t, brace.StateClosed, d.Stats().State)
}

func TestEachAttemptTellsTheServerItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		given := make(chan time.Duration, 3)
		d := dependency(t, brace.Config{Timeout: time.Second, Deadline: 2500 * time.Millisecond})
		client := serveInBubble(t, &service{unary: func(ctx context.Context, _ int) (*reply, error) {
			deadline, _ := ctx.Deadline()
			given <- time.Until(deadline).Round(time.Millisecond)
			<-ctx.Done()
			return nil, ctx.Err()
		}}).client(t, d, allIdempotent)

		_, err := client.UnaryCall(t.Context(), &request{})

		assert.Equal(t, []time.Duration{time.Second, time.Second, 500 * time.Millisecond}, []time.Duration{<-given, <-given, <-given})
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.ErrorIs(t, err, brace.ErrNoTimeLeft)
		assert.EqualValues(t, 2, d.Stats().Timeouts)
	})
}

func TestCallOptionsAreServedOnceFromTheLastAttempt(t *testing.T) {
	s := serve(t, &service{unary: func(ctx context.Context, run int) (*reply, error) {
		if run == 1 {
			_ = grpc.SetHeader(ctx, metadata.Pairs("from", "first"))
			_ = grpc.SetTrailer(ctx, metadata.Pairs("from", "first"))
			return nil, errUnavailable
		}
		_ = grpc.SetHeader(ctx, metadata.Pairs("from", "second"))
		return &reply{Username: "ada"}, nil
	}})
	var (
		header, trailer metadata.MD
		from            peer.Peer
		finishes        []error
	)
	got, err := s.client(t, dependency(t, brace.Config{}), allIdempotent).UnaryCall(t.Context(), &request{},
		grpc.OnFinish(func(err error) { finishes = append(finishes, err) }),
		grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&from))

	require.NoError(t, err)
	assert.Equal(t, "ada", got.GetUsername())
	assert.Equal(t, []string{"second"}, header.Get("from"))
	assert.Empty(t, trailer.Get("from"))
	assert.Equal(t, s.address, from.Addr.String())
	assert.Equal(t, []error{nil}, finishes)
}

func TestOtherCallOptionsReachTheAttempt(t *testing.T) {
	client := serve(t, failing(nil)).client(t, dependency(t, brace.Config{}), allIdempotent)
	_, err := client.UnaryCall(t.Context(), &request{ResponseSize: 1}, grpc.MaxCallSendMsgSize(1))
	assert.Equal(t, codes.ResourceExhausted, status.Code(err))
}

// Some codecs merge into the reply where the standard one replaces it.
func TestFailedAttemptLeavesNothingInTheReply(t *testing.T) {
	merging := grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, _ string, _, into any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			if brace.Attempt(ctx) == 1 {
				into.(*reply).Username = "stale"
				return errUnavailable
			}
			into.(*reply).Hostname = "fresh"
			return nil
		})
	got, err := unreachable().client(t, dependency(t, brace.Config{}), allIdempotent, merging).UnaryCall(t.Context(), &request{})
	require.NoError(t, err)
	assert.True(t, proto.Equal(&reply{Hostname: "fresh"}, got), "got %v", got)
}

func TestClassifyChangesTheVerdictButCannotRepeatAWrite(t *testing.T) {
	cfg := bracegrpc.ClientConfig{
		Idempotent: []string{pb.TestService_CacheableUnaryCall_FullMethodName},
		Classify: func(a bracegrpc.Attempt) brace.Verdict {
			assert.Contains(t, a.Method, "/grpc.testing.TestService/")
			if a.Status.Code() == codes.Internal {
				a.Verdict.Retry = brace.Retryable
			}
			return a.Verdict
		},
	}
	svc := failing(status.Error(codes.Internal, "oops"))
	client := serve(t, svc).client(t, dependency(t, brace.Config{}), cfg)

	_, _ = client.CacheableUnaryCall(t.Context(), &request{})
	assert.Equal(t, 3, svc.count())
	_, _ = client.UnaryCall(t.Context(), &request{})
	assert.Equal(t, 4, svc.count())
}

func TestFallbackCannotPassOffAnEmptyReply(t *testing.T) {
	swallow := brace.NewFallback(func(context.Context, error) error { return nil })
	_, err := serve(t, failing(errUnavailable)).client(t, swallow, allIdempotent).UnaryCall(t.Context(), &request{})
	assert.Equal(t, codes.Unavailable, status.Code(err))
}

func BenchmarkUnary(b *testing.B) {
	s := serve(b, failing(nil))
	run := func(name string, client pb.TestServiceClient) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := client.EmptyCall(b.Context(), &pb.Empty{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("plain", s.plainClient(b))
	run("brace", s.client(b, dependency(b, brace.Config{}), allIdempotent))
}
