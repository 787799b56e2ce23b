package bracehttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
)

// How much of a failed response is read inside its attempt, and for how long, by default.
const (
	defaultErrorBytes = 1 << 20
	defaultDrainTime  = time.Second
)

// A failedBody is the body of a failed response. Its start is read inside the attempt, which
// usually frees the connection for the retry. If there is more, the connection stays open
// until the next attempt begins, or else for the caller.
//
// A Read cannot be interrupted without closing the body, so the start is read on another
// goroutine. Nothing else reads source until filled is closed. That Read may write the
// response's trailers, so the caller gets a copy of the response.
type failedBody struct {
	received *http.Response // from the Base
	shown    http.Response

	source    responseBody
	closeOnce sync.Once
	closeErr  error
	open      context.Context // ends with source

	stop   atomic.Bool
	filled chan struct{}

	mu     sync.Mutex
	head   bytes.Buffer
	err    error // how the body ends after head; nil if source has more
	closed bool  // by the caller
}

// drain reads the start of a failed response's body into memory, once. final says that no
// retry will follow.
func (a *attempt) drain(final bool) {
	if a.failed != nil || a.resp.Body == http.NoBody {
		return
	}
	open, end := context.WithCancel(context.Background())
	b := &failedBody{received: a.resp, shown: *a.resp, open: open, filled: make(chan struct{})}
	b.source = responseBody{ReadCloser: a.resp.Body, attempt: a, release: end, delivered: time.Now()}
	b.shown.Body, b.shown.Trailer = b, a.resp.Trailer.Clone()
	a.failed, a.resp = b, &b.shown

	maxBytes, maxTime := cmp.Or(a.cfg.MaxErrorBytes, defaultErrorBytes), cmp.Or(a.cfg.DrainTimeout, defaultDrainTime)
	limited := a.cfg.MaxErrorBytes != 0 || a.cfg.DrainTimeout != 0
	// A hedge's context ends with its attempt, so what is not read now is lost.
	if deadline, ok := a.ctx.Deadline(); ok && a.hedged && final && !limited {
		maxTime = time.Until(deadline)
	}
	inTime := b.fillWithin(maxBytes, maxTime)
	if inTime {
		b.shown.Trailer = b.received.Trailer
	}
	switch {
	case !limited && !a.hedged:
	case inTime:
		b.cut(maxBytes, fmt.Errorf("%w: it is longer than MaxErrorBytes (%d)", ErrBodyTruncated, maxBytes))
	default:
		b.cut(maxBytes, fmt.Errorf("%w: it took longer than DrainTimeout (%v)", ErrBodyTruncated, maxTime))
	}
}

// fillWithin reads until the body ends or is longer than maxBytes, and reports whether that
// took no more than maxTime.
func (b *failedBody) fillWithin(maxBytes int, maxTime time.Duration) bool {
	go b.fill(maxBytes)
	timer := time.NewTimer(maxTime)
	defer timer.Stop()
	select {
	case <-b.filled:
		return true
	case <-timer.C:
		b.stop.Store(true)
		return false
	}
}

func (b *failedBody) fill(maxBytes int) {
	defer close(b.filled)
	chunk := make([]byte, 4<<10)
	for total := 0; total <= maxBytes && !b.stop.Load(); {
		n, err := b.readSource(chunk)
		total += n
		b.mu.Lock()
		if b.err == nil {
			b.head.Write(chunk[:n])
			b.err = err
		}
		b.mu.Unlock()
		if err != nil {
			b.closeSource()
			return
		}
	}
}

func (b *failedBody) readSource(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if errors.Is(err, context.Canceled) && b.source.attempt.caller.Err() == nil {
		err = fmt.Errorf("%w: a policy ended its context", ErrBodyTruncated)
	}
	return n, err
}

// cut ends the body with why, unless it has ended within maxBytes.
func (b *failedBody) cut(maxBytes int, why error) {
	b.mu.Lock()
	if b.err == nil || b.head.Len() > maxBytes {
		b.head.Truncate(min(b.head.Len(), maxBytes))
		b.err = brace.NoRetry(why) // The attempts are over by the time that anyone reads this.
	}
	b.mu.Unlock()
	b.closeSource()
}

// start returns what has been read so far. b may be nil.
func (b *failedBody) start() []byte {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return bytes.Clone(b.head.Bytes())
}

// unfinished reports whether more of the body is to come. b may be nil.
func (b *failedBody) unfinished() bool { return b != nil && b.open.Err() == nil }

var errOvertaken = fmt.Errorf("%w: another attempt took its place", ErrBodyTruncated)

// drop gives up the rest of a body that the caller will not get. b may be nil.
func (b *failedBody) drop() {
	if b != nil {
		b.cut(math.MaxInt, errOvertaken)
	}
}

func (b *failedBody) Read(p []byte) (int, error) {
	n, err := b.read(p)
	if err == io.EOF { //nolint:errorlint // A Reader ends with io.EOF itself.
		b.shown.Trailer = b.received.Trailer
	}
	return n, err
}

func (b *failedBody) read(p []byte) (int, error) {
	if n, err := b.readHead(p); n > 0 || err != nil || len(p) == 0 {
		return n, err
	}
	<-b.filled
	if n, err := b.readHead(p); n > 0 || err != nil {
		return n, err
	}
	return b.readSource(p)
}

// readHead returns neither bytes nor an error if source must be asked.
func (b *failedBody) readHead(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.closed:
		return 0, nil // The Base has an error for that.
	case b.head.Len() == 0:
		return 0, b.err
	default:
		return b.head.Read(p)
	}
}

func (b *failedBody) Close() error {
	b.closeSource()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return b.closeErr
}

func (b *failedBody) closeSource() {
	b.stop.Store(true)
	b.closeOnce.Do(func() { b.closeErr = b.source.Close() })
}
