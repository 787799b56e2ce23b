package integration_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

// A shop is three servers on loopback, and a client of the first:
//
//	client -HTTP-> frontend -gRPC-> orders -HTTP-> stock
//
// Each of the three callers may make three attempts, of an hour each.
type shop struct {
	*metrics
	frontend, orders, stock hop

	client *http.Client
	url    string
}

// A hop records the requests that one server handles.
type hop struct {
	mu       sync.Mutex
	timeLeft []time.Duration // on arrival; negative if there was no deadline
	running  int
}

func (h *hop) enter(ctx context.Context) (leave func()) {
	deadline, _ := ctx.Deadline()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timeLeft = append(h.timeLeft, time.Until(deadline))
	h.running++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.running--
	}
}

func (h *hop) seen() (timeLeft []time.Duration, running int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.timeLeft, h.running
}

// newShop has the stock server answer its nth request, from 1, with a status.
func newShop(t *testing.T, answer func(ctx context.Context, n int) int) *shop {
	s := &shop{metrics: newMetrics(t)}
	stockURL := serveHTTP(t, &s.stock, func(w http.ResponseWriter, r *http.Request) {
		requests, _ := s.stock.seen()
		w.WriteHeader(answer(r.Context(), len(requests)))
	})
	orders := s.dialOrders(t, serveGRPC(t, &ordersServer{hop: &s.orders, stock: s.httpClient(t, "stock"), stockURL: stockURL}))
	s.url = serveHTTP(t, &s.frontend, func(w http.ResponseWriter, r *http.Request) {
		if _, err := orders.EmptyCall(r.Context(), &pb.Empty{}); err != nil {
			bracehttp.WriteError(w, err)
		}
	})
	s.client = s.httpClient(t, "frontend")
	return s
}

func (s *shop) dependency(t *testing.T, name string) *brace.Dependency {
	d, err := s.telemetry.New(brace.Config{
		Name: name, Timeout: time.Hour,
		Retry: brace.RetryConfig{BaseDelay: 20 * time.Millisecond, Jitter: brace.NoJitter},
	})
	require.NoError(t, err)
	return d
}

func (s *shop) httpClient(t *testing.T, name string) *http.Client {
	eager := bracehttp.TransportConfig{RetryStatuses: []int{502, 503, 504}} // only being told holds it back
	client := &http.Client{Transport: bracehttp.NewTransport(s.dependency(t, name), eager)}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func (s *shop) dialOrders(t *testing.T, address string) pb.TestServiceClient {
	cfg := bracegrpc.ClientConfig{Idempotent: []string{pb.TestService_EmptyCall_FullMethodName}}
	conn, err := grpc.NewClient(address,
		grpc.WithChainUnaryInterceptor(bracegrpc.UnaryClientInterceptor(s.dependency(t, "orders"), cfg)),
		grpc.WithDisableRetry(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTestServiceClient(conn)
}

func serveHTTP(t *testing.T, h *hop, handle http.HandlerFunc) (url string) {
	recorded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer h.enter(r.Context())()
		handle(w, r)
	})
	server := httptest.NewServer(bracehttp.Deadline(bracehttp.DeadlineConfig{})(bracehttp.RetryGuard(recorded)))
	t.Cleanup(server.Close)
	return server.URL
}

func serveGRPC(t *testing.T, orders *ordersServer) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(bracegrpc.UnaryRetryGuard))
	pb.RegisterTestServiceServer(server, orders)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

type ordersServer struct {
	pb.UnimplementedTestServiceServer
	hop      *hop
	stock    *http.Client
	stockURL string
}

func (o *ordersServer) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	defer o.hop.enter(ctx)()
	_, err := get(ctx, o.stock, o.stockURL)
	return &pb.Empty{}, err
}

// get returns the status, or 0 if there was no answer, and why the call failed.
func get(ctx context.Context, client *http.Client, url string) (status int, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	return resp.StatusCode, bracehttp.ResponseError(resp)
}
