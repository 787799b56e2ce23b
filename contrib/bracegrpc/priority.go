package bracegrpc

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/brace-go/brace"
)

// UnaryTrustPriority is a [grpc.UnaryServerInterceptor] that gives a handler's
// context the [brace.Priority] in the metadata x-request-priority, as
// [ClientConfig.SendPriority] sends it. The handler's own calls inherit it. A
// value that is not a decimal integer is ignored, and one out of range is clamped.
//
// Any caller can claim any priority, so install it only where you trust them all.
func UnaryTrustPriority(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	return handler(withCallersPriority(ctx), req)
}

// StreamTrustPriority is [UnaryTrustPriority] as a [grpc.StreamServerInterceptor].
func StreamTrustPriority(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return handler(srv, &streamWithContext{stream, withCallersPriority(stream.Context())})
}

func withCallersPriority(ctx context.Context) context.Context {
	values := metadata.ValueFromIncomingContext(ctx, priorityHeader)
	if len(values) == 0 {
		return ctx
	}
	value := strings.Trim(values[0], " \t\"")
	if !decimal.MatchString(value) {
		return ctx
	}
	n, _ := strconv.ParseInt(value, 10, 8) // out of range gives the nearest
	return brace.WithPriority(ctx, brace.Priority(n))
}

// decimal checks the whole value, since ParseInt stops reading at an overflow.
var decimal = regexp.MustCompile(`^[+-]?[0-9]+$`)

// withPriorityMetadata replaces any priority that was copied from an incoming
// call's metadata, which nobody has chosen to trust.
func withPriorityMetadata(ctx context.Context) context.Context {
	md, ok := metadata.FromOutgoingContext(ctx)
	if !ok {
		md = metadata.MD{}
	}
	md.Set(priorityHeader, strconv.Itoa(int(brace.PriorityOf(ctx))))
	return metadata.NewOutgoingContext(ctx, md)
}
