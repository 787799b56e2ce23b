package bracehttp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/brace-go/brace"
)

// responseBody is the body of a successful attempt, which lasts until it ends.
type responseBody struct {
	io.ReadCloser
	attempt *attempt
	release func()
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.attempt.stream.read(b.ReadCloser, p)
	if err == nil {
		return n, nil
	}
	if err != io.EOF { //nolint:errorlint // a Reader ends with io.EOF itself
		err = b.explain(err)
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
	if a.unsafe {
		return brace.NoRetry(err) // the write has happened
	}
	return err
}

func (b *responseBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}

func (b *responseBody) end() {
	b.attempt.end()
	b.release()
}

// drain reads and closes the body of a failed response, which frees its
// connection for the retry, and returns a copy.
func drain(resp *http.Response, maxBytes int, maxTime time.Duration) io.ReadCloser {
	body := resp.Body
	if body == http.NoBody {
		return body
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
		return io.NopCloser(bytes.NewReader(kept))
	case errors.As(err, new(*http.MaxBytesError)):
		err = fmt.Errorf("%w: it is longer than MaxErrorBytes (%d)", ErrBodyTruncated, maxBytes)
	case !inTime:
		err = fmt.Errorf("%w: it took longer than DrainTimeout (%v)", ErrBodyTruncated, maxTime)
	default:
		err = fmt.Errorf("%w: %w", ErrBodyTruncated, err)
	}
	// The attempts are over by the time that anyone reads this.
	return io.NopCloser(io.MultiReader(bytes.NewReader(kept), failingReader{brace.NoRetry(err)}))
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }
