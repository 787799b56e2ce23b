package bracehttp

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
)

// Streaming marks the requests made with the returned context as having long
// responses, such as downloads and server-sent events. The policy's timeout and
// deadline then bound only the wait for the headers.
//
// The body lasts until ctx ends, or until one Read has waited for idle, which
// fails with [brace.ErrTimeout]. An idle of 0 or less sets no such limit. A
// stream holds its bulkhead permit until it is closed or has ended.
func Streaming(ctx context.Context, idle time.Duration) context.Context {
	return context.WithValue(ctx, streamingKey{}, &streaming{idle: idle})
}

// FailStream reports that a stream has failed although its status was 200, as one does that
// carries an error event. The failure counts for the breaker, for the endpoint and in Stats.
// The stream is not retried.
//
// ctx must come from [Streaming], and the report is about the last response that came with
// it, so give each stream its own. Call FailStream before closing the body. It does nothing
// after that, if err is nil, if the caller has left, or if the failure has been counted.
func FailStream(ctx context.Context, err error) {
	mark, ok := streamingOf(ctx)
	if !ok || err == nil {
		return
	}
	if body := mark.latest.Load(); body != nil && body.attempt.caller.Err() == nil {
		body.fail(brace.NoRetry(err)) // An SDK's error may hold the 200, and pass for an answer.
	}
}

// streaming is what [Streaming] puts in a context.
type streaming struct {
	idle   time.Duration
	latest atomic.Pointer[responseBody]
}

type streamingKey struct{}

func streamingOf(ctx context.Context) (mark *streaming, ok bool) {
	mark, ok = ctx.Value(streamingKey{}).(*streaming)
	return mark, ok
}

// A stream is a request's context that can outlive its attempt. A nil one, which
// ordinary requests have, does nothing.
type stream struct {
	*streaming
	ctx                       context.Context
	cancel                    context.CancelCauseFunc
	leaveAttempt, leaveCaller func() bool

	idleTimer *time.Timer // runs only during a Read; nil if idle sets no limit
	finished  atomic.Bool // It was ended only because it was over.
}

func newStream(attempt, caller context.Context, mark *streaming) (context.Context, *stream) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(attempt))
	follow := func(leader context.Context) func() bool {
		return context.AfterFunc(leader, func() { cancel(context.Cause(leader)) })
	}
	s := &stream{
		streaming:    mark,
		ctx:          ctx,
		cancel:       cancel,
		leaveAttempt: follow(attempt),
		leaveCaller:  follow(caller),
	}
	if s.idle > 0 {
		s.idleTimer = time.AfterFunc(forever, func() {
			cancel(asNetError(&brace.Error{Reason: brace.ErrTimeout, Err: fmt.Errorf("the stream was idle for %v", s.idle), Attempts: 1}))
		})
		s.idleTimer.Stop()
	}
	return ctx, s
}

// keep lets the stream go on, with its permits, when its attempt ends.
func (s *stream) keep(attempt context.Context) {
	if s != nil {
		brace.Outlast(attempt, s.ctx)
		s.detach()
	}
}

func (s *stream) detach() {
	if s != nil {
		s.leaveAttempt()
	}
}

// deliver shows [FailStream] the body that the caller gets, unless its status has said no.
func (s *stream) deliver(body *responseBody, status int) {
	if s != nil && status < http.StatusMultipleChoices {
		body.reportable = true
		s.latest.Store(body)
	}
}

func (s *stream) read(body io.Reader, p []byte) (int, error) {
	if s != nil && s.idleTimer != nil {
		s.idleTimer.Reset(s.idle)
		defer s.idleTimer.Stop()
	}
	return body.Read(p)
}

// explain returns why the stream was ended, if it was. HTTP/2 says only
// "context canceled".
func (s *stream) explain(err error) error {
	if s != nil && s.ctx.Err() != nil && !s.finished.Load() {
		return context.Cause(s.ctx)
	}
	return err
}

func (s *stream) end() {
	if s != nil {
		s.leaveAttempt()
		s.leaveCaller()
		if s.ctx.Err() == nil {
			s.finished.Store(true)
		}
		s.cancel(nil)
	}
}
