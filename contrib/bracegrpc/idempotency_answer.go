package bracegrpc

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// An answer is all that a unary handler says.
type answer struct {
	reply           any
	err             error
	header, trailer metadata.MD
}

// runHeld runs handler, and sends nothing.
func runHeld(ctx context.Context, method string, req any, handler grpc.UnaryHandler) *answer {
	held := &heldStream{method: method}
	reply, err := handler(grpc.NewContextWithServerTransportStream(ctx, held), req)
	held.mu.Lock()
	defer held.mu.Unlock()
	return &answer{reply, asAnswer(err), held.header.Copy(), held.trailer.Copy()}
}

// send forbids the retry of a stored error, since it would only be replayed.
// Setting metadata fails only if the client is gone.
func (a *answer) send(ctx context.Context, stored bool) (any, error) {
	if a.err != nil && stored {
		a.trailer.Set(pushbackTrailer, "-1")
	}
	_ = grpc.SetHeader(ctx, a.header)
	_ = grpc.SetTrailer(ctx, a.trailer)
	return a.reply, a.err
}

// heldStream is the [grpc.ServerTransportStream] of a keyed call's handler.
type heldStream struct {
	method string

	mu              sync.Mutex
	header, trailer metadata.MD
}

func (s *heldStream) Method() string                  { return s.method }
func (s *heldStream) SetHeader(md metadata.MD) error  { return s.add(&s.header, md) }
func (s *heldStream) SendHeader(md metadata.MD) error { return s.add(&s.header, md) }
func (s *heldStream) SetTrailer(md metadata.MD) error { return s.add(&s.trailer, md) }

func (s *heldStream) add(to *metadata.MD, md metadata.MD) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	*to = metadata.Join(*to, md)
	return nil
}
