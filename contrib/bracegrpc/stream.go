package bracegrpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/brace-go/brace"
)

// StreamClientInterceptor runs the set-up of each stream under p, by the rules
// of [UnaryClientInterceptor]. It panics if p is nil or cfg is not valid.
//
// A stream opens as soon as it has a connection, and has sent its request if it is a server
// stream. From then on only the caller's context bounds it, however long it is silent. If
// the server or the network fails it, that counts in p's Stats and for its breaker; the
// caller's own deadline does not. It keeps its bulkhead permit until it ends.
//
// A server stream that is safe to repeat is retried until its caller has had a message or
// asked for the headers, so nothing is delivered twice. Its attempt waits for the headers
// in the background, for a second or half of its time, whichever is less. A failure after
// that is counted, and starts another call through p, unless the request has been sent
// three times.
//
// A key is sent, but does not make a stream safe to repeat, since [Idempotency]
// cannot replay one.
func StreamClientInterceptor(p brace.Policy, cfg ClientConfig) grpc.StreamClientInterceptor {
	c := newClient(p, cfg)
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string,
		streamer grpc.Streamer, opts ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		ctx, call := c.begin(ctx, cc, method, opts)
		call.streamsRequests = desc.ClientStreams
		s := &clientStream{call: call, policy: p, ctx: ctx, desc: desc, streamer: streamer, sent: make(chan struct{})}
		s.life, s.endLife = context.WithCancel(ctx)
		s.current = s.newOpening(nil)
		if desc.ClientStreams {
			s.started.Store(true)
			s.current.setUp()
			close(s.current.ready)
			if s.current.err != nil {
				return nil, s.current.err
			}
		}
		return s, nil
	}
}

// A clientStream is a stream as its caller sees it. One with a single request is set up
// when that is given to SendMsg, so that every attempt can send it.
type clientStream struct {
	call     *call
	policy   brace.Policy
	ctx      context.Context
	desc     *grpc.StreamDesc
	streamer grpc.Streamer

	life    context.Context // ends with the stream
	endLife context.CancelFunc

	started atomic.Bool
	sent    chan struct{} // closed once the single request has gone

	// These belong to the latest opening.
	request any
	sends   int
	key     string

	mu        sync.Mutex
	current   *opening
	onWire    grpc.ClientStream // the last that the request went on
	committed bool              // The caller has had something from current, so no other may follow.
}

func (s *clientStream) latest() *opening {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// commit keeps the stream to o, and reports false if another has taken its place.
func (s *clientStream) commit(o *opening) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.committed = s.committed || s.current == o
	return s.current == o
}

// start returns once the request has gone, or with the reason why it has not.
func (s *clientStream) start(request any) error {
	s.request = request
	o := s.latest()
	go o.setUpInBackground()
	select {
	case <-s.sent:
	case <-o.ready:
	}
	if isClosed(s.sent) {
		return nil // As in plain gRPC, a server's error is left for RecvMsg.
	}
	return o.await()
}

func (s *clientStream) SendMsg(m any) error {
	if !s.started.Swap(true) {
		return s.start(m)
	}
	o := s.latest()
	if err := o.await(); err != nil {
		return err
	}
	return o.wire.SendMsg(m)
}

func (s *clientStream) CloseSend() error {
	if s.desc.ClientStreams {
		return s.latest().wire.CloseSend()
	}
	if !s.started.Swap(true) {
		_ = s.start(nil) // RecvMsg has the error.
	}
	return nil
}

func (s *clientStream) RecvMsg(m any) error {
	o := s.latest()
	if err := o.await(); err != nil {
		return err
	}
	err := o.wire.receive(m)
	if err == nil && !s.commit(o) {
		return s.RecvMsg(m)
	}
	if err != nil || !s.desc.ServerStreams {
		o.end(err)
	}
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	if s.latest() != o {
		return s.RecvMsg(m)
	}
	// The mark is for a retry or guard around the whole stream.
	marked := o.failure
	if !errors.Is(marked, err) { // an inner interceptor has changed it
		marked = s.mark(err)
	}
	noteGiveUp(s.ctx, marked)
	return marked
}

// mark classifies an error that came after set-up.
func (s *clientStream) mark(err error) error {
	return s.call.errorForCaller(s.ctx, s.call.classify(s.ctx, err, false))
}

func (s *clientStream) Header() (metadata.MD, error) {
	o := s.latest()
	if o.await() != nil {
		return nil, nil // RecvMsg has the error, as in plain gRPC
	}
	if err := o.wire.endedEarly(); err != nil {
		o.end(err)
	}
	if !s.commit(o) {
		return s.Header()
	}
	return o.wire.Header()
}

func (s *clientStream) Trailer() metadata.MD {
	o := s.latest()
	if !isClosed(o.ready) {
		return nil
	}
	if o.err == nil {
		return o.wire.Trailer()
	}
	_, trailer, _ := s.call.last.received()
	return trailer
}

func (s *clientStream) Context() context.Context {
	s.mu.Lock()
	o, onWire := s.current, s.onWire
	s.mu.Unlock()
	switch {
	case s.desc.ClientStreams:
		return o.wire.Context()
	case onWire == nil:
		return s.life
	default:
		return withValues{s.life, context.WithoutCancel(onWire.Context())} // It must outlast an attempt that fails.
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// withValues has the lifetime of one context and the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any { return c.values.Value(key) }
