package bracehttp

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// maxAwaitedBody is the longest body that is read before the handler runs.
const maxAwaitedBody = 64 << 10

// withTimeoutAfterBody returns a context that ends timeout after r's body does,
// and the body to use in place of r's.
func withTimeoutAfterBody(ctx context.Context, r *http.Request, timeout time.Duration) (context.Context, io.ReadCloser, context.CancelFunc) {
	body := r.Body
	switch {
	case body == nil || r.ContentLength == 0:
	case r.ContentLength > 0 && r.ContentLength <= maxAwaitedBody && r.Header.Get("Expect") == "":
		// Most requests end here, and have their deadline before any queue or
		// outbound call needs it. With Expect, reading would accept the request.
		body = awaitBody(body, r.ContentLength)
	default:
		late, cancel := newLateDeadline(ctx, timeout)
		return late, &upload{ReadCloser: body, unread: r.ContentLength, ended: late.start}, cancel
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, body, cancel
}

// awaitBody reads n bytes ahead, and returns a body that reads as the first would have.
func awaitBody(body io.ReadCloser, n int64) io.ReadCloser {
	head, err := io.ReadAll(io.LimitReader(body, n))
	rest := io.Reader(body)
	if err != nil {
		rest = failingReader{err} // HTTP/1 reports a truncated body only once
	}
	return readAgain(head, rest, body)
}

// An upload is a request's body that reports its end. It counts bytes because
// a decoder may stop at the last one, and never see io.EOF.
type upload struct {
	io.ReadCloser
	unread int64 // negative if the length is not known
	ended  func()
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if u.unread -= int64(n); u.unread == 0 || err != nil {
		u.ended()
	}
	return n, err
}

// A lateDeadline is a context whose timeout begins with start.
//
// Its values come from the parent and not from ended. Otherwise derived contexts
// would attach themselves to ended, and report a timeout as a cancellation.
type lateDeadline struct {
	context.Context
	ended    context.Context
	timeout  time.Duration
	timer    *time.Timer
	deadline atomic.Pointer[time.Time] // nil until start
}

func newLateDeadline(parent context.Context, timeout time.Duration) (*lateDeadline, context.CancelFunc) {
	ended, end := context.WithCancelCause(parent)
	timer := time.AfterFunc(forever, func() { end(context.DeadlineExceeded) })
	timer.Stop() // until start
	return &lateDeadline{Context: parent, ended: ended, timeout: timeout, timer: timer}, func() {
		timer.Stop()
		end(nil)
	}
}

func (c *lateDeadline) start() {
	if deadline := time.Now().Add(c.timeout); c.deadline.CompareAndSwap(nil, &deadline) {
		c.timer.Reset(c.timeout)
	}
}

func (c *lateDeadline) Deadline() (time.Time, bool) {
	inherited, ok := c.Context.Deadline()
	if own := c.deadline.Load(); own != nil && (!ok || own.Before(inherited)) {
		return *own, true
	}
	return inherited, ok
}

func (c *lateDeadline) Done() <-chan struct{} { return c.ended.Done() }

func (c *lateDeadline) Err() error {
	err := c.ended.Err()
	if err != nil && errors.Is(context.Cause(c.ended), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }
