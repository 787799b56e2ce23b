package bracehttp_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func TestNewClientRetriesAndClosesIdleConnections(test *testing.T) {
	t := newWire(test, 1)
	o, c := t.serve(answer(408), answer(200)), bracehttp.NewClient(dependency(t, brace.Config{}))
	defer c.CloseIdleConnections()

	assert.Equal(t, "OK", t.get(c, o.URL).body)
	c.CloseIdleConnections()
	t.wantStatus(200, t.get(c, o.URL))
	assert.EqualValues(t, 2, o.conns.Load())
}

func TestConnectTimeoutIsApartFromTheRequestTimeout(test *testing.T) {
	t := newWire(test, 1)
	silent, err := net.Listen("tcp", "127.0.0.1:0") // never accepts, so no handshake ends
	require.NoError(t, err)
	defer silent.Close()

	dep := dependency(t, brace.Config{})
	c := &http.Client{Transport: bracehttp.NewTransport(dep, bracehttp.TransportConfig{ConnectTimeout: short})}
	err = t.post(c, "https://"+silent.Addr().String(), nil).err

	var netErr net.Error
	require.ErrorAs(t, err, &netErr)
	assert.True(t, netErr.Timeout(), err)
	assert.NotErrorIs(t, err, brace.ErrTimeout)
	assert.True(t, brace.NotSent(err))
	assert.EqualValues(t, 3, dep.Stats().Attempts, "even a POST is retried")
}

func TestTimeLimitWithoutAUnitIsRefused(t *testing.T) {
	assert.ErrorContains(t, bracehttp.TransportConfig{ConnectTimeout: 5}.Validate(), "ConnectTimeout is 5ns")
	assert.ErrorContains(t, bracehttp.TransportConfig{DrainTimeout: 2000}.Validate(), "nanoseconds")
}

func TestPriorityIsSentOnlyWhenAskedAndNotToAnotherHost(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		const header = "X-Request-Priority"
		other := t.serve(answer(200))
		o := t.serve(answer(200), answer(302, "Location", "/next"), answer(302, "Location", other.URL))
		req := newRequest(brace.WithPriority(t.Context(), brace.PriorityBackground), http.MethodGet, o.URL, nil)

		t.wantStatus(200, fetch(t.defaultClient(), req))
		t.wantStatus(200, fetch(t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{SendPriority: true}), req))
		assert.Equal(t, []string{"", "-8", "-8"}, o.saw(header))
		assert.Equal(t, []string{""}, other.saw(header))
	})
}

func TestConnectTimeoutDoesNotBoundTheAnswer(test *testing.T) {
	t := newWire(test, 1)
	o := t.serve(func(http.ResponseWriter, *http.Request) { time.Sleep(2 * short) })
	c := &http.Client{Transport: bracehttp.NewTransport(dependency(t, brace.Config{}), bracehttp.TransportConfig{ConnectTimeout: short})}
	defer c.CloseIdleConnections()
	t.wantStatus(200, t.post(c, o.URL, nil))
}

func TestEachAttemptSendsItsOwnTimeLeft(t *testing.T) {
	synctest.Test(t, func(test *testing.T) {
		t := newWire(test, 1)
		var sent []string
		base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			sent = append(sent, req.Header.Get("X-Request-Timeout-Ms"))
			<-req.Context().Done()
			return nil, req.Context().Err()
		})
		dep := dependency(t, brace.Config{
			Timeout: time.Second, Deadline: 1500 * time.Millisecond,
			Retry: brace.RetryConfig{BaseDelay: 100 * time.Millisecond, Jitter: brace.NoJitter},
		})
		assert.ErrorIs(t, t.get(t.clientWith(dep, bracehttp.TransportConfig{Base: base}), "http://origin.test").err, brace.ErrNoTimeLeft)
		assert.Equal(t, []string{"1000", "400"}, sent)

		sent = nil
		t.get(t.clientWith(brace.NewTimeout(time.Microsecond), bracehttp.TransportConfig{Base: base}), "http://origin.test")
		assert.Equal(t, []string{"1"}, sent, "0 would mean no limit to Envoy")
	})
}

func TestTimeLeftOnTheWire(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, dep := t.serve(answer(200)), dependency(t, brace.Config{Timeout: time.Hour})
		t.get(t.client(dep), o.URL)
		t.get(t.client(dep), o.URL, "X-Request-Timeout-Ms", "99999999")
		t.get(t.client(dep), o.URL, "X-Request-Timeout-Ms", "250")
		t.get(t.clientWith(dep, bracehttp.TransportConfig{DisableTimeLeft: true}), o.URL)
		t.get(t.client(brace.Chain()), o.URL)

		sent := o.saw("X-Request-Timeout-Ms")
		for _, value := range sent[:2] {
			ms, err := strconv.Atoi(value)
			require.NoError(t, err)
			assert.InDelta(t, time.Hour.Milliseconds(), ms, float64(ample.Milliseconds()))
		}
		assert.Equal(t, []string{"250", "", ""}, sent[2:])
	})
}

func TestResponseErrorSaysWhyRetryingStopped(t *testing.T) {
	cases := map[error]struct {
		cfg      brace.Config
		header   []string
		attempts int
	}{
		brace.ErrRetriesExhausted: {attempts: 3},
		brace.ErrBudgetExhausted:  {attempts: 11, cfg: brace.Config{Retry: brace.RetryConfig{MaxAttempts: 50}, Breaker: brace.BreakerConfig{Disabled: true}}},
		brace.ErrBreakerOpen:      {attempts: 2, cfg: brace.Config{Breaker: brace.BreakerConfig{FailureCount: 2, OpenFor: ample}}},
		brace.ErrPauseTooLong:     {attempts: 1, header: []string{"Retry-After", "3600"}},
		brace.ErrNoTimeLeft:       {attempts: 1, header: []string{"Retry-After", "3600"}, cfg: brace.Config{Deadline: ample}},
	}
	onBothProtocols(t, func(t *wire) {
		for reason, c := range cases {
			client := t.client(dependency(t, c.cfg))
			client.Timeout = 24 * time.Hour // makes net/http wrap the body
			got := t.get(client, t.serve(answer(503, c.header...)).URL)
			t.wantStatus(503, got)
			assert.Equal(t, "Service Unavailable", got.body)

			var status *bracehttp.StatusError
			var stopped *brace.Error
			require.ErrorAs(t, got.failure, &status)
			require.ErrorAs(t, got.failure, &stopped)
			assert.ErrorIs(t, got.failure, reason)
			assert.EqualError(t, status, "HTTP 503 Service Unavailable")
			assert.Equal(t, c.attempts, stopped.Attempts, reason)
		}

		ruledOut := t.get(t.defaultClient(), t.serve(answer(500)).URL).failure
		assert.EqualError(t, ruledOut, "HTTP 500 Internal Server Error")
		assert.Equal(t, brace.NotRetryable, brace.VerdictOf(ruledOut).Retry)
	})
}

func TestResponseErrorJudgesResponsesOfAnyClient(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		plain, o := &http.Client{Transport: t.base}, t.serve(answer(200), answer(404), answer(503))
		assert.NoError(t, t.get(plain, o.URL).failure)
		assert.Equal(t, brace.Success, brace.VerdictOf(t.get(plain, o.URL).failure).Outcome)
		assert.True(t, brace.IsTransient(t.get(plain, o.URL).failure))
		assert.False(t, brace.IsTransient(t.post(plain, o.URL, nil).failure))
		assert.True(t, brace.IsTransient(t.post(plain, o.URL, nil, keyHeader, "order-1").failure))
	})
	unknown := bracehttp.ResponseError(&http.Response{StatusCode: http.StatusServiceUnavailable})
	assert.Equal(t, brace.NotRetryable, brace.VerdictOf(unknown).Retry)
}

func TestOnlyOneLayerRetries(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.run("a policy around the client", func(t *wire) {
			o, c := t.serve(answer(503)), t.defaultClient()
			assert.Error(t, dependency(t, brace.Config{}).Do(t.Context(), func(ctx context.Context) error {
				return fetch(c, newRequest(ctx, http.MethodGet, o.URL, nil)).failure
			}))
			assert.Equal(t, 3, o.requests())
		})
		t.run("a transport around the transport", func(t *wire) {
			o := t.serve(answer(503))
			c := t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{Base: t.defaultClient().Transport})
			t.wantStatus(503, t.get(c, o.URL))
			assert.Equal(t, 3, o.requests())
		})
	})
}

func TestCallerThatCancelsDuringTheBackoffGetsAnError(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		dep := dependency(t, brace.Config{Observers: []brace.Observer{func(_ context.Context, e brace.Event) {
			if e.Kind == brace.EventRetry {
				cancel()
			}
		}}})
		err := fetch(t.client(dep), newRequest(ctx, http.MethodGet, t.serve(answer(503, "Retry-After", "20")).URL, nil)).err
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorAs(t, err, new(*bracehttp.StatusError))
	})
}

func TestFallbackCannotMakeUpAResponse(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		c := t.client(brace.NewFallback(func(context.Context, error) error { return nil }))
		o := t.serve(answer(503), dropReply)
		t.wantStatus(503, t.get(c, o.URL))
		assert.Error(t, t.get(c, o.URL).err)
	})
}

func TestCallersOwnTraceStillFires(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		conns := 0
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { conns++ }})
		fetch(t.defaultClient(), newRequest(ctx, http.MethodGet, t.serve(answer(408)).URL, nil))
		assert.Equal(t, 3, conns)
	})
}

func TestBaseThatSaysNothingOfConnections(test *testing.T) {
	t := newWire(test, 1)
	postThrough := func(err error) error {
		base := roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, err })
		return t.post(t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{Base: base}), "http://origin.test", nil).err
	}
	assert.False(t, brace.NotSent(postThrough(errors.New("no reason given"))))
	assert.True(t, brace.NotSent(postThrough(&net.OpError{Op: "dial", Err: errors.New("refused")})))
	assert.ErrorContains(t, postThrough(nil), "neither a response nor an error")
}

func TestSuccessAllocatesLittleBeyondItsPolicy(t *testing.T) {
	dep, resp := dependency(t, brace.Config{}), new(http.Response)
	base := roundTripFunc(func(*http.Request) (*http.Response, error) { return resp, nil })
	transport := bracehttp.NewTransport(dep, bracehttp.TransportConfig{Base: base})
	req := newRequest(t.Context(), http.MethodGet, "http://origin.test", nil)

	policy := testing.AllocsPerRun(100, func() {
		_, release, _ := brace.Open(t.Context(), dep, func(context.Context) (*int, error) { return nil, nil })
		release()
	})
	whole := testing.AllocsPerRun(100, func() { _, _ = transport.RoundTrip(req) }) //nolint:bodyclose // it has none
	assert.LessOrEqual(t, whole-policy, 10.0)
}

func TestConstructorsNameWhatIsWrong(t *testing.T) {
	bad := bracehttp.TransportConfig{
		ConnectTimeout: -1, RetryStatuses: []int{503, 200}, KeyHeader: "my key",
		MaxReplayBytes: -1, MaxErrorBytes: -1, DrainTimeout: -time.Second,
	}
	const message = `bracehttp: TransportConfig.ConnectTimeout is -1ns; want 0 (the default) or more
bracehttp: TransportConfig.RetryStatuses is [503 200]; want statuses from 400 to 599
bracehttp: TransportConfig.KeyHeader is "my key"; want a header name of letters, digits, - and _
bracehttp: TransportConfig.MaxReplayBytes is -1; want 0 (the default) or more
bracehttp: TransportConfig.MaxErrorBytes is -1; want 0 (the default) or more
bracehttp: TransportConfig.DrainTimeout is -1s; want 0 (the default) or more`

	assert.PanicsWithError(t, message, func() { bracehttp.NewTransport(brace.Chain(), bad) })
	assert.PanicsWithError(t, "bracehttp: NewTransport's policy is nil; want a Policy", func() { bracehttp.NewClient(nil) })
	assert.PanicsWithError(t, "bracehttp: NewGroupTransport's group is nil; want a Group", func() { bracehttp.NewGroupTransport(nil, bad) })
	assert.PanicsWithError(t, "bracehttp: Shed's policy is nil; want a Policy", func() { bracehttp.Shed(nil) })
	assert.PanicsWithError(t, "bracehttp: DeadlineConfig.Max is -1ns; want 0 (the default) or more",
		func() { bracehttp.Deadline(bracehttp.DeadlineConfig{Max: -1}) })
}

func TestResponseErrorDoesNotInviteARepeatOfAWriteThatWasRedirected(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, c := range []*http.Client{{Transport: t.base}, t.client(brace.NewTimeout(ample))} {
			o := t.serve(answer(303, "Location", "/receipt"), answer(429))
			assert.Equal(t, brace.NotRetryable, brace.VerdictOf(t.post(c, o.URL, nil).failure).Retry)
		}
	})
}
