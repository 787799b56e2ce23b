package bracehttp_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// short is a time limit that a test waits out. No test needs work to fit in it.
	short = 40 * time.Millisecond
	// ample is a time limit that only a broken test reaches.
	ample = 30 * time.Second
)

// wire is a test on one version of HTTP.
type wire struct {
	*testing.T
	protoMajor int
	protocols  http.Protocols
	base       *http.Transport
}

func newWire(t *testing.T, protoMajor int) *wire {
	w := &wire{T: t, protoMajor: protoMajor}
	w.protocols.SetHTTP1(protoMajor == 1)
	w.protocols.SetUnencryptedHTTP2(protoMajor == 2)
	w.base = &http.Transport{Protocols: &w.protocols, MaxIdleConnsPerHost: 100}
	t.Cleanup(w.base.CloseIdleConnections)
	return w
}

func onBothProtocols(t *testing.T, test func(t *wire)) {
	t.Run("HTTP1", func(t *testing.T) { test(newWire(t, 1)) })
	t.Run("HTTP2", func(t *testing.T) { test(newWire(t, 2)) })
}

// run starts a subtest with connections of its own.
func (t *wire) run(name string, test func(t *wire)) {
	t.Run(name, func(sub *testing.T) { test(newWire(sub, t.protoMajor)) })
}

// origin is a loopback server that remembers what reached it.
type origin struct {
	*httptest.Server
	conns atomic.Int32

	mu      sync.Mutex
	headers []http.Header
}

// serve gives the n-th request to the n-th handler, and the rest to the last.
func (t *wire) serve(handlers ...http.HandlerFunc) *origin {
	o := new(origin)
	o.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, t.protoMajor, r.ProtoMajor)
		o.mu.Lock()
		o.headers = append(o.headers, r.Header.Clone())
		handler := handlers[min(len(o.headers), len(handlers))-1]
		o.mu.Unlock()
		handler(w, r)
	}))
	o.Config.Protocols = &t.protocols
	o.Config.ErrorLog = log.New(io.Discard, "", 0)
	o.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			o.conns.Add(1)
		}
	}
	o.Start()
	t.Cleanup(func() {
		o.CloseClientConnections()
		o.Close()
	})
	return o
}

// saw returns the header's value in each request so far.
func (o *origin) saw(header string) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	values := make([]string, len(o.headers))
	for i, h := range o.headers {
		values[i] = h.Get(header)
	}
	return values
}

func (o *origin) requests() int { return len(o.saw("")) }

// answer replies with a status, its text as the body, and pairs of header name and value.
func answer(status int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, http.StatusText(status))
	}
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // or HTTP/1 would not notice that the client left
	<-r.Context().Done()
}

func dropReply(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	panic(http.ErrAbortHandler)
}

// beginThen sends the headers and "start", and leaves the rest to next.
func beginThen(status int, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "start")
		_ = http.NewResponseController(w).Flush()
		next(w, r)
	}
}

// dependency is brace.New, with hardly any backoff and no timeout to speak of unless cfg sets them.
func dependency(t testing.TB, cfg brace.Config) *brace.Dependency {
	cfg.Name = "origin"
	if cfg.Timeout == 0 && !cfg.DisableTimeout {
		cfg.Timeout = ample
	}
	if cfg.Retry.BaseDelay == 0 {
		cfg.Retry.BaseDelay, cfg.Retry.MaxDelay = time.Microsecond, time.Microsecond
	}
	dep, err := brace.New(cfg)
	require.NoError(t, err)
	return dep
}

// persistent has a short timeout, and repeats a read until a busy machine lets one attempt meet it.
func persistent(t testing.TB) *brace.Dependency {
	return dependency(t, brace.Config{
		Timeout:       short,
		Retry:         brace.RetryConfig{MaxAttempts: 500, Budget: brace.NewBudget(brace.BudgetConfig{Unlimited: true})},
		Breaker:       brace.BreakerConfig{Disabled: true},
		AdaptiveLimit: brace.AdaptiveLimitConfig{Disabled: true},
		Bulkhead:      brace.BulkheadConfig{MaxConcurrent: 10},
	})
}

func (t *wire) client(p brace.Policy) *http.Client {
	return t.clientWith(p, bracehttp.TransportConfig{})
}

func (t *wire) clientWith(p brace.Policy, cfg bracehttp.TransportConfig) *http.Client {
	if cfg.Base == nil {
		cfg.Base = t.base
	}
	return &http.Client{Transport: bracehttp.NewTransport(p, cfg)}
}

func (t *wire) defaultClient() *http.Client { return t.client(dependency(t, brace.Config{})) }

func newRequest(ctx context.Context, method, url string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	return req
}

// reply is a finished call.
type reply struct {
	status  int
	header  http.Header
	body    string
	err     error // from Do
	readErr error
	failure error // err, or else ResponseError
}

func fetch(c *http.Client, req *http.Request) reply {
	resp, err := c.Do(req)
	if err != nil {
		return reply{err: err, failure: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(body), nil, err, bracehttp.ResponseError(resp)}
}

func (t *wire) get(c *http.Client, url string, header ...string) reply {
	return fetch(c, newRequest(t.Context(), http.MethodGet, url, nil, header...))
}

func (t *wire) post(c *http.Client, url string, body io.Reader, header ...string) reply {
	return fetch(c, newRequest(t.Context(), http.MethodPost, url, body, header...))
}

// open returns a response whose body is still to be read.
func (t *wire) open(ctx context.Context, c *http.Client, url string) io.ReadCloser {
	resp, err := c.Do(newRequest(ctx, http.MethodGet, url, nil))
	require.NoError(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp.Body
}

func (t *wire) wantStatus(status int, got reply) {
	t.Helper()
	require.NoError(t, got.err)
	assert.NoError(t, got.readErr)
	assert.Equal(t, status, got.status)
}

func eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, ample, time.Millisecond)
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// closeCounter counts how often a body is closed.
type closeCounter struct {
	io.Reader
	closes atomic.Int32
}

func (c *closeCounter) Close() error {
	c.closes.Add(1)
	return nil
}

// handlerAsBase answers without a socket, for tests too large for one.
func handlerAsBase(h http.HandlerFunc) http.RoundTripper {
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if req = req.Clone(req.Context()); req.Body == nil {
			req.Body = http.NoBody
		}
		defer req.Body.Close()
		w := httptest.NewRecorder()
		h(w, req)
		return w.Result(), nil
	})
}

// runTwice is a user's policy that knows nothing of verdicts.
var runTwice = brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
	_ = fn(ctx)
	return fn(ctx)
})
