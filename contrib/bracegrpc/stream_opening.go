package bracegrpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/brace-go/brace"
)

// maxSends bounds the openings of a stream, since the policy counts attempts only within one.
const maxSends = 3

// An opening is one call through the policy, and the stream on the wire that it gives. If
// that fails before the caller has had anything from it, another opening may take its place.
type opening struct {
	*clientStream
	earlier error // the failure of the opening before this one

	ready      chan struct{} // closed after set-up, which writes the next five
	wire       *wireStream
	attemptCtx context.Context
	release    func()
	err        error // why set-up failed
	panicked   any

	ended   sync.Once
	failure error // why it ended, or nil; written under ended
}

func (s *clientStream) newOpening(earlier error) *opening {
	return &opening{clientStream: s, earlier: earlier, ready: make(chan struct{}), wire: &wireStream{cancel: func() {}}, release: func() {}}
}

// setUpInBackground leaves a panic for await, so that it reaches the caller.
func (o *opening) setUpInBackground() {
	defer close(o.ready)
	defer func() { o.panicked = recover() }()
	o.setUp()
}

// await lets a receiver start before another goroutine has sent the request.
func (o *opening) await() error {
	select {
	case <-o.ready:
	case <-o.ctx.Done():
		if !o.started.Load() {
			return callerLeftError(o.ctx.Err())
		}
		<-o.ready
	}
	if o.panicked != nil {
		panic(o.panicked)
	}
	return o.err
}

var errSetUpPanicked = status.Error(codes.Internal, "bracegrpc: the stream's set-up panicked")

func (o *opening) setUp() {
	o.err = errSetUpPanicked // stands if Open does not return
	defer func() {
		if o.err != nil {
			o.end(o.err)
		} else {
			context.AfterFunc(o.wire.finished, func() { o.end(context.Cause(o.wire.finished)) })
		}
	}()
	ctx, before := o.ctx, o.call.last
	if o.key != "" {
		ctx = brace.WithIdempotencyKey(ctx, o.key) // The policy may have made it, and would make another.
	}
	err := o.call.whenReady(ctx, o.policy, o.open)
	if o.earlier != nil && o.call.last == before {
		o.err = o.earlier // The policy would not retry.
	} else {
		o.err = o.call.errorForCaller(o.ctx, err)
	}
}

// open shows the policy an earlier opening's failure as the first attempt, so that it is the
// policy that decides on a retry, pays for it and pauses.
func (o *opening) open(ctx context.Context) (err error) {
	earlier := o.earlier
	o.attemptCtx, o.release, err = brace.Open(ctx, o.policy, func(ctx context.Context) (context.Context, error) {
		if failure := earlier; failure != nil {
			earlier = nil
			v := brace.VerdictOf(failure)
			v.Outcome = brace.Neutral // It has been counted.
			return nil, brace.Mark(failure, v)
		}
		o.wire.cancel() // the previous attempt's
		if err := o.attempt(ctx); err != nil {
			o.wire.cancel()
			return nil, o.call.classify(ctx, err, false)
		}
		brace.Outlast(ctx, o.wire.finished)
		return context.WithoutCancel(ctx), nil // The stream's end cancels it, which would pass for the caller's doing.
	})
	return err
}

// attempt opens o.wire, which the attempt's context can end only until it is set up.
func (o *opening) attempt(ctx context.Context) (err error) {
	o.key, _ = brace.IdempotencyKey(ctx)
	ctx = o.call.outgoing(ctx)
	lasting, cancel := context.WithCancel(o.ctx)
	finished, finish := context.WithCancelCause(context.Background())
	w := &wireStream{cancel: cancel, finished: finished}
	o.wire = w
	opts := o.call.nextAttempt(func(err error) { finish(cmp.Or(err, io.EOF)) })

	detach := context.AfterFunc(ctx, func() {
		if !callerLeft(o.ctx) { // Otherwise it ends by itself, and gRPC says why.
			cancel()
		}
	})
	w.ClientStream, err = o.streamer(withValues{lasting, context.WithoutCancel(ctx)}, o.desc, o.call.conn, o.call.method, opts...)
	if err == nil && !o.desc.ClientStreams {
		err = o.send()
	}
	if err == nil && !o.desc.ServerStreams {
		err = unlessClean(w.endedEarly()) // A single reply is not slow by design.
	}
	if !detach() && (err == nil || (status.Code(err) == codes.Canceled && o.ctx.Err() == nil)) {
		return status.Error(codeOf(ctx.Err()), ctx.Err().Error()+" before the stream was set up")
	}
	if err != nil || o.desc.ClientStreams || o.call.quiet.has(o.call.method) {
		return err
	}
	return w.failsSoon(ctx)
}

// send sends the single request, and lets the caller go on.
func (o *opening) send() error {
	w := o.wire
	if o.request != nil {
		if err := unlessClean(w.SendMsg(o.request)); err != nil {
			return err
		}
	}
	if err := w.CloseSend(); err != nil {
		return err
	}
	w.answered = make(chan struct{})
	go w.awaitAnswer()

	o.mu.Lock()
	o.onWire = w.ClientStream
	o.mu.Unlock()
	o.sends++
	if o.sends > 1 {
		return nil
	}
	if m, ok := o.request.(proto.Message); ok && o.call.declaredIdempotent() {
		o.request = proto.Clone(m) // The caller may change its own before a retry.
	}
	close(o.sent)
	return nil
}

// end reports how the stream ended, and frees what it holds. nil and io.EOF are
// a clean end.
func (o *opening) end(err error) {
	o.ended.Do(func() {
		failedLate := o.err == nil && unlessClean(err) != nil
		o.failure = o.err // The policy has seen it.
		if failedLate {
			o.failure = o.mark(err)
			if !callerLeft(o.ctx) && o.call.failed.own == nil {
				brace.FailResult(o.attemptCtx, o.failure)
			}
		}
		o.wire.cancel()
		o.release()
		if !failedLate || !o.reopen() {
			defer o.endLife()
			o.call.finish(o.failure)
		}
	})
}

// reopen starts another opening in place of this one, which has failed, if it may.
func (o *opening) reopen() bool {
	v := brace.VerdictOf(o.failure)
	if o.desc.ClientStreams || v.Retry != brace.Retryable || v.GaveUp || callerLeft(o.ctx) {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.committed:
		return false
	case o.sends >= maxSends:
		v.GaveUp = true
		o.failure = withStatus(brace.Mark(&brace.Error{Reason: brace.ErrRetriesExhausted, Err: o.failure, Attempts: o.sends}, v))
		return false
	}
	o.current = o.newOpening(o.failure)
	go o.current.setUpInBackground()
	return true
}

// callerLeft reports whether ctx has ended. The server was sent its deadline,
// and may act on that just before our own timer does.
func callerLeft(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || (ok && time.Until(deadline) <= time.Millisecond)
}

func unlessClean(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
