package bracegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func Example() {
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	address := listen(server)
	defer server.Stop()

	inventory, err := brace.New(brace.Config{Name: "inventory", Timeout: 2 * time.Second})
	if err != nil {
		log.Panic(err)
	}
	cfg := bracegrpc.ClientConfig{Idempotent: []string{"/grpc.health.v1.Health/*"}}
	conn, err := grpc.NewClient(address,
		grpc.WithChainUnaryInterceptor(bracegrpc.UnaryClientInterceptor(inventory, cfg)),
		grpc.WithChainStreamInterceptor(bracegrpc.StreamClientInterceptor(inventory, cfg)),
		grpc.WithDisableRetry(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	client, ctx := healthpb.NewHealthClient(conn), context.Background()

	answer, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
	fmt.Println(answer.GetStatus(), err)

	inventory.Breaker().ForceOpen()
	_, err = client.Check(ctx, &healthpb.HealthCheckRequest{})
	fmt.Println(status.Code(err), errors.Is(err, brace.ErrBreakerOpen), brace.NotSent(err))
	// Output:
	// SERVING <nil>
	// Unavailable true true
}

func ExampleIdempotency() {
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(
			bracegrpc.UnaryRetryGuard,
			bracegrpc.Idempotency(bracegrpc.IdempotencyConfig{Scope: authenticatedCaller}),
		),
		grpc.ChainStreamInterceptor(bracegrpc.StreamRetryGuard),
	)
	pb.RegisterTestServiceServer(server, charging())
	address := listen(server)
	defer server.Stop()

	payments, err := brace.New(brace.Config{Name: "payments", SendKeys: true})
	if err != nil {
		log.Panic(err)
	}
	conn, err := grpc.NewClient(address,
		grpc.WithChainUnaryInterceptor(bracegrpc.UnaryClientInterceptor(payments, bracegrpc.ClientConfig{})),
		grpc.WithDisableRetry(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	)
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()

	for _, order := range []string{"order-1", "order-1", "order-2"} {
		var header metadata.MD
		ctx := brace.WithIdempotencyKey(context.Background(), order)
		charge, err := pb.NewTestServiceClient(conn).UnaryCall(ctx, &pb.SimpleRequest{}, grpc.Header(&header))
		fmt.Println(order, charge.GetUsername(), header.Get("idempotent-replayed"), err)
	}
	// Output:
	// order-1 charge 1 [] <nil>
	// order-1 charge 1 [true] <nil>
	// order-2 charge 2 [] <nil>
}

// authenticatedCaller stands for reading what an authentication interceptor found.
func authenticatedCaller(context.Context) string { return "shop" }

func listen(server *grpc.Server) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String()
}
