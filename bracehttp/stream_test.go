package bracehttp_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func TestStreamOutlastsItsAttempt(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		proceed, dep := make(chan struct{}), persistent(t)
		o := t.serve(beginThen(200, sendWhen(proceed, 100)))
		body := t.open(bracehttp.Streaming(t.Context(), ample), t.client(dep), o.URL)
		time.Sleep(2 * short) // The attempt's time is up.
		assert.Equal(t, 1, dep.Stats().Bulkhead.InUse)

		close(proceed)
		n, err := io.Copy(io.Discard, body)
		assert.NoError(t, err)
		assert.EqualValues(t, 105, n)
		assert.Empty(t, o.saw("X-Request-Timeout-Ms")[0], "the server must not end it with the attempt")
	})
}

func TestAStreamKeepsItsPermitUntilItIsClosedOrItsContextEnds(t *testing.T) {
	synctest.Test(t, func(test *testing.T) {
		t := newWire(test, 1)
		dep := dependency(t, brace.Config{Timeout: time.Second, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 5}})
		c := t.clientWith(dep, bracehttp.TransportConfig{Base: handlerAsBase(answer(http.StatusOK))})
		first := t.open(bracehttp.Streaming(t.Context(), 0), c, "http://origin.test")
		ctx, cancel := context.WithCancel(bracehttp.Streaming(t.Context(), 0))
		for range 4 {
			t.open(ctx, c, "http://origin.test")
		}
		time.Sleep(time.Minute)
		require.ErrorIs(t, t.get(c, "http://origin.test").err, brace.ErrBulkheadFull)

		require.NoError(t, first.Close())
		assert.Equal(t, 4, dep.Stats().Bulkhead.InUse)
		cancel()
		synctest.Wait()
		assert.Zero(t, dep.Stats().Bulkhead.InUse)
	})
}

func TestStreamMustSendItsHeadersInTime(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		req := newRequest(bracehttp.Streaming(t.Context(), 0), http.MethodGet, t.serve(hang).URL, nil)
		err := fetch(t.client(brace.NewTimeout(short)), req).err
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.NotErrorIs(t, err, context.Canceled)
	})
}

func TestIdleStreamTimesOut(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := onePermit(t)
		body := t.open(bracehttp.Streaming(t.Context(), short), t.client(dep), t.serve(beginThen(200, hang)).URL)
		_, err := io.ReadAll(body)
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.ErrorContains(t, err, "idle for 40ms")
		assert.Zero(t, dep.Stats().Bulkhead.InUse)
	})
}

func TestStreamEndsWithTheCallersContext(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		ctx, cancel := context.WithCancel(t.Context())
		body := t.open(bracehttp.Streaming(ctx, 0), t.client(persistent(t)), t.serve(beginThen(200, hang)).URL)
		cancel()
		_, err := io.ReadAll(body)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestSlowReaderDoesNotMakeAStreamIdle(t *testing.T) {
	synctest.Test(t, func(test *testing.T) {
		t := newWire(test, 1)
		var sent context.Context
		base := handlerAsBase(func(w http.ResponseWriter, r *http.Request) {
			sent = r.Context()
			_, _ = io.WriteString(w, "events")
		})
		c := t.clientWith(onePermit(t), bracehttp.TransportConfig{Base: base})
		body := t.open(bracehttp.Streaming(t.Context(), time.Second), c, "http://origin.test")

		_, err := body.Read(make([]byte, 1))
		require.NoError(t, err)
		time.Sleep(time.Hour)
		assert.NoError(t, sent.Err())
		assert.NoError(t, body.Close())
		assert.Error(t, sent.Err())
	})
}

func TestUpgradedConnectionIsWritableAndOutlastsItsAttempt(test *testing.T) {
	t := newWire(test, 1)
	guarded := bracehttp.Shed(brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1}))(bracehttp.RetryGuard(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := w.(http.Hijacker).Hijack()
			if assert.NoError(t, err) {
				defer conn.Close()
				_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
				_, _ = io.Copy(conn, conn)
			}
		})))
	o, dep := t.serve(guarded.ServeHTTP), onePermit(t)

	ctx, cancel := context.WithCancel(t.Context())
	resp, err := t.client(dep).Do(newRequest(ctx, http.MethodGet, o.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
	cancel()
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Zero(t, dep.Stats().Bulkhead.InUse)
	assert.Equal(t, []string{""}, o.saw("X-Request-Timeout-Ms"))

	require.Implements(t, (*io.Writer)(nil), resp.Body)
	_, err = io.WriteString(resp.Body.(io.Writer), "ping")
	require.NoError(t, err)
	echoed, err := io.ReadAll(io.LimitReader(resp.Body, 4))
	assert.NoError(t, err)
	assert.Equal(t, "ping", string(echoed))
}

func TestErrorEventInAStreamCountsOnceItIsReported(t *testing.T) {
	errEvent := brace.Permanent(errors.New("overloaded")) // An SDK's error may pass for an answer.
	onBothProtocols(t, func(t *wire) {
		for name, c := range map[string]struct {
			handler  http.HandlerFunc
			before   func(body io.ReadCloser, cancel func())
			failures int
		}{
			"while it is open":  {beginThen(200, hang), func(io.ReadCloser, func()) {}, 1},
			"after its end":     {answer(200), func(body io.ReadCloser, _ func()) { _, _ = io.ReadAll(body); time.Sleep(short) }, 1},
			"after it broke":    {beginThen(200, dropReply), func(body io.ReadCloser, _ func()) { _, _ = io.ReadAll(body) }, 1},
			"after Close":       {answer(200), func(body io.ReadCloser, _ func()) { _ = body.Close() }, 0},
			"after cancelling":  {beginThen(200, hang), func(_ io.ReadCloser, cancel func()) { cancel() }, 0},
			"of a 400 response": {answer(400), func(io.ReadCloser, func()) {}, 0},
		} {
			dep := dependency(t, brace.Config{
				Breaker: brace.BreakerConfig{FailureCount: 1, OpenFor: ample}, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1},
			})
			ctx, cancel := context.WithCancel(bracehttp.Streaming(t.Context(), 0))
			body := t.open(ctx, t.client(dep), t.serve(c.handler).URL)
			c.before(body, cancel)
			bracehttp.FailStream(ctx, nil)
			bracehttp.FailStream(ctx, errEvent)
			bracehttp.FailStream(ctx, errEvent)
			_ = body.Close()
			cancel()

			assert.EqualValues(t, c.failures, dep.Stats().Failures, name)
			assert.Equal(t, c.failures > 0, dep.Stats().State == brace.StateOpen, name)
			assert.Zero(t, dep.Stats().Bulkhead.InUse, name)
		}
	})
}

func TestStreamReadToItsEndFreesItsPermitWithoutClose(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := onePermit(t)
		_, err := io.ReadAll(t.open(bracehttp.Streaming(t.Context(), 0), t.client(dep), t.serve(answer(200)).URL))
		require.NoError(t, err)
		eventually(t, func() bool { return dep.Stats().Bulkhead.InUse == 0 })
	})
}
