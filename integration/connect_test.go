package integration_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// A connectService is a connect-go server whose first two runs fail, and a
// client of it that goes through classifyRPC.
type connectService struct {
	dep    *brace.Dependency
	client *connect.Client[pb.SimpleRequest, pb.SimpleResponse]
	runs   atomic.Int32
}

var longName = strings.Repeat("name", 1000)

func startConnect(t *testing.T, protocol connect.ClientOption, idempotent bool, fail func() error) *connectService {
	const procedure = pb.TestService_UnaryCall_FullMethodName
	s := new(connectService)
	server := httptest.NewUnstartedServer(connect.NewUnaryHandlerSimple(procedure,
		func(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
			if s.runs.Add(1) < 3 {
				return nil, fail()
			}
			return &pb.SimpleResponse{Username: longName}, nil
		}, connect.WithCompressMinBytes(1<<20)))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	var err error
	s.dep, err = brace.New(brace.Config{Name: "rpc", Timeout: time.Minute, Retry: brace.RetryConfig{BaseDelay: time.Microsecond}})
	require.NoError(t, err)
	transport := bracehttp.NewTransport(s.dep, bracehttp.TransportConfig{
		Base:     server.Client().Transport,
		Classify: classifyRPC(map[string]bool{procedure: idempotent}),
	})
	s.client = connect.NewClient[pb.SimpleRequest, pb.SimpleResponse](&http.Client{Transport: transport}, server.URL+procedure, protocol)
	return s
}

func (s *connectService) call(ctx context.Context) error {
	reply, err := s.client.CallUnary(ctx, connect.NewRequest(&pb.SimpleRequest{ResponseSize: 1}))
	if err == nil && reply.Msg.GetUsername() != longName {
		return errors.New("the reply was damaged")
	}
	return err
}

func onEachRPCProtocol(t *testing.T, test func(*testing.T, connect.ClientOption)) {
	for name, protocol := range map[string]connect.ClientOption{
		"Connect": connect.WithClientOptions(), "gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(),
	} {
		t.Run(name, func(t *testing.T) { test(t, protocol) })
	}
}

func withCode(code connect.Code) func() error {
	return func() error { return connect.NewError(code, errors.New("no")) }
}

func TestConnectCallIsRetriedOnlyIfThatIsSafe(t *testing.T) {
	onEachRPCProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		for name, fail := range map[string]func() error{
			"unavailable": withCode(connect.CodeUnavailable),
			"reset":       func() error { panic(http.ErrAbortHandler) },
		} {
			assert.NoError(t, startConnect(t, protocol, true, fail).call(t.Context()), name)
			assert.NoError(t, startConnect(t, protocol, false, fail).call(brace.WithIdempotencyKey(t.Context(), "k")), name)

			write := startConnect(t, protocol, false, fail)
			assert.Error(t, write.call(t.Context()), name)
			assert.EqualValues(t, 1, write.runs.Load(), name)
			assert.EqualValues(t, 1, write.dep.Stats().Failures, name)
		}
	})
}

func TestConnectErrorKeepsItsCodeAndCountsByIt(t *testing.T) {
	onEachRPCProtocol(t, func(t *testing.T, protocol connect.ClientOption) {
		for code, failures := range map[connect.Code]int{
			connect.CodeUnavailable: 1, connect.CodeDeadlineExceeded: 1, connect.CodeInternal: 1, connect.CodeUnknown: 1, connect.CodeDataLoss: 1,
			connect.CodeNotFound: 0, connect.CodeInvalidArgument: 0, connect.CodeAborted: 0, connect.CodeUnimplemented: 0,
		} {
			s := startConnect(t, protocol, false, withCode(code))
			assert.Equal(t, code, connect.CodeOf(s.call(t.Context())))
			assert.EqualValues(t, 1, s.runs.Load(), code)
			assert.EqualValues(t, failures, s.dep.Stats().Failures, code)
		}
	})
}
