package bracegrpc_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

const priorityHeader = "x-request-priority"

var trusting = []grpc.ServerOption{
	grpc.ChainUnaryInterceptor(bracegrpc.UnaryTrustPriority),
	grpc.ChainStreamInterceptor(bracegrpc.StreamTrustPriority),
}

// priorityOnArrival makes a unary call and a stream, which must agree.
func priorityOnArrival(ctx context.Context, t *testing.T, cfg bracegrpc.ClientConfig, opts ...grpc.ServerOption) brace.Priority {
	seen := make(chan brace.Priority, 2)
	client := serve(t, doing(func(ctx context.Context) error {
		md, _ := metadata.FromIncomingContext(ctx)
		assert.NotContains(t, fmt.Sprint(md), "acme", "the tenant was sent")
		seen <- brace.PriorityOf(ctx)
		return nil
	}), opts...).client(t, dependency(t, brace.Config{}), cfg)
	ctx = brace.WithTenant(ctx, "acme")

	_, err := client.UnaryCall(ctx, &request{})
	require.NoError(t, err)
	_, err = download(ctx, client)
	require.NoError(t, err)
	priority := <-seen
	assert.Equal(t, priority, <-seen)
	return priority
}

func TestPriorityCrossesAHopOnlyIfBothSidesAgree(t *testing.T) {
	ctx, sending := brace.WithPriority(t.Context(), brace.PriorityBackground), bracegrpc.ClientConfig{SendPriority: true}
	assert.Equal(t, brace.PriorityBackground, priorityOnArrival(ctx, t, sending, trusting...))
	assert.Equal(t, brace.PriorityNormal, priorityOnArrival(ctx, t, sending))
	assert.Equal(t, brace.PriorityNormal, priorityOnArrival(ctx, t, bracegrpc.ClientConfig{}, trusting...))

	forwarded := metadata.AppendToOutgoingContext(t.Context(), priorityHeader, "127")
	assert.Equal(t, brace.PriorityNormal, priorityOnArrival(forwarded, t, sending, trusting...))
}

func TestTrustedPriorityIsClampedAndJunkIsIgnored(t *testing.T) {
	for value, want := range map[string]brace.Priority{
		"8": 8, "  -4  ": -4, `"+3"`: 3, "128": 127, "-99999999999999999999": -128,
		"": 0, "high": 0, "1.5": 0, "0x10": 0, "999x": 0, "99999999999999999999x": 0,
	} {
		ctx := metadata.AppendToOutgoingContext(t.Context(), priorityHeader, value)
		assert.Equal(t, want, priorityOnArrival(ctx, t, bracegrpc.ClientConfig{}, trusting...), value)
	}
}
