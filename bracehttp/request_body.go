package bracehttp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// requestBody gives each attempt its own reader of the request's body, and sees
// that the caller's is closed once, whether or not any attempt runs.
type requestBody struct {
	req   *http.Request
	taken atomic.Bool // an attempt has req.Body, and its Base will close it
	once  *recording  // set if there is a body but no GetBody
	// failed is set if there is a GetBody, and reading one of the bodies has failed.
	failed atomic.Bool
}

func newRequestBody(req *http.Request, limit int) requestBody {
	if !hasBody(req) || req.GetBody != nil {
		return requestBody{req: req}
	}
	if req.ContentLength > int64(limit) {
		limit = 0 // it cannot fit, so keep none of it
	}
	return requestBody{req: req, once: &recording{source: req.Body, limit: limit}}
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func (b *requestBody) open() (io.ReadCloser, error) {
	switch {
	case b.once != nil:
		return b.once.open()
	case !hasBody(b.req):
		return b.req.Body, nil
	case !b.taken.Swap(true):
		return b.watch(b.req.Body), nil
	}
	body, err := b.req.GetBody()
	if err != nil {
		return nil, fmt.Errorf("bracehttp: getting the request's body again: %w", err)
	}
	return b.watch(body), nil
}

var nopCloser = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// inMemory reports whether body is one that [http.NewRequest] makes from bytes or a string.
func inMemory(body io.ReadCloser) bool {
	if reflect.TypeOf(body) != nopCloser {
		return false
	}
	switch reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return true
	}
	return false
}

// watch has a failure to read body noted. One in memory cannot fail, and net/http sends it
// in fewer packets if it knows the type.
func (b *requestBody) watch(body io.ReadCloser) io.ReadCloser {
	if body == nil || body == http.NoBody || inMemory(body) {
		return body
	}
	return &watchedBody{ReadCloser: body, failed: &b.failed}
}

type watchedBody struct {
	io.ReadCloser
	failed *atomic.Bool
	closed atomic.Bool
}

func (w *watchedBody) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && !w.closed.Load() {
		w.failed.Store(true)
	}
	return n, err
}

func (w *watchedBody) Close() error {
	w.closed.Store(true)
	return w.ReadCloser.Close()
}

// rewind follows a failed attempt, and reports whether another can have the body.
func (b *requestBody) rewind() bool { return b.once == nil || b.once.rewind() }

// broken reports whether reading the caller's body has failed.
func (b *requestBody) broken() bool { return b.failed.Load() || (b.once != nil && b.once.broken()) }

// finish follows the last attempt.
func (b *requestBody) finish() {
	switch {
	case b.once != nil:
		b.once.finish()
	case hasBody(b.req) && !b.taken.Swap(true):
		_ = b.req.Body.Close()
	}
}

// A recording keeps the start of a read-once body as it is sent. It never reads
// ahead, since the source may be a pipe that waits for the response.
//
// Only the current playback may read, and the lock is not held while it reads
// the source. The source is closed once there is no current playback and there
// can be no other.
type recording struct {
	source io.ReadCloser
	limit  int

	mu      sync.Mutex
	current *playback
	kept    []byte
	err     error // how the source ended
	reading bool  // a Read of the source is under way
	spent   bool  // there can be no further playback
	closed  bool

	readStart time.Time     // of the Read that is under way
	waited    time.Duration // in the Reads that the last playback has finished
}

type playback struct {
	*recording
	offset int // into kept
}

var errBodySpent = errors.New("bracehttp: the request's body cannot be sent again; set GetBody, or raise MaxReplayBytes")

func (r *recording) open() (io.ReadCloser, error) {
	if !r.rewind() {
		return nil, errBodySpent
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current, r.waited = &playback{recording: r}, 0
	return r.current, nil
}

func (r *recording) rewind() (ok bool) {
	r.change(func() {
		r.stopPlayback()
		ok = !r.spent
	})
	return ok
}

// stopPlayback gives up on a source that is being read: only closing it can end
// that Read, and net/http waits for it.
func (r *recording) stopPlayback() { r.current, r.spent = nil, r.spent || r.reading }

func (r *recording) finish() { r.change(func() { r.spent = true }) }

func (r *recording) broken() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err != nil && !errors.Is(r.err, io.EOF)
}

// sourceWait returns how long the last playback has waited for the source, and
// whether it got to the end.
func (r *recording) sourceWait() (waited time.Duration, finished bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reading {
		return r.waited + time.Since(r.readStart), false
	}
	return r.waited, r.err != nil
}

// change runs f under the lock, then closes the source if its time has come.
func (r *recording) change(f func()) {
	r.mu.Lock()
	f()
	due := r.spent && r.current == nil && !r.closed
	r.closed = r.closed || due
	reading := r.reading
	r.mu.Unlock()

	switch {
	case due && reading:
		go r.source.Close() // an inbound request's body does not close until its Read ends
	case due:
		_ = r.source.Close()
	}
}

func (p *playback) Read(b []byte) (n int, err error) {
	fromSource := false
	p.change(func() {
		switch {
		case p.current != p:
			err = http.ErrBodyReadAfterClose
		case p.offset < len(p.kept):
			n = copy(b, p.kept[p.offset:])
			p.offset += n
		case p.err != nil:
			err = p.err
		default:
			p.reading, p.readStart, fromSource = true, time.Now(), true
		}
	})
	if !fromSource {
		return n, err
	}

	n, err = p.source.Read(b)
	p.change(func() {
		p.waited += time.Since(p.readStart)
		if p.reading = false; p.current == p {
			p.err = err // otherwise we closed it ourselves
		}
		p.spent = p.spent || n > p.limit-len(p.kept) || err != nil && !errors.Is(err, io.EOF)
		if p.spent {
			p.kept = nil
		} else {
			p.kept = append(p.kept, b[:n]...)
		}
		p.offset = len(p.kept)
	})
	return n, err
}

func (p *playback) Close() error {
	p.change(func() {
		if p.current == p {
			p.stopPlayback()
		}
	})
	return nil
}
