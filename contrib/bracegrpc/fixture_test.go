package bracegrpc_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	keyHeader = "idempotency-key"
	pushback  = "grpc-retry-pushback-ms"
)

type (
	request      = pb.SimpleRequest
	reply        = pb.SimpleResponse
	item         = pb.StreamingOutputCallResponse
	serverStream = pb.TestService_StreamingOutputCallServer
)

var (
	errUnavailable = status.Error(codes.Unavailable, "try later")
	allIdempotent  = bracegrpc.ClientConfig{Idempotent: []string{"*"}}
)

// service is gRPC's own test service. Its handlers are told which run this is, from 1.
type service struct {
	pb.UnimplementedTestServiceServer
	unary  func(ctx context.Context, run int) (*reply, error)
	stream func(s serverStream, run int) error

	mu   sync.Mutex
	runs []metadata.MD
}

func failing(err error) *service {
	return &service{
		unary:  func(context.Context, int) (*reply, error) { return nil, err },
		stream: func(serverStream, int) error { return err },
	}
}

func (s *service) record(ctx context.Context) int {
	md, _ := metadata.FromIncomingContext(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs = append(s.runs, md)
	return len(s.runs)
}

func (s *service) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.runs)
}

// keys returns every idempotency key that reached a handler.
func (s *service) keys() (keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, md := range s.runs {
		keys = append(keys, md.Get(keyHeader)...)
	}
	return keys
}

func (*service) EmptyCall(context.Context, *pb.Empty) (*pb.Empty, error) { return &pb.Empty{}, nil }

func (s *service) UnaryCall(ctx context.Context, _ *request) (*reply, error) {
	return s.unary(ctx, s.record(ctx))
}

func (s *service) CacheableUnaryCall(ctx context.Context, req *request) (*reply, error) {
	return s.UnaryCall(ctx, req)
}

func (s *service) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, stream serverStream) error {
	return s.stream(stream, s.record(stream.Context()))
}

// StreamingInputCall answers with the number of messages that it got.
func (s *service) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	s.record(stream.Context())
	for n := int32(0); ; n++ {
		if _, err := stream.Recv(); err != nil {
			stream.SetTrailer(metadata.Pairs("checked", "yes"))
			return stream.SendAndClose(&pb.StreamingInputCallResponse{AggregatedPayloadSize: n})
		}
	}
}

// FullDuplexCall waits for one message, and then acts as a server stream.
func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	return s.StreamingOutputCall(nil, stream)
}

type server struct {
	*grpc.Server
	address string
	dialer  grpc.DialOption
}

func serve(t testing.TB, svc pb.TestServiceServer, opts ...grpc.ServerOption) server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return server{serveOn(t, listener, svc, opts), listener.Addr().String(), grpc.WithNoProxy()}
}

// serveInBubble is for tests of time: a real socket would hold synctest's clock still.
func serveInBubble(t testing.TB, svc pb.TestServiceServer, opts ...grpc.ServerOption) server {
	return serveAfter(t, 0, svc, opts...)
}

// serveAfter is serveInBubble for a server that refuses connections at first.
func serveAfter(t testing.TB, delay time.Duration, svc pb.TestServiceServer, opts ...grpc.ServerOption) server {
	listener, up := bufconn.Listen(1<<16), time.Now().Add(delay)
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		if time.Now().Before(up) {
			return nil, net.ErrClosed
		}
		return listener.DialContext(ctx)
	}
	return server{serveOn(t, listener, svc, opts), "memory", grpc.WithContextDialer(dial)}
}

func serveOn(t testing.TB, listener net.Listener, svc pb.TestServiceServer, opts []grpc.ServerOption) *grpc.Server {
	s := grpc.NewServer(append(opts, grpc.WaitForHandlers(true))...)
	pb.RegisterTestServiceServer(s, svc)
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(s.Stop)
	return s
}

// unreachable returns a server to which every dial fails.
func unreachable() server {
	return server{address: "nowhere", dialer: grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
		return nil, net.ErrClosed
	})}
}

func (s server) dial(t testing.TB, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+s.address,
		append(opts, s.dialer, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s server) plainClient(t testing.TB) pb.TestServiceClient {
	return pb.NewTestServiceClient(s.dial(t))
}

// client puts any interceptors in inner inside ours.
func (s server) client(t testing.TB, p brace.Policy, cfg bracegrpc.ClientConfig, inner ...grpc.DialOption) pb.TestServiceClient {
	return pb.NewTestServiceClient(s.dial(t, append(intercept(p, cfg), inner...)...))
}

func intercept(p brace.Policy, cfg bracegrpc.ClientConfig) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(bracegrpc.UnaryClientInterceptor(p, cfg)),
		grpc.WithChainStreamInterceptor(bracegrpc.StreamClientInterceptor(p, cfg)),
		grpc.WithDisableRetry(),
	}
}

// dependency returns the standard chain, with pauses too short to wait for.
func dependency(t testing.TB, cfg brace.Config) *brace.Dependency {
	cfg.Name, cfg.Retry.BaseDelay = "backend", time.Microsecond
	d, err := brace.New(cfg)
	require.NoError(t, err)
	return d
}

func withKey(ctx context.Context, keys ...string) context.Context {
	for _, key := range keys {
		ctx = metadata.AppendToOutgoingContext(ctx, keyHeader, key)
	}
	return ctx
}

func withRetryInfo(t testing.TB, code codes.Code, pause time.Duration) error {
	s, err := status.New(code, "wait").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(pause)})
	require.NoError(t, err)
	return s.Err()
}

// detail returns err's detail of type T, or nil.
func detail[T any](err error) *T {
	for _, d := range status.Convert(err).Details() {
		if found, ok := d.(*T); ok {
			return found
		}
	}
	return nil
}
