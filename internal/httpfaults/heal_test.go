package httpfaults

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// timeToHeal makes a call at each interval, and returns how long it was until one
// succeeded. It gives up after ample.
func timeToHeal(ctx context.Context, interval time.Duration, call func(context.Context) error) time.Duration {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, healed := context.WithTimeout(ctx, ample)
	defer healed()
	start := time.Now()
	for ticks := time.Tick(interval); ; {
		calls.Go(func() {
			if call(ctx) == nil {
				healed()
			}
		})
		select {
		case <-ticks:
		case <-ctx.Done():
			return time.Since(start)
		}
	}
}

func TestConnectionsThatWereSilentlyDroppedAreReplaced(t *testing.T) {
	upload := make([]byte, 8<<20) // more than a socket's buffers hold
	onBothProtocols(t, func(t *testing.T, http2 bool) {
		calls := map[string]func(context.Context, *http.Client, string) error{
			"GET":  get.send,
			"POST": post.send,
			"callers who leave first": func(ctx context.Context, c *http.Client, url string) error {
				ctx, leave := context.WithCancel(ctx)
				defer time.AfterFunc(400*time.Millisecond, leave).Stop()
				return get.send(ctx, c, url)
			},
			"behind an upload": post.send,
		}
		var cases sync.WaitGroup
		ready := make(chan struct{}) // so that no case competes with another's handshakes
		for name, call := range calls {
			for clientName, client := range braceClients {
				o, c := newOrigin(t, http2), client(t, exceptWarming(dependency(t, brace.Config{Timeout: time.Second})))
				fillPool(t, o, c, 60)
				o.forget(silence)
				if name == "behind an upload" {
					cases.Go(func() {
						<-ready
						_, err := c.Post(o.url, "", bytes.NewReader(upload)) //nolint:bodyclose // there is no response
						assert.Error(t, err)
					})
				}
				cases.Go(func() {
					<-ready
					took := timeToHeal(t.Context(), 50*time.Millisecond, func(ctx context.Context) error { return call(ctx, c, o.url) })
					t.Logf("%s, %s: %v", name, clientName, took.Round(10*time.Millisecond))
					assert.Less(t, took, 10*time.Second, "%s, %s", name, clientName)
				})
			}
		}
		close(ready)
		cases.Wait()
	})
}

func TestLoneReadGetsPastDroppedConnections(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, http2 bool) {
		o, c := newOrigin(t, http2), newClient(t, exceptWarming(dependency(t, brace.Config{Timeout: time.Second})))
		fillPool(t, o, c, 20)
		o.forget(silence)
		assert.NoError(t, get.send(t.Context(), c, o.url))
	})
}

func TestSuspectConnectionKeepsItsQuietStream(t *testing.T) {
	speak := make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/events" {
			<-r.Context().Done()
			return
		}
		_ = http.NewResponseController(w).Flush()
		<-speak
		_, _ = io.WriteString(w, "news")
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	c := server.Client()
	c.Transport = bracehttp.NewTransport(dependency(t, brace.Config{Timeout: 600 * time.Millisecond}), bracehttp.TransportConfig{Base: c.Transport})

	req, _ := http.NewRequestWithContext(bracehttp.Streaming(t.Context(), 0), http.MethodGet, server.URL+"/events", nil)
	events, err := c.Do(req)
	require.NoError(t, err)
	defer events.Body.Close()
	assert.ErrorIs(t, get.send(t.Context(), c, server.URL), brace.ErrTimeout)

	close(speak)
	text, err := io.ReadAll(events.Body)
	assert.NoError(t, err)
	assert.Equal(t, "news", string(text))
}
