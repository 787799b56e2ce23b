package bracehttp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/neterr"
)

// responseBody is the body of a successful attempt, which lasts until it ends.
type responseBody struct {
	io.ReadCloser
	attempt *attempt
	release func()

	delivered time.Time
	inRead    time.Duration // the rest of the time since delivered was the caller's
	closed    atomic.Bool
}

func (b *responseBody) Read(p []byte) (int, error) {
	start := time.Since(b.delivered)
	n, err := b.attempt.stream.read(b.ReadCloser, p)
	if err != io.EOF { //nolint:errorlint // a Reader ends with io.EOF itself
		b.inRead += time.Since(b.delivered) - start
		if err == nil {
			return n, nil
		}
		if err = b.explain(err); b.serverIsToBlame(err) {
			brace.FailResult(b.attempt.ctx, err)
		}
	}
	b.end()
	return n, err
}

func (b *responseBody) explain(err error) error {
	a := b.attempt
	if a.stream != nil {
		err = a.stream.explain(err)
	} else if errors.Is(a.ctx.Err(), context.DeadlineExceeded) && a.req.Context().Err() == nil {
		err = &brace.Error{Reason: brace.ErrTimeout, Err: err, Attempts: 1}
	}
	switch {
	case a.unsafe && !a.declaredSafe.Load():
		return brace.NoRetry(err) // the write has happened
	case isCauseOf(a.req.Context(), err) && brace.VerdictOf(err) != brace.Verdict{}:
		return brace.Mark(err, brace.Verdict{}) // that mark is another call's
	}
	return err
}

// serverIsToBlame reports whether a Read failed through no doing of the caller's,
// who may have left, closed the body, broken the upload or read too slowly.
func (b *responseBody) serverIsToBlame(err error) bool {
	a := b.attempt
	if b.closed.Load() || a.req.Context().Err() != nil || a.body.broken() {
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
	return b.ReadCloser.Close()
}

func (b *responseBody) end() {
	b.attempt.end()
	b.release()
}

// drain reads and closes the body of a failed response, which frees its
// connection for the retry, and returns what it kept and a body that reads that.
func drain(resp *http.Response, maxBytes int, maxTime time.Duration) ([]byte, io.ReadCloser) {
	body := resp.Body
	if body == http.NoBody {
		return nil, body
	}
	// Closing interrupts a Read. A context of our own would too, but every
	// successful request would pay for it.
	timer := time.AfterFunc(maxTime, func() { _ = body.Close() })
	kept, err := io.ReadAll(http.MaxBytesReader(nil, body, int64(maxBytes)))
	inTime := timer.Stop()
	if inTime {
		_ = body.Close()
	}

	switch {
	case err == nil:
		return kept, io.NopCloser(bytes.NewReader(kept))
	case errors.As(err, new(*http.MaxBytesError)):
		err = fmt.Errorf("%w: it is longer than MaxErrorBytes (%d)", ErrBodyTruncated, maxBytes)
	case !inTime:
		err = fmt.Errorf("%w: it took longer than DrainTimeout (%v)", ErrBodyTruncated, maxTime)
	default:
		err = fmt.Errorf("%w: %w", ErrBodyTruncated, err)
	}
	// The attempts are over by the time that anyone reads this.
	return kept, io.NopCloser(io.MultiReader(bytes.NewReader(kept), failingReader{brace.NoRetry(err)}))
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }
