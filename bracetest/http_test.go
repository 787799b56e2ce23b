package bracetest_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/bracetest"
)

func TestHTTPFaults(t *testing.T) {
	cases := map[string]struct {
		cfg     bracetest.Config
		timeout time.Duration
		status  int // 0 for no answer
		worked  int32
	}{
		"none":       {bracetest.Config{}, time.Minute, http.StatusCreated, 1},
		"down":       {bracetest.Config{ErrorRate: 1}, time.Minute, http.StatusServiceUnavailable, 0},
		"throttled":  {bracetest.Config{ErrorRate: 1, Status: http.StatusTooManyRequests}, time.Minute, http.StatusTooManyRequests, 0},
		"lost reply": {bracetest.Config{LostReplyRate: 1}, time.Minute, 0, 1},
		"hanging":    {bracetest.Config{Latency: time.Hour}, 50 * time.Millisecond, 0, 0},
	}
	for name, tc := range cases {
		for _, side := range []string{"client", "HTTP/1.1 server", "HTTP/2 server"} {
			t.Run(name+" at the "+side, func(t *testing.T) {
				var worked atomic.Int32
				in := bracetest.NewInjector(tc.cfg)
				server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					worked.Add(1)
					w.WriteHeader(http.StatusCreated)
					_, _ = io.WriteString(w, "charged")
				}))
				if side != "client" {
					server.Config.Handler = in.Handler(server.Config.Handler)
				}
				server.EnableHTTP2 = side == "HTTP/2 server"
				server.StartTLS()
				client := &http.Client{Transport: server.Client().Transport}
				if side == "client" {
					client.Transport = in.Transport(client.Transport)
				}

				status, _ := post(t, client, server.URL, tc.timeout)
				client.CloseIdleConnections()
				server.Close() // waits for the handler, so a hanging one must have noticed

				assert.Equal(t, tc.status, status)
				assert.Equal(t, tc.worked, worked.Load())
				if tc.timeout == time.Minute {
					assert.Equal(t, []string{"order-1"}, in.Keys())
				}
			})
		}
	}
}

func TestTransportReturnsErrWithoutAServer(t *testing.T) {
	in := bracetest.NewInjector(bracetest.Config{ErrorRate: 1, Err: io.ErrClosedPipe})
	gone := httptest.NewServer(http.NotFoundHandler())
	gone.Close()
	_, err := post(t, &http.Client{Transport: in.Transport(nil)}, gone.URL, time.Minute)
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}

func post(t *testing.T, client *http.Client, url string, timeout time.Duration) (status int, _ error) {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("amount=10"))
	require.NoError(t, err)
	req.Header.Set("Idempotency-Key", "order-1")
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}
