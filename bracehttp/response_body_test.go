package bracehttp_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/bracetest"
)

// sendWhen sends size bytes once proceed is closed.
func sendWhen(proceed <-chan struct{}, size int64) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-proceed:
			_, _ = io.Copy(w, io.LimitReader(filler{}, size))
		case <-r.Context().Done():
		}
	}
}

func onePermit(t testing.TB) *brace.Dependency {
	return dependency(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}})
}

func TestBodyThatFollowsLaterReadsInFullAndHoldsItsPermit(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		proceed, dep := make(chan struct{}), onePermit(t)
		o, c := t.serve(beginThen(200, sendWhen(proceed, 4<<20))), t.client(dep)
		body := t.open(t.Context(), c, o.URL)
		assert.ErrorIs(t, t.get(c, o.URL).err, brace.ErrBulkheadFull)

		close(proceed)
		n, err := io.Copy(io.Discard, body)
		assert.NoError(t, err)
		assert.EqualValues(t, len("start")+4<<20, n)
		assert.Zero(t, dep.Stats().Bulkhead.InUse, "the end of the body frees the permit, without Close")
	})
}

func TestClosingABodyEarlyFreesItsPermit(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := onePermit(t)
		body := t.open(t.Context(), t.client(dep), t.serve(beginThen(200, hang)).URL)
		assert.NoError(t, body.Close())
		assert.Zero(t, dep.Stats().Bulkhead.InUse)
	})
}

func TestTimeoutCoversTheBodyAndFreesAForgottenOne(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := persistent(t)
		body := t.open(t.Context(), t.client(dep), t.serve(beginThen(200, hang)).URL)
		eventually(t, func() bool { return dep.Stats().Bulkhead.InUse == 0 })

		_, err := io.ReadAll(body)
		assert.ErrorIs(t, err, brace.ErrTimeout)
	})
}

func TestWriteWhoseResponseBreaksIsNotRepeatedByADependencyAroundTheClient(t *testing.T) {
	garbled := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		answer(201)(w, r)
	}
	onBothProtocols(t, func(t *wire) {
		for name, c := range map[string]struct {
			handler http.HandlerFunc
			cancel  bool
		}{
			"cut short": {handler: beginThen(201, dropReply)},
			"garbled":   {handler: garbled},
			"cancelled": {handler: beginThen(201, hang), cancel: true},
		} {
			for _, outer := range []brace.Config{{}, {SendKeys: true}} {
				o, client := t.serve(c.handler), t.defaultClient()
				err := dependency(t, outer).Do(t.Context(), func(ctx context.Context) error {
					ctx, cancel := context.WithCancel(ctx)
					defer cancel()
					resp, err := client.Do(newRequest(ctx, http.MethodPost, o.URL, nil))
					if err != nil {
						return err
					}
					defer resp.Body.Close()
					if c.cancel {
						cancel()
					}
					_, err = io.ReadAll(resp.Body)
					return err
				})
				assert.Equal(t, brace.NotRetryable, brace.VerdictOf(err).Retry, name)
				assert.Equal(t, 1, o.requests(), name)
			}
		}
	})
}

func TestDiscardedResponsesLeaveTheirConnectionForTheRetry(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		now := make(chan struct{})
		close(now)
		failure := beginThen(408, sendWhen(now, 300<<10))
		o := t.serve(failure, failure, answer(200))
		t.wantStatus(200, t.get(t.clientWith(onePermit(t), bracehttp.TransportConfig{DrainTimeout: ample}), o.URL))
		assert.EqualValues(t, 1, o.conns.Load())
	})
}

func trickle(w http.ResponseWriter, r *http.Request) {
	for ; r.Context().Err() == nil; time.Sleep(time.Millisecond) {
		_, _ = io.WriteString(w, ".")
		_ = http.NewResponseController(w).Flush()
	}
}

func flood(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, filler{}) }

func TestEndlessErrorBodiesDoNotUseUpTwoConnections(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.base.MaxConnsPerHost = 2
		slow, long := beginThen(503, trickle), beginThen(503, flood)
		o := t.serve(slow, long, slow, long, answer(200))
		dep := dependency(t, brace.Config{Retry: brace.RetryConfig{MaxAttempts: 5}})

		t.wantStatus(200, t.get(t.clientWith(dep, bracehttp.TransportConfig{DrainTimeout: short}), o.URL))
		assert.Zero(t, dep.Stats().Timeouts)
	})
}

func TestFailedResponseSaysWhyItsBodyIsCutShort(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for why, c := range map[string]struct {
			rest http.HandlerFunc
			cfg  bracehttp.TransportConfig
		}{
			"MaxErrorBytes (5)":   {flood, bracehttp.TransportConfig{MaxErrorBytes: 5, DrainTimeout: ample}},
			"DrainTimeout (40ms)": {hang, bracehttp.TransportConfig{DrainTimeout: short}},
		} {
			o := t.serve(beginThen(500, c.rest))
			got := t.get(t.clientWith(onePermit(t), c.cfg), o.URL)
			assert.Equal(t, 500, got.status)
			assert.ErrorIs(t, got.readErr, bracehttp.ErrBodyTruncated)
			assert.ErrorContains(t, got.readErr, why)
			if c.cfg.DrainTimeout == ample {
				assert.Equal(t, "start", got.body)
			}
		}
	})
}

func TestFailedResponseIsReadableAndHoldsNoPermit(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		var dep *brace.Dependency
		heldInBackoff := 0
		dep = dependency(t, brace.Config{
			Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1},
			Observers: []brace.Observer{func(_ context.Context, e brace.Event) {
				if e.Kind == brace.EventRetry {
					heldInBackoff += dep.Stats().Bulkhead.InUse
				}
			}},
		})
		body := t.open(t.Context(), t.client(dep), t.serve(answer(503)).URL)
		assert.Zero(t, heldInBackoff)
		assert.Zero(t, dep.Stats().Bulkhead.InUse)

		text, err := io.ReadAll(body)
		assert.NoError(t, err)
		assert.Equal(t, "Service Unavailable", string(text))
	})
}

func TestTrailersArrive(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, status := range []int{200, 500} {
			o := t.serve(beginThen(status, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set(http.TrailerPrefix+"Checksum", "abc")
			}))
			resp, err := t.defaultClient().Do(newRequest(t.Context(), http.MethodGet, o.URL, nil))
			require.NoError(t, err)
			_, err = io.Copy(io.Discard, resp.Body)
			assert.NoError(t, errors.Join(err, resp.Body.Close()))
			assert.Equal(t, "abc", resp.Trailer.Get("Checksum"))
		}
	})
}

func TestSuccessThatAPolicyTurnsDownIsClosed(test *testing.T) {
	t := newWire(test, 1)
	var bodies []*closeCounter
	base := roundTripFunc(func(*http.Request) (*http.Response, error) {
		bodies = append(bodies, &closeCounter{Reader: strings.NewReader("ok")})
		return &http.Response{StatusCode: http.StatusOK, Body: bodies[len(bodies)-1]}, nil
	})
	p := brace.Chain(dependency(t, brace.Config{}), bracetest.NewInjector(bracetest.Config{LostReplyRate: 1}))

	got := t.get(t.clientWith(p, bracehttp.TransportConfig{Base: base}), "http://origin.test")
	assert.ErrorIs(t, got.err, bracetest.ErrReplyLost)
	require.NotEmpty(t, bodies)
	for _, body := range bodies {
		t.wantClosedOnce(body)
	}
}

func TestResponseThatCannotHaveABodyHoldsNoPermit(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for status, method := range map[int]string{200: http.MethodHead, 204: http.MethodDelete, 304: http.MethodGet} {
			o, c := t.serve(answer(status)), t.client(brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1}))
			unclosed, err := c.Do(newRequest(t.Context(), method, o.URL, nil))
			require.NoError(t, err)
			t.wantStatus(status, fetch(c, newRequest(t.Context(), method, o.URL, nil)))
			assert.NoError(t, unclosed.Body.Close())
		}
	})
}

func TestUsersOwnTimeoutKeepsTheBodyReadable(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		var limited context.Context
		timeout := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
			ctx, cancel := context.WithTimeout(ctx, ample)
			defer brace.Keep(ctx, cancel)
			limited = ctx
			return fn(ctx)
		})
		proceed := make(chan struct{})
		body := t.open(t.Context(), t.client(timeout), t.serve(beginThen(200, sendWhen(proceed, 1<<20))).URL)
		close(proceed)
		n, err := io.Copy(io.Discard, body)
		assert.NoError(t, err)
		assert.EqualValues(t, len("start")+1<<20, n)
		assert.ErrorIs(t, limited.Err(), context.Canceled, "the end of the body frees the context")
	})
}
