package bracehttp_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

type requestKind struct {
	method string
	keyed  bool
}

var requestKinds = map[string]requestKind{
	"GET": {http.MethodGet, false}, "HEAD": {http.MethodHead, false},
	"PUT": {http.MethodPut, false}, "DELETE": {http.MethodDelete, false},
	"POST": {http.MethodPost, false}, "PATCH": {http.MethodPatch, false},
	"keyed POST": {http.MethodPost, true},
}

func always(requestKind) bool    { return true }
func never(requestKind) bool     { return false }
func ifKeyed(k requestKind) bool { return k.keyed }
func ifSafe(k requestKind) bool {
	return k.keyed || k.method != http.MethodPost && k.method != http.MethodPatch
}

// checkRow sends each kind of request to url, and checks its attempts and what the breaker made of them.
// It returns the reply to the POST.
func (t *wire) checkRow(url string, retried func(requestKind) bool, outcome brace.Outcome) (post reply) {
	for name, kind := range requestKinds {
		attempts := 1
		if retried(kind) {
			attempts = 3
		}
		var outcomes []brace.Outcome
		dep := dependency(t, brace.Config{
			SendKeys: kind.keyed,
			Breaker:  brace.BreakerConfig{FailureCount: attempts, OpenFor: ample},
			Observers: []brace.Observer{func(_ context.Context, e brace.Event) {
				if e.Kind == brace.EventAttempt {
					outcomes = append(outcomes, e.Outcome)
				}
			}},
		})
		last := fetch(t.client(dep), newRequest(t.Context(), kind.method, url, strings.NewReader("")))
		if name == "POST" {
			post = last
		}

		want := outcome
		if last.status == http.StatusConflict && !kind.keyed {
			want = brace.Success // without a key, a 409 is a 4xx like any other
		}
		assert.Error(t, last.failure, name)
		require.Len(t, outcomes, attempts, name)
		assert.Equal(t, want, outcomes[0], name)
		assert.Equal(t, want == brace.Failure, dep.Stats().State == brace.StateOpen, name)
	}
	return post
}

func TestRetryTableForAnswers(t *testing.T) {
	rows := map[string]struct {
		status  int
		header  []string
		retried func(requestKind) bool
		outcome brace.Outcome
	}{
		"429":                  {429, nil, always, brace.Neutral},
		"503":                  {503, nil, ifSafe, brace.Failure},
		"409 with Retry-After": {409, []string{"Retry-After", "0"}, ifKeyed, brace.Neutral},
		"409 alone":            {409, nil, ifKeyed, brace.Neutral},
		"500":                  {500, nil, never, brace.Failure},
		"502":                  {502, nil, ifSafe, brace.Failure},
		"504":                  {504, nil, ifSafe, brace.Failure},
		"529":                  {529, nil, ifSafe, brace.Failure},
		"408":                  {408, nil, ifSafe, brace.Failure},
		"500, do retry":        {500, []string{"X-Should-Retry", "true"}, always, brace.Failure},
		"529, do retry":        {529, []string{"X-Should-Retry", " True"}, always, brace.Failure},
		"400, Stripe says yes": {400, []string{"Stripe-Should-Retry", "true"}, always, brace.Neutral},
		"500, yes and no":      {500, []string{"Stripe-Should-Retry", "true", "X-Should-Retry", "false"}, never, brace.Failure},
		"409, replayed":        {409, []string{"Idempotent-Replayed", "true"}, never, brace.Success},
		"400":                  {400, nil, never, brace.Success},
		"404":                  {404, nil, never, brace.Success},
		"503, do not retry":    {503, []string{"X-Should-Retry", "false"}, never, brace.Failure},
		"429, do not retry":    {429, []string{"X-Should-Retry", "False"}, never, brace.Neutral},
		"400, do not retry":    {400, []string{"X-Should-Retry", "false"}, never, brace.Success},
		"503, Stripe says no":  {503, []string{"Stripe-Should-Retry", "false"}, never, brace.Failure},
		"503, replayed":        {503, []string{"Idempotent-Replayed", "true"}, never, brace.Failure},
		"402, replayed":        {402, []string{"Idempotent-Replayed", "true"}, never, brace.Success},
	}
	onBothProtocols(t, func(t *wire) {
		for name, row := range rows {
			t.run(name, func(t *wire) {
				got := t.checkRow(t.serve(answer(row.status, row.header...)).URL, row.retried, row.outcome)
				t.wantStatus(row.status, got)
			})
		}
	})
}

func TestBrokenConnectionIsRetriedOnlyIfSafe(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		got := t.checkRow(t.serve(dropReply).URL, ifSafe, brace.Failure)
		assert.False(t, brace.NotSent(got.err))
	})
}

func TestPostThatRanBeforeTheConnectionDroppedIsNotSentAgain(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, c := t.serve(answer(200), dropReply), t.defaultClient()
		t.wantStatus(200, t.get(c, o.URL)) // on a reused connection, net/http is tempted too

		got := t.post(c, o.URL, strings.NewReader("amount=10"))
		assert.False(t, brace.NotSent(got.err))
		assert.Equal(t, brace.NotRetryable, brace.VerdictOf(got.err).Retry)
		assert.Equal(t, 2, o.requests())
	})
}

func (t *wire) failDials(err error) {
	t.base.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
}

func TestRequestThatWasNeverSentIsAlwaysRetried(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.failDials(syscall.ECONNREFUSED)
		got := t.checkRow("http://origin.test", always, brace.Failure)
		assert.ErrorIs(t, got.err, syscall.ECONNREFUSED)
		assert.True(t, brace.NotSent(got.err))
	})
}

func TestUnknownHostIsNotRetriedButAFailedLookupIs(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.failDials(&net.DNSError{IsNotFound: true})
		assert.True(t, brace.NotSent(t.checkRow("http://origin.test", never, brace.Failure).err))

		t.run("timeout", func(t *wire) {
			t.failDials(&net.DNSError{IsTimeout: true})
			t.checkRow("http://origin.test", always, brace.Failure)
		})
	})
}

func TestPatientRequestWaitsForItsHostsName(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		var lookups atomic.Int32
		t.base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if lookups.Add(1) <= 5 {
				return nil, &net.OpError{Op: "dial", Net: network, Err: &net.DNSError{IsNotFound: true}}
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		t.wantStatus(200, fetch(t.defaultClient(), newRequest(brace.Patient(t.Context()), http.MethodPost, t.serve(answer(200)).URL, nil)))
	})
}

func TestPatientRequestWaitsForACertificatesDatesButNotForItsName(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		s, dep := t.serveTLS(nil), dependency(t, brace.Config{})
		t.base.TLSClientConfig.Time = func() time.Time {
			if dep.Stats().Attempts < 5 {
				return s.Certificate().NotAfter.Add(time.Hour)
			}
			return time.Now()
		}
		req := newRequest(brace.Patient(t.Context()), http.MethodGet, s.URL, nil)
		t.wantStatus(200, fetch(t.client(dep), req))
		assert.EqualValues(t, 6, dep.Stats().Attempts)

		other := t.serveTLS(nil)
		t.base.TLSClientConfig.ServerName = "another.test"
		assert.Error(t, fetch(t.client(dep), newRequest(req.Context(), http.MethodGet, other.URL, nil)).err)
		assert.EqualValues(t, 7, dep.Stats().Attempts)
	})
}

func TestTimeoutIsRetriedOnlyIfSafe(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(hang)
		for _, name := range []string{"GET", "POST", "keyed POST"} {
			kind, mayHaveRun := requestKinds[name], 0
			dep := dependency(t, brace.Config{Timeout: short, SendKeys: kind.keyed, AdaptiveLimit: brace.AdaptiveLimitConfig{Disabled: true}})
			c := t.clientWith(dep, bracehttp.TransportConfig{Classify: func(a bracehttp.Attempt) brace.Verdict {
				if !a.Verdict.NotSent {
					mayHaveRun++
				}
				return a.Verdict
			}})

			err := fetch(c, newRequest(t.Context(), kind.method, o.URL, nil)).err
			assert.ErrorIs(t, err, brace.ErrTimeout, name)
			var netErr net.Error
			require.ErrorAs(t, err, &netErr)
			assert.True(t, netErr.Timeout(), name)
			assert.EqualValues(t, 1, dep.Stats().Failures, name)
			if ifSafe(kind) {
				assert.EqualValues(t, 3, dep.Stats().Attempts, name)
			} else {
				assert.Equal(t, 1, mayHaveRun, name)
			}
		}
	})
}

func (t *wire) serveTLS(cfg *tls.Config) *httptest.Server {
	s := httptest.NewUnstartedServer(answer(200))
	s.TLS, s.EnableHTTP2 = cfg, t.protoMajor == 2
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	t.base = s.Client().Transport.(*http.Transport)
	return s
}

func TestBadCertificateIsNotRetried(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.run("the server's", func(t *wire) {
			s := t.serveTLS(nil)
			t.base.TLSClientConfig.ServerName = "another.test"
			got := t.checkRow(s.URL, never, brace.Failure)
			assert.ErrorAs(t, got.err, new(*tls.CertificateVerificationError))
			assert.True(t, brace.NotSent(got.err))
		})
		t.run("the client's", func(t *wire) {
			s := t.serveTLS(&tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, MaxVersion: tls.VersionTLS12})
			t.base.TLSClientConfig.Certificates = s.TLS.Certificates
			t.checkRow(s.URL, never, brace.Neutral)
		})
		t.run("a handshake that fails with no reason given", func(t *wire) {
			s := t.serveTLS(&tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12})
			t.checkRow(s.URL, never, brace.Failure)
		})
	})
}

func TestHTTPSToAPlainServerSaysSo(test *testing.T) {
	t := newWire(test, 1)
	got := t.checkRow(strings.Replace(t.serve(answer(200)).URL, "http", "https", 1), never, brace.Neutral)
	assert.ErrorIs(t, got.err, http.ErrSchemeMismatch)
}

func TestMalformedRequestIsNeitherRetriedNorHeldAgainstTheDependency(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, dep := t.serve(answer(200)), dependency(t, brace.Config{})
		ctx := brace.WithIdempotencyKey(t.Context(), "order-1\r\nAdmin: true")

		got := fetch(t.client(dep), newRequest(ctx, http.MethodPost, o.URL, nil))
		assert.ErrorContains(t, got.err, "Idempotency-Key")
		assert.EqualValues(t, 1, dep.Stats().Attempts)
		assert.Zero(t, dep.Stats().Failures)
		assert.Zero(t, o.requests())
	})
}

func TestRetryStatusesReplace503(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, c := range []struct {
			statuses         []int
			method           string
			status, requests int
		}{
			{[]int{502, 408}, http.MethodGet, 502, 3},
			{[]int{502, 408}, http.MethodGet, 408, 3},
			{[]int{502, 408}, http.MethodPost, 502, 1},
			{[]int{502, 408}, http.MethodGet, 503, 1},
			{[]int{}, http.MethodGet, 503, 1},
			{[]int{}, http.MethodPost, 429, 3},
		} {
			o := t.serve(answer(c.status))
			client := t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{RetryStatuses: c.statuses})
			t.wantStatus(c.status, fetch(client, newRequest(t.Context(), c.method, o.URL, nil)))
			assert.Equal(t, c.requests, o.requests(), c)
		}
	})
}

func TestClassifyOverridesTheTable(t *testing.T) {
	cfg := bracehttp.TransportConfig{Classify: func(a bracehttp.Attempt) brace.Verdict {
		switch {
		case a.Err != nil:
			a.Verdict.Retry = brace.Retryable
		case a.Response.Header.Get("Busy") != "":
			return brace.Verdict{Retry: brace.Retryable}
		case a.Response.StatusCode == http.StatusServiceUnavailable:
			return brace.Verdict{Outcome: brace.Success}
		}
		return a.Verdict
	}}
	onBothProtocols(t, func(t *wire) {
		t.run("an unsafe request is retried", func(t *wire) {
			o := t.serve(dropReply, answer(201))
			t.wantStatus(201, t.post(t.clientWith(dependency(t, brace.Config{}), cfg), o.URL, nil))
		})
		t.run("a 200 is a failure", func(t *wire) {
			o := t.serve(answer(200, "Busy", "yes"))
			got := t.get(t.clientWith(dependency(t, brace.Config{}), cfg), o.URL)
			t.wantStatus(200, got)
			assert.ErrorIs(t, got.failure, brace.ErrRetriesExhausted)
			assert.Equal(t, 3, o.requests())
		})
		t.run("a 503 is a success", func(t *wire) {
			o, dep := t.serve(answer(503)), dependency(t, brace.Config{})
			t.wantStatus(503, t.get(t.clientWith(dep, cfg), o.URL))
			assert.Equal(t, 1, o.requests())
			assert.Zero(t, dep.Stats().Failures)
		})
	})
}

func TestErrorAnswerAsTimeRunsOutIsATimeout(t *testing.T) {
	late := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		<-req.Context().Done()
		return &http.Response{StatusCode: http.StatusGatewayTimeout}, nil
	})
	dep := dependency(t, brace.Config{Timeout: short, AdaptiveLimit: brace.AdaptiveLimitConfig{Disabled: true}})
	w := newWire(t, 1)
	got := w.get(w.clientWith(dep, bracehttp.TransportConfig{Base: late}), "http://origin.test")
	w.wantStatus(504, got)
	assert.ErrorIs(t, got.failure, brace.ErrTimeout)
	assert.EqualValues(t, 3, dep.Stats().Attempts)
}
