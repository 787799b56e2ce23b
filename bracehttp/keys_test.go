package bracehttp_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

const keyHeader = "Idempotency-Key"

func (t *wire) keyedClient() *http.Client {
	return t.client(dependency(t, brace.Config{SendKeys: true}))
}

func TestAttemptsShareAKeyAndCallsDoNot(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, c := t.serve(dropReply, answer(503), answer(201)), t.keyedClient()
		req := newRequest(t.Context(), http.MethodPost, o.URL, nil, "Tenant", "acme")
		t.wantStatus(201, fetch(c, req))
		t.wantStatus(201, fetch(c, req))

		keys := o.saw(keyHeader)
		require.Len(t, keys, 4)
		assert.Len(t, keys[0], 36)
		assert.Equal(t, slices.Repeat(keys[:1], 3), keys[:3])
		assert.NotEqual(t, keys[0], keys[3])
		assert.Equal(t, http.Header{"Tenant": {"acme"}}, req.Header, "the caller's request is left as it was")
	})
}

func TestWhichKeyIsSent(t *testing.T) {
	cases := map[string]struct {
		cfg     brace.Config
		offered string
		header  http.Header
		want    []string
	}{
		"none":                     {want: []string{""}},
		"offered":                  {offered: "offer", want: []string{"offer", "offer"}},
		"offered before generated": {cfg: brace.Config{SendKeys: true}, offered: "offer", want: []string{"offer", "offer"}},
		"header before offered":    {offered: "offer", header: http.Header{keyHeader: {"own"}}, want: []string{"own", "own"}},
		"header in lower case":     {cfg: brace.Config{SendKeys: true}, header: http.Header{"idempotency-key": {"own"}}, want: []string{"own", "own"}},
		"header where required":    {cfg: brace.Config{RequireKey: true}, header: http.Header{keyHeader: {"own"}}, want: []string{"own", "own"}},
		"none where required":      {cfg: brace.Config{RequireKey: true}, want: []string{}},
	}
	onBothProtocols(t, func(t *wire) {
		for name, c := range cases {
			o := t.serve(answer(503), answer(201))
			req := newRequest(brace.WithIdempotencyKey(t.Context(), c.offered), http.MethodPost, o.URL, nil)
			req.Header = c.header
			fetch(t.client(dependency(t, c.cfg)), req)
			assert.Equal(t, c.want, o.saw(keyHeader), name)
		}
	})
}

func TestKeyTravelsInTheConfiguredHeader(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(answer(503), answer(201))
		c := t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{KeyHeader: "request-id"})
		t.wantStatus(201, fetch(c, newRequest(brace.WithIdempotencyKey(t.Context(), "order-1"), http.MethodPost, o.URL, nil)))
		assert.Equal(t, []string{"order-1", "order-1"}, o.saw("Request-Id"))
		assert.Equal(t, []string{"", ""}, o.saw(keyHeader))
	})
}

func TestTokenRefreshDoesNotCarryTheCallsKey(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		tokens, ctx := t.serve(answer(200)), brace.WithIdempotencyKey(t.Context(), "order-1")
		refresh := func(ctx context.Context) error {
			return fetch(t.defaultClient(), newRequest(ctx, http.MethodPost, tokens.URL, nil)).failure
		}
		assert.NoError(t, dependency(t, brace.Config{}).Do(ctx, refresh))

		authenticating := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			assert.NoError(t, refresh(req.Context()))
			return t.base.RoundTrip(req)
		})
		o, c := t.serve(answer(201)), t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{Base: authenticating})
		t.wantStatus(201, fetch(c, newRequest(ctx, http.MethodPost, o.URL, nil)))

		assert.Equal(t, []string{"", ""}, tokens.saw(keyHeader))
		assert.Equal(t, []string{"order-1"}, o.saw(keyHeader))
	})
}

// fillPool leaves n idle connections to a server that drops every later reply.
func (t *wire) fillPool(n int) *origin {
	var arrived, done sync.WaitGroup
	arrived.Add(n)
	together := func(http.ResponseWriter, *http.Request) { arrived.Done(); arrived.Wait() }
	o := t.serve(append(slices.Repeat([]http.HandlerFunc{together}, n), dropReply)...)
	for range n {
		done.Go(func() { assert.NoError(t, t.get(&http.Client{Transport: t.base}, o.URL).err) })
	}
	done.Wait()
	return o
}

func TestNetHTTPDoesNotReplayAKeyedWriteUnseen(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, header := range []string{keyHeader, "X-Idempotency-Key"} {
			for _, body := range []io.Reader{nil, strings.NewReader("amount=10")} {
				o := t.fillPool(3)
				assert.Error(t, t.post(t.client(brace.NewTimeout(ample)), o.URL, body, header, "order-1").err)
				assert.Equal(t, 3+1, o.requests())
			}
		}
	})
}

func TestDialErrorAfterAHiddenReplayIsNotProofOfNeverSent(test *testing.T) {
	t, dials := newWire(test, 1), 0
	t.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials++; dials > 1 {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	o := t.fillPool(1)

	err := t.get(t.client(brace.NewTimeout(ample)), o.URL).err
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.Equal(t, 2, o.requests())
	assert.False(t, brace.NotSent(err))
}

func TestKeyFollowsARedirectThatKeepsTheMethod(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(answer(307, "Location", "/a"), answer(308, "Location", "/b"), dropReply, echo)
		c := t.client(dependency(t, brace.Config{SendKeys: true, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}}))
		assert.Equal(t, "amount=10", t.post(c, o.URL, strings.NewReader("amount=10")).body)

		keys := o.saw(keyHeader)
		assert.NotEmpty(t, keys[0])
		assert.Equal(t, slices.Repeat(keys[:1], 4), keys)
	})
}

func TestKeyDoesNotFollowARedirectToAnotherOperationOrHost(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.run("303", func(t *wire) {
			o := t.serve(answer(303, "Location", "/receipt"), answer(200))
			t.wantStatus(200, t.post(t.keyedClient(), o.URL, nil))
			assert.Empty(t, o.saw(keyHeader)[1])
		})
		t.run("another host", func(t *wire) {
			other := t.serve(answer(503))
			t.wantStatus(503, t.post(t.keyedClient(), t.serve(answer(307, "Location", other.URL)).URL, nil))
			assert.Equal(t, []string{""}, other.saw(keyHeader), "and without a key there is no retry")
			assert.Equal(t, []string{""}, other.saw("X-Request-Timeout-Ms"))
		})
	})
}

func TestFailureAfterARedirectIsNotNeverSent(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		dep := dependency(t, brace.Config{})
		o := t.serve(func(w http.ResponseWriter, r *http.Request) {
			dep.Breaker().ForceOpen()
			answer(303, "Location", "/receipt")(w, r)
		})
		err := t.post(t.client(dep), o.URL, nil).err
		assert.ErrorIs(t, err, brace.ErrBreakerOpen)
		assert.False(t, brace.NotSent(err))
		assert.Equal(t, brace.NotRetryable, brace.VerdictOf(err).Retry)
	})
}

func TestOuterRetryDoesNotRepeatAWriteUnderANewKey(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, c := t.serve(dropReply), t.keyedClient()
		job := dependency(t, brace.Config{Retry: brace.RetryConfig{Persistent: true}})
		assert.Error(t, job.Do(t.Context(), func(ctx context.Context) error {
			return fetch(c, newRequest(ctx, http.MethodPost, o.URL, nil)).failure
		}))
		assert.Len(t, slices.Compact(o.saw(keyHeader)), 1)
	})
}

func TestBlankKeyOnOfferIsNoKey(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		ctx := brace.WithIdempotencyKey(t.Context(), " ")
		o := t.serve(dropReply)
		assert.Error(t, fetch(t.defaultClient(), newRequest(ctx, http.MethodPost, o.URL, nil)).err)
		assert.Equal(t, 1, o.requests())

		o = t.serve(answer(200))
		t.wantStatus(200, fetch(t.keyedClient(), newRequest(ctx, http.MethodPost, o.URL, nil)))
		assert.Len(t, o.saw(keyHeader)[0], 36, "a UUID")
	})
}

func TestOneKeyHoweverTheRetryIsStacked(t *testing.T) {
	retry := func(persistent bool) brace.Policy {
		return brace.NewRetry(brace.RetryConfig{Persistent: persistent, BaseDelay: time.Microsecond, MaxDelay: time.Microsecond})
	}
	onBothProtocols(t, func(t *wire) {
		dep := func(retries bool) *brace.Dependency {
			return dependency(t, brace.Config{SendKeys: true, Retry: brace.RetryConfig{Disabled: !retries}})
		}
		for name, p := range map[string]brace.Policy{
			"outside":    brace.Chain(retry(false), dep(false)),
			"persistent": brace.Chain(retry(true), dep(true)),
			"wrapped":    brace.Chain(retry(false), brace.PolicyFunc(dep(false).Do)),
		} {
			o := t.serve(dropReply)
			assert.Error(t, t.post(t.client(p), o.URL, strings.NewReader("amount=10")).err, name)
			keys := o.saw(keyHeader)
			require.GreaterOrEqual(t, len(keys), 3, name)
			assert.NotEmpty(t, keys[0], name)
			assert.Len(t, slices.Compact(keys), 1, name)
		}
	})
}

func TestKeyedWriteWithoutABodyStillSaysItsLength(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(func(_ http.ResponseWriter, r *http.Request) { assert.Empty(t, r.TransferEncoding) })
		c := t.keyedClient()
		t.wantStatus(200, t.post(c, o.URL, nil))
		t.wantStatus(200, t.post(c, o.URL, http.NoBody))
		assert.Equal(t, []string{"0", "0"}, o.saw("Content-Length"))
	})
}

func TestInvitationToRetryDoesNotOverrideAtMostOnce(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, h := range []http.HandlerFunc{answer(500, "X-Should-Retry", "true"), answer(400, "Stripe-Should-Retry", "true"), answer(409)} {
			o := t.serve(h)
			assert.Error(t, fetch(t.keyedClient(), newRequest(brace.AtMostOnce(t.Context()), http.MethodPost, o.URL, nil)).failure)
			assert.Equal(t, 1, o.requests())
		}
	})
}

// failingWrites is a connection that can be broken without its reader noticing.
type failingWrites struct {
	net.Conn
	breakNext *atomic.Bool
}

func (c failingWrites) Write(p []byte) (int, error) {
	if c.breakNext.Swap(false) {
		return 0, syscall.EPIPE
	}
	return c.Conn.Write(p)
}

func TestWriteOfWhichNothingWasWrittenIsResentWithoutAKey(test *testing.T) {
	t, breakNext := newWire(test, 1), new(atomic.Bool)
	t.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return failingWrites{conn, breakNext}, err
	}
	o, c := t.serve(answer(200)), t.client(brace.NewTimeout(ample))
	t.wantStatus(200, t.get(c, o.URL))
	for _, body := range []io.Reader{nil, strings.NewReader("amount=10")} {
		breakNext.Store(true)
		t.wantStatus(200, t.post(c, o.URL, body))
	}
	assert.Equal(t, 3, o.requests())
}

func TestBaseMayFetchATokenForAWriteWithoutABody(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		tokens, o := t.serve(answer(200)), t.serve(answer(201))
		authenticating := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			assert.NoError(t, fetch(&http.Client{Transport: t.base}, newRequest(req.Context(), http.MethodGet, tokens.URL, nil)).err)
			return t.base.RoundTrip(req)
		})
		c := t.clientWith(brace.NewTimeout(ample), bracehttp.TransportConfig{Base: authenticating})
		t.wantStatus(201, t.post(c, o.URL, nil))
		t.wantStatus(201, t.post(c, o.URL, nil, keyHeader, "order-1"))
	})
}
