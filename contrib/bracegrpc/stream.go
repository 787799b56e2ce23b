package bracegrpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/brace-go/brace"
)

// StreamClientInterceptor runs the set-up of each stream under p, by the rules
// of [UnaryClientInterceptor]. It panics if p is nil or cfg is not valid.
//
// A server stream is set up when the server's headers or first message arrive,
// and the call that starts it waits for that: see [ClientConfig.QuietStreams].
// A client or bidirectional stream is set up once it is open on a connection.
//
// From then on only the caller's context bounds the stream, and p does not
// restart it, so no message is ever delivered twice. If the server or the network
// then fails it, that counts in p's Stats and for its breaker; the caller's own
// deadline does not. It keeps its bulkhead permit until it ends.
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
		s := &clientStream{
			call: call, policy: p, ctx: ctx, desc: desc, streamer: streamer,
			ready: make(chan struct{}), wire: wireStream{cancel: func() {}}, release: func() {},
		}
		if desc.ClientStreams {
			if s.setUp(nil); s.err != nil {
				return nil, s.err
			}
		}
		return s, nil
	}
}

// A clientStream with a single request is set up when that is given to SendMsg,
// so that every attempt can send it and nothing has to be buffered.
type clientStream struct {
	call     *call
	policy   brace.Policy
	ctx      context.Context
	desc     *grpc.StreamDesc
	streamer grpc.Streamer

	ready      chan struct{} // closed after set-up, which writes the next four
	wire       wireStream
	attemptCtx context.Context
	release    func()
	err        error // why set-up failed

	ended   sync.Once
	failure error // why it ended, or nil; written under ended
}

// A wireStream is one attempt's stream.
type wireStream struct {
	grpc.ClientStream
	cancel   context.CancelFunc
	finished context.Context // done when gRPC has finished the stream; the cause says how
}

var errSetUpPanicked = status.Error(codes.Internal, "bracegrpc: the stream's set-up panicked")

func (s *clientStream) setUp(request any) {
	s.err = errSetUpPanicked // stands if Open does not return
	defer func() {
		if s.err != nil {
			s.end(s.err)
		} else {
			context.AfterFunc(s.wire.finished, func() { s.end(context.Cause(s.wire.finished)) })
		}
		close(s.ready)
	}()
	attemptCtx, release, err := brace.Open(s.ctx, s.policy, func(ctx context.Context) (context.Context, error) {
		s.wire.cancel() // the previous attempt's
		if err := s.attempt(ctx, request); err != nil {
			s.wire.cancel()
			return nil, s.call.classify(ctx, err, false)
		}
		brace.Outlast(ctx, s.wire.finished)
		return ctx, nil
	})
	s.attemptCtx, s.release, s.err = attemptCtx, release, withStatus(err)
}

// attempt opens s.wire, which the attempt's context can end only until it is set up.
func (s *clientStream) attempt(ctx context.Context, request any) error {
	ctx = s.call.outgoing(ctx)
	lasting, cancel := context.WithCancel(s.ctx)
	finished, finish := context.WithCancelCause(context.Background())
	s.wire = wireStream{cancel: cancel, finished: finished}
	opts := s.call.nextAttempt(func(err error) { finish(cmp.Or(err, io.EOF)) })

	detach := context.AfterFunc(ctx, cancel)
	stream, err := s.streamer(withValues{lasting, context.WithoutCancel(ctx)}, s.desc, s.call.conn, s.call.method, opts...)
	if err == nil && !s.desc.ClientStreams {
		err = s.ask(stream, request)
	}
	s.wire.ClientStream = stream
	if !detach() && (err == nil || status.Code(err) == codes.Canceled) {
		return cutShort(ctx.Err(), stream != nil && !s.desc.ClientStreams)
	}
	return err
}

func cutShort(why error, awaitingHeaders bool) error {
	message := why.Error() + " before the stream was set up"
	if awaitingHeaders && errors.Is(why, context.DeadlineExceeded) {
		message += "; if its server may be silent for that long, list it in ClientConfig.QuietStreams"
	}
	return status.Error(codeOf(why), message)
}

// ask sends the request, and waits for the server to accept it.
func (s *clientStream) ask(stream grpc.ClientStream, request any) error {
	if request != nil {
		if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	if err := stream.CloseSend(); err != nil || s.call.quiet.has(s.call.method) {
		return err
	}
	if header, err := stream.Header(); header != nil || err != nil {
		return err
	}
	// Without headers there can be no message, only a status.
	if err := stream.RecvMsg(new(emptypb.Empty)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// end reports how the stream ended, and frees what it holds. nil and io.EOF are
// a clean end.
func (s *clientStream) end(err error) {
	s.ended.Do(func() {
		switch {
		case s.err != nil:
			s.failure = s.err // the policy has seen it
		case err != nil && !errors.Is(err, io.EOF):
			if s.failure = s.mark(err); !callerLeft(s.ctx) {
				brace.FailResult(s.attemptCtx, s.failure)
			}
		}
		s.wire.cancel()
		s.release()
		s.call.finish(s.failure)
	})
}

// mark classifies an error that came after set-up.
func (s *clientStream) mark(err error) error { return withStatus(s.call.classify(s.ctx, err, false)) }

// callerLeft reports whether ctx has ended. The server was sent its deadline,
// and may act on that just before our own timer does.
func callerLeft(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= time.Millisecond
}

func (s *clientStream) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// await lets a receiver start before another goroutine has sent the request.
func (s *clientStream) await() error {
	select {
	case <-s.ready:
	case <-s.ctx.Done():
	}
	if !s.isReady() {
		return withStatus(s.ctx.Err())
	}
	return s.err
}

func (s *clientStream) SendMsg(m any) error {
	if !s.isReady() {
		// As in plain gRPC, a server's error is left for RecvMsg.
		if s.setUp(m); !brace.NotSent(s.err) {
			return nil
		}
	}
	if s.err != nil {
		return s.err
	}
	return s.wire.SendMsg(m)
}

func (s *clientStream) CloseSend() error {
	if !s.isReady() {
		s.setUp(nil)
	}
	if s.err == nil {
		return s.wire.CloseSend()
	}
	return nil
}

func (s *clientStream) RecvMsg(m any) error {
	if err := s.await(); err != nil {
		return err
	}
	err := s.wire.RecvMsg(m)
	if err != nil || !s.desc.ServerStreams {
		s.end(err)
	}
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	// The mark is for a retry or guard around the whole stream.
	marked := s.failure
	if !errors.Is(marked, err) { // an inner interceptor has changed it
		marked = s.mark(err)
	}
	noteGiveUp(s.ctx, marked)
	return marked
}

func (s *clientStream) Header() (metadata.MD, error) {
	if s.await() == nil {
		return s.wire.Header()
	}
	return nil, nil // RecvMsg has the error, as in plain gRPC
}

func (s *clientStream) Trailer() metadata.MD {
	if !s.isReady() {
		return nil
	}
	if s.err == nil {
		return s.wire.Trailer()
	}
	_, trailer, _ := s.call.last.received()
	return trailer
}

func (s *clientStream) Context() context.Context {
	if s.isReady() && s.err == nil {
		return s.wire.Context()
	}
	return s.ctx
}

// withValues has the lifetime of one context and the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any { return c.values.Value(key) }
