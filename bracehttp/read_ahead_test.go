package bracehttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

var readingAhead = bracehttp.TransportConfig{ReadAheadBytes: 1 << 10}

func TestBodyThatBreaksWhileReadAheadIsRetriedOnlyIfThatIsSafe(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		keyed := brace.WithIdempotencyKey(t.Context(), "order-1")
		for name, c := range map[string]struct {
			ctx      context.Context
			method   string
			requests int
		}{
			"GET":          {t.Context(), http.MethodGet, 2},
			"keyed POST":   {keyed, http.MethodPost, 2},
			"POST":         {t.Context(), http.MethodPost, 1},
			"at most once": {brace.AtMostOnce(keyed), http.MethodPost, 1},
			"stream":       {bracehttp.Streaming(t.Context(), 0), http.MethodGet, 1},
		} {
			o, dep := t.serve(beginThen(200, dropReply), answer(200)), dependency(t, brace.Config{})
			got := fetch(t.clientWith(dep, readingAhead), newRequest(c.ctx, c.method, o.URL, strings.NewReader("10")))
			require.NoError(t, got.err, name)
			assert.Equal(t, c.requests, o.requests(), name)
			if c.requests == 2 {
				assert.Equal(t, "OK", got.body, name)
			} else {
				assert.Error(t, got.readErr, name)
			}
		}
	})
}

func TestBodyThatStallsWhileReadAheadIsRetried(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(beginThen(200, hang), answer(200))
		assert.Equal(t, "OK", t.get(t.clientWith(persistent(t), readingAhead), o.URL).body)
	})
}

func TestBodyThatAlwaysBreaksWhileReadAheadIsAnError(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(beginThen(200, dropReply))
		err := t.get(t.clientWith(dependency(t, brace.Config{}), readingAhead), o.URL).err
		assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
		assert.False(t, brace.NotSent(err))
	})
}

func TestReadAheadDoesNotWaitForEventsOrPastItsLimit(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for contentType, limit := range map[string]int{"text/event-stream; charset=utf-8": 1 << 10, "text/plain": 3} {
			opened := make(chan struct{})
			o := t.serve(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", contentType)
				beginThen(200, func(http.ResponseWriter, *http.Request) { <-opened })(w, r)
				_, _ = io.WriteString(w, ", end")
			})
			body := t.open(t.Context(), t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{ReadAheadBytes: limit}), o.URL)
			close(opened)
			text, err := io.ReadAll(body)
			assert.NoError(t, err)
			assert.Equal(t, "start, end", string(text))
		}
	})
}
