package bracehttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// slowReader gives a byte at each interval, until ctx ends.
type slowReader struct {
	ctx      context.Context
	interval time.Duration
}

func (r slowReader) Read(p []byte) (int, error) {
	select {
	case <-time.After(r.interval):
		return copy(p, "x"), r.ctx.Err()
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}

func TestBodyThatTimesOutCountsOnlyIfTheServerWasSlow(t *testing.T) {
	readAll := func(body io.ReadCloser, _ func()) error { _, err := io.ReadAll(body); return err }
	for name, c := range map[string]struct {
		interval time.Duration // the server's
		stream   bool
		read     func(body io.ReadCloser, cancel func()) error
		counted  bool
	}{
		"the server stalls":   {interval: time.Hour, read: readAll, counted: true},
		"the server trickles": {interval: time.Millisecond, read: readAll, counted: true},
		"a stream goes idle":  {interval: time.Hour, stream: true, read: readAll, counted: true},
		"the caller cancels": {interval: time.Hour, read: func(body io.ReadCloser, cancel func()) error {
			time.AfterFunc(time.Millisecond, cancel)
			return readAll(body, nil)
		}},
		"the caller reads slowly": {interval: time.Millisecond, read: func(body io.ReadCloser, _ func()) (err error) {
			for ; err == nil; _, err = body.Read(make([]byte, 1)) {
				time.Sleep(30 * time.Millisecond)
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dep := dependency(t, brace.Config{Timeout: time.Second, Breaker: brace.BreakerConfig{ConsecutiveFailures: 10}})
				client := &http.Client{Transport: bracehttp.NewTransport(dep, bracehttp.TransportConfig{
					Base: roundTripFunc(func(req *http.Request) (*http.Response, error) {
						return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(slowReader{req.Context(), c.interval})}, nil
					}),
				})}
				var calls sync.WaitGroup
				for range 40 {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					if c.stream {
						ctx = bracehttp.Streaming(ctx, time.Minute)
					}
					resp, err := client.Do(newRequest(ctx, http.MethodGet, "http://origin.test", nil))
					require.NoError(t, err)
					calls.Go(func() {
						defer resp.Body.Close()
						assert.Error(t, c.read(resp.Body, cancel))
					})
				}
				calls.Wait()

				stats, want := dep.Stats(), 0
				if c.counted {
					want = 40
				}
				assert.EqualValues(t, want, stats.Failures)
				assert.EqualValues(t, want, stats.Timeouts)
				assert.Equal(t, c.counted, stats.State == brace.StateOpen)
			})
		})
	}
}

func TestBodyThatBreaksIsAFailure(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := dependency(t, brace.Config{})
		assert.Error(t, t.get(t.client(dep), t.serve(beginThen(200, dropReply)).URL).readErr)
		assert.EqualValues(t, 1, dep.Stats().Failures)
		assert.Zero(t, dep.Stats().Timeouts)
	})
}

func TestClosingABodyDuringAReadIsNoFailure(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := dependency(t, brace.Config{})
		body := t.open(t.Context(), t.client(dep), t.serve(beginThen(200, hang)).URL)
		time.AfterFunc(short, func() { _ = body.Close() })
		_, err := io.ReadAll(body)
		assert.Error(t, err)
		assert.Zero(t, dep.Stats().Failures)
	})
}

func TestSlowUploadsDoNotOpenTheBreaker(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, dep := t.serve(answer(200)), dependency(t, brace.Config{Timeout: time.Second})
		c := t.client(dep)
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { assert.ErrorIs(t, t.post(c, o.URL, slowReader{t.Context(), short}).err, brace.ErrTimeout) })
		}
		calls.Wait()
		assert.Equal(t, brace.StateClosed, dep.Stats().State)
		assert.Zero(t, dep.Stats().Failures)
	})
}

func TestServerThatFailsAnUploadIsStillToBlame(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := dependency(t, brace.Config{Timeout: short, Retry: brace.RetryConfig{Disabled: true}})
		assert.ErrorIs(t, t.post(t.client(dep), t.serve(hang).URL, readOnce("amount=10")).err, brace.ErrTimeout)
		assert.EqualValues(t, 1, dep.Stats().Failures)
	})
}

func TestSiblingsErrorSaysNothingAboutThisCall(t *testing.T) {
	unsent := brace.Mark(io.ErrClosedPipe, brace.Verdict{Retry: brace.Retryable, NotSent: true})
	onBothProtocols(t, func(t *wire) {
		hidingTheTrace := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			ctx, cancel := context.WithCancelCause(context.Background())
			context.AfterFunc(req.Context(), func() { cancel(context.Cause(req.Context())) })
			return t.base.RoundTrip(req.WithContext(ctx))
		})
		for _, base := range []http.RoundTripper{t.base, hidingTheTrace} {
			c := t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{Base: base})
			group, fail := context.WithCancelCause(t.Context())
			o := t.serve(func(w http.ResponseWriter, r *http.Request) { fail(unsent); hang(w, r) })
			err := fetch(c, newRequest(brace.AtMostOnce(group), http.MethodPost, o.URL, strings.NewReader("amount=10"))).err
			assert.Error(t, err)
			assert.False(t, brace.NotSent(err))

			group, fail = context.WithCancelCause(t.Context())
			body := t.open(group, c, t.serve(beginThen(200, hang)).URL)
			fail(unsent)
			_, err = io.ReadAll(body)
			assert.Error(t, err)
			assert.False(t, brace.NotSent(err))
		}
	})
}

func TestTooManyRequestsIsThrottling(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		v := brace.VerdictOf(t.get(t.client(brace.Chain()), t.serve(answer(429, "Retry-After", "3")).URL).failure)
		assert.Equal(t, brace.Verdict{Outcome: brace.Neutral, Retry: brace.Retryable, RetryAfter: 3 * time.Second, Throttled: true}, v)
	})
}
