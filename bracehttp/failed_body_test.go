package bracehttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// A slowOrigin answers with each status in turn, and then with the last. Each body has
// the given number of bytes, which come a second apart.
type slowOrigin struct {
	statuses []int
	size     int64
	sent     []context.Context
	bodies   []*closeCounter
}

func (o *slowOrigin) RoundTrip(req *http.Request) (*http.Response, error) {
	body := &closeCounter{Reader: io.LimitReader(slowReader{req.Context(), time.Second}, o.size)}
	o.sent, o.bodies = append(o.sent, req.Context()), append(o.bodies, body)
	return &http.Response{StatusCode: o.statuses[min(len(o.sent), len(o.statuses))-1], Body: body}, nil
}

func (o *slowOrigin) client(p brace.Policy, cfg bracehttp.TransportConfig) *http.Client {
	cfg.Base = o
	return &http.Client{Transport: bracehttp.NewTransport(p, cfg)}
}

func (o *slowOrigin) wantAllEnded(t *testing.T) {
	synctest.Wait()
	for i, ctx := range o.sent {
		assert.Error(t, ctx.Err())
		assert.EqualValues(t, 1, o.bodies[i].closes.Load())
	}
}

func TestSlowBodyOfAFailedResponseArrivesWhole(t *testing.T) {
	hedged := bracehttp.TransportConfig{Hedger: brace.NewHedger(brace.HedgerConfig{Delay: time.Hour})}
	for name, c := range map[string]struct {
		status int
		policy brace.Config
		cfg    bracehttp.TransportConfig
		stream bool
	}{
		"never retried":           {status: 500},
		"the last of its retries": {status: 503},
		"throttled":               {status: 429},
		"its retry is refused":    {status: 503, policy: brace.Config{Deadline: ample, Breaker: brace.BreakerConfig{FailureCount: 1, OpenFor: ample}}},
		"a stream":                {status: 500, policy: brace.Config{Timeout: 2 * time.Second}, stream: true},
		"hedged":                  {status: 500, cfg: hedged},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o, ctx := &slowOrigin{statuses: []int{c.status}, size: 4}, t.Context()
				if c.stream {
					ctx = bracehttp.Streaming(ctx, time.Minute)
				}
				got := fetch(o.client(dependency(t, c.policy), c.cfg), newRequest(ctx, http.MethodGet, "http://origin.test", nil))

				assert.NoError(t, got.readErr)
				assert.Equal(t, c.status, got.status)
				assert.Equal(t, "xxxx", got.body)
				o.wantAllEnded(t)
			})
		})
	}
}

func TestEndlessBodyOfAFailedResponseHoldsNoPermitAndEndsWithTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, dep := &slowOrigin{statuses: []int{500}, size: 1000}, onePermit(t)
		resp, err := o.client(dep, bracehttp.TransportConfig{}).Get("http://origin.test")
		require.NoError(t, err)
		assert.Zero(t, dep.Stats().Bulkhead.InUse)

		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.NoError(t, resp.Body.Close())
		assert.EqualValues(t, 1, dep.Stats().Failures)
		o.wantAllEnded(t)
	})
}

func TestRestOfAFailedResponseIsDroppedIfTheCallerWillNotGetIt(t *testing.T) {
	panics := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		panic(brace.NewTimeout(time.Hour).Do(ctx, fn))
	})
	synctest.Test(t, func(t *testing.T) {
		retried := &slowOrigin{statuses: []int{503, 200}, size: 4}
		got := fetch(retried.client(onePermit(t), bracehttp.TransportConfig{}), newRequest(t.Context(), http.MethodGet, "http://origin.test", nil))
		assert.Equal(t, "xxxx", got.body)
		retried.wantAllEnded(t)

		o := &slowOrigin{statuses: []int{503}, size: 4}
		assert.Panics(t, func() {
			fetch(o.client(panics, bracehttp.TransportConfig{}), newRequest(t.Context(), http.MethodGet, "http://origin.test", nil))
		})
		o.wantAllEnded(t)
	})
}

func TestFailedResponseSaysSoIfAUsersPolicyEndsItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
			ctx, cancel := context.WithCancel(ctx)
			defer brace.Keep(ctx, cancel)
			return fn(ctx)
		})
		o := &slowOrigin{statuses: []int{500}, size: 4}
		got := fetch(o.client(own, bracehttp.TransportConfig{}), newRequest(t.Context(), http.MethodGet, "http://origin.test", nil))
		assert.ErrorIs(t, got.readErr, bracehttp.ErrBodyTruncated)
	})
}

func TestLongBodyOfAFailedResponseArrivesWhole(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		page := strings.Repeat("0123456789", 300_000)
		o := t.serve(beginThen(503, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) }))
		got := t.get(t.defaultClient(), o.URL)
		t.wantStatus(503, got)
		assert.Equal(t, len("start"+page), len(got.body)) //nolint:testifylint // Len would print it all.
		assert.Equal(t, 3, o.requests())
	})
}

// A ReverseProxy ranges over the trailers as soon as it has the response.
func TestTrailersOfASlowFailedResponseChangeOnlyWhenItsCallerReads(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.Parallel()
		proceed := make(chan struct{})
		o := t.serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "Checksum")
			beginThen(500, func(http.ResponseWriter, *http.Request) { <-proceed })(w, r)
			w.Header().Set("Checksum", "abc")
		})
		resp, err := t.defaultClient().Do(newRequest(t.Context(), http.MethodGet, o.URL, nil))
		close(proceed)
		require.NoError(t, err)
		defer resp.Body.Close()

		time.Sleep(short)
		assert.Equal(t, http.Header{"Checksum": nil}, resp.Trailer)
		_, err = io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.Equal(t, "abc", resp.Trailer.Get("Checksum"))
	})
}
