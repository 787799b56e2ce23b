package bracegrpc_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
)

func sendOneAndHang(s serverStream, run int) error {
	_ = send(s, 1)
	return hang(s, run)
}

// These use no timeout, which would free the permit anyway.
func TestStreamReadToItsEndHasFreedItsPermit(t *testing.T) {
	for name, tt := range map[string]struct {
		stream func(serverStream, int) error
		option grpc.CallOption
		code   codes.Code
	}{
		"with messages":    {func(s serverStream, _ int) error { return send(s, 1, 2) }, grpc.EmptyCallOption{}, codes.OK},
		"with none":        {failing(nil).stream, grpc.EmptyCallOption{}, codes.OK},
		"failed in set-up": {failing(errUnavailable).stream, grpc.EmptyCallOption{}, codes.Unavailable},
		"broken later": {
			func(s serverStream, _ int) error { return errors.Join(send(s, 1), errUnavailable) }, grpc.EmptyCallOption{}, codes.Unavailable,
		},
		"message too large": {sendOneAndHang, grpc.MaxCallRecvMsgSize(1), codes.ResourceExhausted},
	} {
		t.Run(name, func(t *testing.T) {
			bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
			_, err := download(t.Context(), serve(t, &service{stream: tt.stream}).client(t, bulkhead, allIdempotent), tt.option)
			assert.Equal(t, tt.code, status.Code(err), "%v", err)
			assert.Zero(t, bulkhead.Usage().InUse)
		})
	}
}

func TestAbandonedStreamFreesItsPermit(t *testing.T) {
	type duplex struct {
		pb.TestService_FullDuplexCallClient
		conn   *grpc.ClientConn
		cancel context.CancelFunc
	}
	for name, abandon := range map[string]func(duplex){
		"cancelled":         func(s duplex) { s.cancel() },
		"connection closed": func(s duplex) { _ = s.conn.Close() },
		"send failed":       func(s duplex) { _ = s.SendMsg("not a message") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
				policy := brace.Chain(bulkhead, brace.NewTimeout(time.Hour))
				conn := serveInBubble(t, &service{stream: hang}).dial(t, intercept(policy, allIdempotent)...)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				s, err := pb.NewTestServiceClient(conn).FullDuplexCall(ctx)
				require.NoError(t, err)
				time.Sleep(2 * time.Hour)
				require.Equal(t, 1, bulkhead.Usage().InUse, "the permit outlasts the attempt's time")

				abandon(duplex{s, conn, cancel})
				synctest.Wait()
				assert.Zero(t, bulkhead.Usage().InUse)
			})
		})
	}
}

func TestPanicInSetUpFreesThePermit(t *testing.T) {
	bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
	panicking := grpc.WithChainStreamInterceptor(
		func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
			panic("boom")
		})
	client := unreachable().client(t, bulkhead, allIdempotent, panicking)

	assert.PanicsWithValue(t, "boom", func() { _, _ = download(t.Context(), client) })
	assert.Zero(t, bulkhead.Usage().InUse)
}

func TestStreamThatAPolicyRejectsIsClosed(t *testing.T) {
	errRejected := errors.New("rejected")
	bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
	reject := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		return errors.Join(fn(ctx), errRejected)
	})
	closed := make(chan struct{})
	svc := &service{stream: func(s serverStream, run int) error {
		defer close(closed)
		return sendOneAndHang(s, run)
	}}

	_, err := download(t.Context(), serve(t, svc).client(t, brace.Chain(reject, bulkhead), allIdempotent))

	assert.ErrorIs(t, err, errRejected)
	assert.Zero(t, bulkhead.Usage().InUse)
	<-closed
}
