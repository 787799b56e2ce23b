package bracehttp_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// cancelable returns a GET, and a function that closes its Cancel.
func cancelable(ctx context.Context, url string) (_ *http.Request, cancel func()) {
	req, canceled := newRequest(ctx, http.MethodGet, url, nil), make(chan struct{})
	req.Cancel = canceled //nolint:staticcheck // It is what is tested.
	return req, func() { close(canceled) }
}

// fragile has a breaker that one failure opens.
func fragile(t testing.TB) *brace.Dependency {
	return dependency(t, brace.Config{Breaker: brace.BreakerConfig{FailureCount: 1, OpenFor: ample}})
}

func TestClosingCancelIsLikeCancellingTheContext(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, ctx := range []context.Context{t.Context(), bracehttp.Streaming(t.Context(), 0)} {
			dep, arrived := fragile(t), make(chan struct{})
			c := t.client(dep)
			o := t.serve(func(w http.ResponseWriter, r *http.Request) { close(arrived); hang(w, r) }, beginThen(200, hang))

			req, cancel := cancelable(ctx, o.URL)
			go func() { <-arrived; cancel() }()
			assert.ErrorIs(t, fetch(c, req).err, context.Canceled, "while it waits for the headers")
			assert.ErrorIs(t, fetch(c, req).err, context.Canceled, "before it is sent")

			req, cancel = cancelable(ctx, o.URL)
			resp, err := c.Do(req)
			require.NoError(t, err)
			cancel()
			_, err = io.ReadAll(resp.Body)
			assert.ErrorIs(t, err, context.Canceled, "while its body is read")
			assert.NoError(t, resp.Body.Close())

			assert.EqualValues(t, 2, dep.Stats().Attempts)
			assert.Zero(t, dep.Stats().Failures)
			assert.Equal(t, brace.StateClosed, dep.Stats().State)
		}
	})
}

func TestClosingCancelEndsAPause(test *testing.T) {
	t := newWire(test, 1)
	req, cancel := cancelable(brace.Patient(t.Context()), t.serve(answer(503, "Retry-After", "600")).URL)
	dep := dependency(t, brace.Config{Observers: []brace.Observer{func(_ context.Context, e brace.Event) {
		if e.Kind == brace.EventRetry {
			cancel()
		}
	}}})
	assert.ErrorIs(t, fetch(t.client(dep), req).err, context.Canceled)
}

// goleak finds a watcher that is left behind, since these contexts never end.
func TestCancelThatIsNeverClosedLeavesNothingBehind(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, handler := range []http.HandlerFunc{answer(200), answer(204), answer(500), beginThen(500, flood), dropReply} {
			o := t.serve(handler)
			req, _ := cancelable(context.Background(), o.URL)
			if resp, err := t.defaultClient().Do(req); err == nil {
				assert.NoError(t, resp.Body.Close())
			}
			assert.Positive(t, o.requests())
		}
	})
}

func TestClientsOwnTimeoutIsADeadlineAndNoCancelling(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := dependency(t, brace.Config{})
		c := t.client(dep)
		c.Timeout = short
		var timeout net.Error
		require.ErrorAs(t, t.get(c, t.serve(hang).URL).err, &timeout)
		assert.True(t, timeout.Timeout())
		assert.Equal(t, dep.Stats().Attempts, dep.Stats().Failures)
	})
}

func TestProxyIsSilentWhenTheClientOfAPostLeaves(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, streaming := range []bool{false, true} {
			target, err := url.Parse(t.serve(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body) // A proxy's answer closes the body that it may still be sending.
				beginThen(200, hang)(w, r)
			}).URL)
			require.NoError(t, err)
			var logged strings.Builder
			dep := fragile(t)
			proxy := httptest.NewServer(&httputil.ReverseProxy{
				Transport: t.client(dep).Transport, ErrorLog: log.New(&logged, "", 0), FlushInterval: -time.Second,
				Rewrite: func(r *httputil.ProxyRequest) {
					if r.SetURL(target); streaming {
						r.Out = r.Out.WithContext(bracehttp.Streaming(r.Out.Context(), 0))
					}
				},
			})
			resp, err := proxy.Client().Post(proxy.URL, "text/plain", strings.NewReader("amount=10"))
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			proxy.Close() // It waits for the handler.

			assert.Empty(t, logged.String())
			assert.Zero(t, dep.Stats().Failures)
		}
	})
}
