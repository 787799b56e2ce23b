package bracehttp_test

import (
	"io"
	"io/fs"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestConnectionsAreReusedAgainAfterA503ThatClosedItsOwn(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, client := t.serve(answer(503, "Connection", "close"), answer(200)), t.defaultClient()
		t.wantStatus(503, t.post(client, o.URL, nil))
		t.base.CloseIdleConnections() // The server's GOAWAY may still be on its way.
		for range 20 {
			t.wantStatus(200, t.get(client, o.URL))
		}
		assert.LessOrEqual(t, o.conns.Load(), int32(4))
	})
}

func TestUploadGoesOnToAnotherConnectionWhenItsOwnIsRetired(test *testing.T) {
	for name, getBody := range map[string]bool{"read once": false, "with GetBody": true} {
		t := newWire(test, 2)
		proceed := make(chan struct{})
		o := t.serve(beginThen(200, func(http.ResponseWriter, *http.Request) { <-proceed }), func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, r.Body)
		})
		plain := &http.Client{Transport: t.base}
		t.open(t.Context(), plain, o.URL) // It keeps the first connection open.

		retire := sync.OnceFunc(func() {
			t.wantStatus(200, t.get(plain, o.URL, "Connection", "close"))
			t.wantStatus(200, t.get(plain, o.URL)) // It leaves a second connection in the pool.
		})
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { retire() }})
		body := &fileBody{closeCounter{Reader: strings.NewReader("amount=10")}}
		req := newRequest(ctx, http.MethodPost, o.URL, body)
		if getBody {
			req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("amount=10")), nil }
		}
		got := fetch(t.defaultClient(), req)
		close(proceed)

		t.wantStatus(200, got)
		assert.Equal(t, "amount=10", got.body, name)
		assert.Equal(t, 4, o.requests(), name)
		eventually(t, func() bool { return body.closes.Load() == 1 })
	}
}

// A fileBody cannot be read once it is closed.
type fileBody struct{ closeCounter }

func (b *fileBody) Read(p []byte) (int, error) {
	if b.closes.Load() > 0 {
		return 0, fs.ErrClosed
	}
	return b.Reader.Read(p)
}
