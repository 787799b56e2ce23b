package bracehttp

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/neterr"
)

// responseBody is the body of an attempt, which lasts until it ends.
type responseBody struct {
	io.ReadCloser
	attempt *attempt
	release func()
	// reportable puts release off until Close, since [FailStream] may follow the last Read.
	reportable bool

	delivered time.Time
	inRead    time.Duration // the rest of the time since delivered was the caller's
	closed    atomic.Bool
}

func (b *responseBody) Read(p []byte) (int, error) {
	start := time.Since(b.delivered)
	n, err := b.attempt.stream.read(b.ReadCloser, p)
	if err == io.EOF { //nolint:errorlint // a Reader ends with io.EOF itself
		b.attempt.end()
		if !b.reportable {
			b.release()
		}
		return n, err
	}
	b.inRead += time.Since(b.delivered) - start
	if err == nil {
		return n, nil
	}
	if err = b.explain(err); b.serverIsToBlame(err) {
		b.fail(err)
	}
	b.end()
	return n, err
}

// fail counts err against the dependency.
func (b *responseBody) fail(err error) {
	ctx := b.attempt.ctx
	if b.attempt.stream != nil {
		ctx = context.WithoutCancel(ctx) // A stream's end cancels it, which would pass for the caller's doing.
	}
	brace.FailResult(ctx, err)
}

// explain returns the Base's own error, unless a time limit of ours caused it, or a policy
// around the client would misread it.
func (b *responseBody) explain(err error) error {
	a := b.attempt
	if a.stream != nil {
		err = a.stream.explain(err)
	} else if errors.Is(a.ctx.Err(), context.DeadlineExceeded) && a.caller.Err() == nil && !b.closed.Load() {
		err = asNetError(&brace.Error{Reason: brace.ErrTimeout, Err: err, Attempts: 1})
	}
	err = a.explainCancel(err)
	written := a.unsafe && !a.declaredSafe.Load()
	// Without a key, New's chain does not repeat a call after these.
	unknownOutcome := neterr.Transient(err) || errors.Is(err, context.Canceled)
	switch foreign := a.speaksForAnother(err); {
	case written && (foreign || !unknownOutcome || a.inKeyedCall() || errors.Is(err, brace.ErrTimeout)):
		return asNetError(brace.NoRetry(err))
	case foreign:
		return asNetError(brace.Mark(err, brace.Verdict{}))
	default:
		return err
	}
}

// serverIsToBlame reports whether a Read failed through no doing of the caller's,
// who may have left, closed the body, broken the upload or read too slowly.
func (b *responseBody) serverIsToBlame(err error) bool {
	a := b.attempt
	if b.closed.Load() || a.caller.Err() != nil || a.body.broken() {
		return false
	}
	timedOut := neterr.Timeout(err)
	if a.stream != nil && timedOut {
		return true // only time in Read counts towards a stream's limit
	}
	total := time.Since(b.delivered)
	return !callerIsToBlame(total-b.inRead, total, timedOut) && !a.uploadWasTooSlow()
}

func (b *responseBody) Close() error {
	b.closed.Store(true)
	defer b.end()
	b.attempt.unread.end() // HTTP/2 waits for the upload to stop.
	return b.ReadCloser.Close()
}

func (b *responseBody) end() {
	b.attempt.end()
	b.release()
}
