package bracegrpc_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func send(s serverStream, numbers ...byte) error {
	for _, n := range numbers {
		if err := s.Send(&item{Payload: &pb.Payload{Body: []byte{n}}}); err != nil {
			return err
		}
	}
	return nil
}

// receive reads a stream to its end. A clean one is a nil error.
func receive(s interface{ Recv() (*item, error) }) (numbers []byte, _ error) {
	for {
		m, err := s.Recv()
		if errors.Is(err, io.EOF) {
			return numbers, nil
		} else if err != nil {
			return numbers, err
		}
		numbers = append(numbers, m.GetPayload().GetBody()...)
	}
}

func download(ctx context.Context, client pb.TestServiceClient, opts ...grpc.CallOption) ([]byte, error) {
	s, err := client.StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{}, opts...)
	if err != nil {
		return nil, err
	}
	return receive(s)
}

func hang(s serverStream, _ int) error {
	<-s.Context().Done()
	return s.Context().Err()
}

func TestStreamThatBreaksAfterMessagesIsNotRestarted(t *testing.T) {
	svc := &service{stream: func(s serverStream, _ int) error { return errors.Join(send(s, 1, 2), errUnavailable) }}
	got, err := download(t.Context(), serve(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent))

	assert.Equal(t, []byte{1, 2}, got)
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, 1, svc.count())
}

func TestStreamIsRetriedBeforeItsFirstMessage(t *testing.T) {
	svc := &service{stream: func(s serverStream, run int) error {
		if run < 3 {
			s.SetTrailer(metadata.Pairs("from", "failure"))
			return errUnavailable
		}
		s.SetTrailer(metadata.Pairs("from", "success"))
		return send(s, 1, 2)
	}}
	var trailer metadata.MD
	var finishes []error
	got, err := download(t.Context(), serve(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent),
		grpc.Trailer(&trailer), grpc.OnFinish(func(err error) { finishes = append(finishes, err) }))

	require.NoError(t, err)
	assert.Equal(t, []byte{1, 2}, got)
	assert.Equal(t, []string{"success"}, trailer.Get("from"))
	assert.Equal(t, []error{nil}, finishes)
}

func TestUndeclaredStreamIsNotRepeatedEvenWithAKey(t *testing.T) {
	svc := &service{stream: func(s serverStream, _ int) error {
		s.SetTrailer(metadata.Pairs("why", "busy"))
		return errUnavailable
	}}
	client := serve(t, svc).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{})
	s, err := client.StreamingOutputCall(brace.WithIdempotencyKey(t.Context(), "k"), &pb.StreamingOutputCallRequest{})
	require.NoError(t, err, "as in plain gRPC, the server's error comes from Recv")

	_, err = s.Recv()
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, []string{"busy"}, s.Trailer().Get("why"))
	assert.Equal(t, []string{"k"}, svc.keys())
	header, err := s.Header()
	assert.NoError(t, err)
	assert.Empty(t, header)
	assert.Error(t, s.Context().Err(), "as in plain gRPC, it ends with the stream")
}

func TestStreamWithNoConnectionIsRetried(t *testing.T) {
	d := dependency(t, brace.Config{})
	client := unreachable().client(t, d, bracegrpc.ClientConfig{})
	_, downloadErr := download(t.Context(), client)
	_, duplexErr := client.FullDuplexCall(t.Context())

	for _, err := range []error{downloadErr, duplexErr} {
		assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
		assert.True(t, brace.NotSent(err))
	}
	assert.EqualValues(t, 6, d.Stats().Attempts)
}

func TestTimeoutBoundsOnlyAStreamsSetUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := &service{stream: func(s serverStream, _ int) error {
			for n := range byte(60) {
				if err := send(s, n); err != nil {
					return err
				}
				time.Sleep(time.Second)
			}
			return nil
		}}
		d := dependency(t, brace.Config{Timeout: time.Second, Deadline: 5 * time.Second})
		stallOnce := grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string,
			streamer grpc.Streamer, opts ...grpc.CallOption,
		) (grpc.ClientStream, error) {
			if brace.Attempt(ctx) == 1 {
				<-ctx.Done()
			}
			return streamer(ctx, desc, cc, method, opts...)
		})
		start := time.Now()
		got, err := download(t.Context(), serveInBubble(t, svc).client(t, d, allIdempotent, stallOnce))

		require.NoError(t, err)
		assert.Len(t, got, 60)
		assert.Equal(t, 61*time.Second, time.Since(start).Round(time.Second))
		assert.EqualValues(t, 1, d.Stats().Timeouts)
	})
}

func TestCallersDeadlineBoundsTheWholeStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := &service{stream: func(s serverStream, run int) error {
			deadline, _ := s.Context().Deadline()
			assert.Equal(t, time.Minute, time.Until(deadline))
			_ = send(s, 1)
			return hang(s, run)
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := download(ctx, serveInBubble(t, svc).client(t, dependency(t, brace.Config{Timeout: time.Second}), allIdempotent))

		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestClientStreamGetsItsReplyAndTrailer(t *testing.T) {
	bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
	client := serve(t, &service{}).client(t, bulkhead, bracegrpc.ClientConfig{})
	for range 20 { // each needs the permit of the one before
		s, err := client.StreamingInputCall(t.Context())
		require.NoError(t, err)
		require.NoError(t, errors.Join(s.Send(&pb.StreamingInputCallRequest{}), s.Send(&pb.StreamingInputCallRequest{})))

		got, err := s.CloseAndRecv()
		require.NoError(t, err)
		require.EqualValues(t, 2, got.GetAggregatedPayloadSize())
		require.Equal(t, []string{"yes"}, s.Trailer().Get("checked"))
	}
}

func TestDuplexStreamIsNotRetriedOnceOpen(t *testing.T) {
	svc := failing(errUnavailable)
	s, err := serve(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent).FullDuplexCall(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.Send(&pb.StreamingOutputCallRequest{}))

	_, err = receive(s)
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, 1, svc.count())
}

func TestReceiverCanStartBeforeTheRequestIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := &service{stream: func(s serverStream, _ int) error { return send(s, 7) }}
		conn := serveInBubble(t, svc).dial(t, intercept(dependency(t, brace.Config{}), allIdempotent)...)
		open := func(ctx context.Context) grpc.ClientStream {
			s, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, pb.TestService_StreamingOutputCall_FullMethodName)
			require.NoError(t, err)
			return s
		}

		s := open(t.Context())
		time.AfterFunc(time.Second, func() { assert.NoError(t, s.SendMsg(&pb.StreamingOutputCallRequest{})) })
		got, err := receive(&grpc.GenericClientStream[request, item]{ClientStream: s})
		assert.NoError(t, err)
		assert.Equal(t, []byte{7}, got)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, codes.DeadlineExceeded, status.Code(open(ctx).RecvMsg(&item{})))
	})
}

func TestStreamThatFailsAfterSetUpCounts(t *testing.T) {
	for name, c := range map[string]struct {
		end      error
		after    time.Duration
		failures uint64
	}{
		"unavailable":            {errUnavailable, 0, 1},
		"long after the timeout": {errUnavailable, time.Minute, 1},
		"internal":               {status.Error(codes.Internal, "oops"), 0, 1},
		"the server's timeout":   {status.Error(codes.DeadlineExceeded, "slow"), 0, 1},
		"a clean end":            {nil, 0, 0},
		"a proper answer":        {status.Error(codes.NotFound, "gone"), 0, 0},
		"throttled":              {withRetryInfo(t, codes.ResourceExhausted, time.Second), 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, classified := fragile(t), 0
				cfg := bracegrpc.ClientConfig{Classify: func(a bracegrpc.Attempt) brace.Verdict { classified++; return a.Verdict }}
				_, err := download(t.Context(), serveInBubble(t, &service{stream: func(s serverStream, _ int) error {
					_ = send(s, 1)
					time.Sleep(c.after)
					return c.end
				}}).client(t, d, cfg))

				assert.Equal(t, status.Code(c.end), status.Code(err))
				assert.Equal(t, c.failures, d.Stats().Failures)
				assert.Equal(t, c.failures > 0, d.Stats().State == brace.StateOpen)
				assert.LessOrEqual(t, classified, 1)
			})
		})
	}
}

func TestStreamsThatAllFailAfterSetUpOpenTheDefaultBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := &service{stream: func(s serverStream, _ int) error { return errors.Join(send(s, 1), errUnavailable) }}
		client := serveInBubble(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent)
		refused := false
		for range 40 {
			_, err := download(t.Context(), client)
			refused = refused || errors.Is(err, brace.ErrBreakerOpen)
			time.Sleep(100 * time.Millisecond)
		}
		assert.True(t, refused)
	})
}

func TestStreamThatItsCallerEndsDoesNotCount(t *testing.T) {
	for name, leave := range map[string]func(context.CancelFunc, *grpc.ClientConn){
		"cancel":   func(cancel context.CancelFunc, _ *grpc.ClientConn) { cancel() },
		"deadline": func(context.CancelFunc, *grpc.ClientConn) {},
		"close":    func(_ context.CancelFunc, conn *grpc.ClientConn) { _ = conn.Close() },
	} {
		synctest.Test(t, func(t *testing.T) {
			d := fragile(t)
			conn := serveInBubble(t, &service{stream: sendOneAndHang}).dial(t, intercept(d, allIdempotent)...)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			time.AfterFunc(time.Second, func() { leave(cancel, conn) })

			_, err := download(ctx, pb.NewTestServiceClient(conn))

			assert.Error(t, err, name)
			assert.Zero(t, d.Stats().Failures, name)
			assert.Equal(t, brace.StateClosed, d.Stats().State, name)
		})
	}
}
