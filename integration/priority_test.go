package integration_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func TestPriorityTravelsFromHTTPThroughGRPCToHTTP(t *testing.T) {
	trusting := func(h http.HandlerFunc) (url string) {
		server := httptest.NewServer(bracehttp.TrustPriority(h))
		t.Cleanup(server.Close)
		return server.URL
	}
	client := &http.Client{Transport: bracehttp.NewTransport(brace.Chain(), bracehttp.TransportConfig{SendPriority: true})}
	t.Cleanup(client.CloseIdleConnections)

	arrived := make(chan brace.Priority, 1)
	stockURL := trusting(func(_ http.ResponseWriter, r *http.Request) { arrived <- brace.PriorityOf(r.Context()) })

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(bracegrpc.UnaryTrustPriority))
	pb.RegisterTestServiceServer(server, &ordersServer{hop: new(hop), stock: client, stockURL: stockURL})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(bracegrpc.UnaryClientInterceptor(brace.Chain(), bracegrpc.ClientConfig{SendPriority: true})))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	frontendURL := trusting(func(w http.ResponseWriter, r *http.Request) {
		if _, err := pb.NewTestServiceClient(conn).EmptyCall(r.Context(), &pb.Empty{}); err != nil {
			bracehttp.WriteError(w, err)
		}
	})

	for _, priority := range []brace.Priority{brace.PriorityBackground, brace.PriorityNormal, brace.PriorityCritical} {
		_, err := get(brace.WithPriority(context.Background(), priority), client, frontendURL)
		require.NoError(t, err)
		assert.Equal(t, priority, <-arrived)
	}
}
