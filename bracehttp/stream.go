package bracehttp

import (
	"context"
	"fmt"
	"io"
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
	return context.WithValue(ctx, streamingKey{}, idle)
}

type streamingKey struct{}

func streamingOf(ctx context.Context) (idle time.Duration, ok bool) {
	idle, ok = ctx.Value(streamingKey{}).(time.Duration)
	return idle, ok
}

// A stream is a request's context that can outlive its attempt. A nil one, which
// ordinary requests have, does nothing.
type stream struct {
	ctx                       context.Context
	cancel                    context.CancelCauseFunc
	leaveAttempt, leaveCaller func() bool

	idle      time.Duration
	idleTimer *time.Timer // runs only during a Read; nil if idle sets no limit
}

func newStream(attempt, caller context.Context, idle time.Duration) (context.Context, *stream) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(attempt))
	follow := func(leader context.Context) func() bool {
		return context.AfterFunc(leader, func() { cancel(context.Cause(leader)) })
	}
	s := &stream{
		ctx:          ctx,
		cancel:       cancel,
		leaveAttempt: follow(attempt),
		leaveCaller:  follow(caller),
		idle:         idle,
	}
	if idle > 0 {
		s.idleTimer = time.AfterFunc(forever, func() {
			cancel(&brace.Error{Reason: brace.ErrTimeout, Err: fmt.Errorf("the stream was idle for %v", idle), Attempts: 1})
		})
		s.idleTimer.Stop()
	}
	return ctx, s
}

// keep lets the stream go on, with its permits, when its attempt ends.
func (s *stream) keep(attempt context.Context) {
	if s != nil {
		brace.Outlast(attempt, s.ctx)
		s.leaveAttempt()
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
	if s != nil && context.Cause(s.ctx) != nil {
		return context.Cause(s.ctx)
	}
	return err
}

func (s *stream) end() {
	if s != nil {
		s.leaveAttempt()
		s.leaveCaller()
		s.cancel(nil)
	}
}
