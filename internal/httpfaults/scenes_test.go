package httpfaults

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// A scene is one way for a request to go, under default settings, in which no policy has
// anything to do.
type scene struct {
	serve    func(*take, http.ResponseWriter, *http.Request)
	prepare  func(*take)
	answered func(*take, *http.Response)

	only  int           // the version of HTTP, if it happens on only one
	limit time.Duration // of its context, if it has one

	doMarked, readMarked bool // The error of a POST keeps its mark.
	failure              bool // It may count against the dependency.
	wording              bool // net/http itself words the error in more than one way.
}

// A take is one run of a scene.
type take struct {
	req    *http.Request
	base   *http.Transport
	cancel context.CancelCauseFunc
}

func hangs(_ *take, _ http.ResponseWriter, r *http.Request) {
	<-r.Context().Done()
	panic(http.ErrAbortHandler) // A clean end would race with the client's leaving.
}

func hangsAfter(act func(*take)) func(*take, http.ResponseWriter, *http.Request) {
	return func(k *take, w http.ResponseWriter, r *http.Request) { act(k); hangs(k, w, r) }
}

// begins sends a status, pairs of header name and value, and the start of a body.
func begins(status int, then func(*take, http.ResponseWriter, *http.Request), header ...string) func(*take, http.ResponseWriter, *http.Request) {
	return func(k *take, w http.ResponseWriter, r *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "the start of it")
		_ = http.NewResponseController(w).Flush()
		then(k, w, r)
	}
}

func ends(*take, http.ResponseWriter, *http.Request) {}

func endsLate(_ *take, w http.ResponseWriter, _ *http.Request) {
	time.Sleep(1200 * time.Millisecond)
	_, _ = io.WriteString(w, ", and the rest")
	w.Header().Set(http.TrailerPrefix+"Checksum", "abc")
}

// afterTheStart reads what begins sent, which the client may or may not keep once act has ended the request.
func afterTheStart(act func(*take)) func(*take, *http.Response) {
	return func(k *take, resp *http.Response) {
		_, _ = io.CopyN(io.Discard, resp.Body, int64(len("the start of it")))
		act(k)
	}
}

func cancels(k *take)          { k.cancel(nil) }
func cancelsWithCause(k *take) { k.cancel(errCallers) }

func closesBody(_ *take, resp *http.Response) { _ = resp.Body.Close() }

func failingBody() (io.ReadCloser, error) { return io.NopCloser(iotest.ErrReader(errCallers)), nil }

// misuse is a fault in the caller's request or client.
func misuse(prepare func(*take)) scene { return scene{serve: hangs, prepare: prepare, doMarked: true} }

func (s scene) on(version int) scene { s.only = version; return s }
func (s scene) anyWording() scene    { s.wording = true; return s }

var scenes = map[string]scene{
	"cancelled before":          {prepare: cancels},
	"cancelled before, a cause": {prepare: cancelsWithCause},
	"expired before":            {limit: -time.Second},
	"cancelled":                 {serve: hangsAfter(cancels)},
	"cancelled, a cause":        {serve: hangsAfter(cancelsWithCause), doMarked: true, only: 1},
	"expired":                   {serve: hangs, limit: time.Second, doMarked: true, failure: true},
	"cancelled in the body":     {serve: begins(200, hangs), answered: afterTheStart(cancels)},
	"expired in the body":       {serve: begins(200, hangs), limit: 3 * time.Second},
	"cancelled in a 500's body": {serve: begins(500, hangs), answered: afterTheStart(cancels), failure: true},
	"read after Close":          {serve: begins(200, hangs), answered: closesBody, readMarked: true},
	"a 500 read after Close":    {serve: begins(500, hangs), answered: closesBody, readMarked: true, failure: true},

	"a short body":      {serve: begins(200, ends, "Content-Length", "100"), failure: true},
	"a short 404":       {serve: begins(404, ends, "Content-Length", "100"), failure: true},
	"a short 500":       {serve: begins(500, ends, "Content-Length", "100"), failure: true},
	"a slow 404":        {serve: begins(404, endsLate)},
	"a slow 500":        {serve: begins(500, endsLate), failure: true},
	"a body of no gzip": {serve: begins(200, ends, "Content-Encoding", "gzip"), readMarked: true, failure: true},

	"an unknown authority": {prepare: func(k *take) { k.base.TLSClientConfig.RootCAs = nil }, doMarked: true, failure: true},

	"an unknown scheme":      misuse(func(k *take) { k.req.URL.Scheme = "ftp" }),
	"no host":                misuse(func(k *take) { k.req.URL.Host = "" }),
	"a port out of range":    misuse(func(k *take) { k.req.URL.Host = "127.0.0.1:99999" }),
	"a bad method":           misuse(func(k *take) { k.req.Method += " /" }),
	"a bad header":           misuse(func(k *take) { k.req.Header.Set("Note", "a\nb") }),
	"a bad Host":             misuse(func(k *take) { k.req.Host = "a b" }).on(2),
	"a bad Connection":       misuse(func(k *take) { k.req.Header.Set("Connection", "other") }).on(2),
	"a bad query":            misuse(func(k *take) { k.req.URL.RawQuery = "a\x01" }).on(1).anyWording(),
	"a bad trailer":          misuse(func(k *take) { k.req.Trailer = http.Header{"Content-Length": nil} }).on(2),
	"a length too short":     misuse(func(k *take) { k.req.ContentLength = 2 }).anyWording(),
	"a length too long":      misuse(func(k *take) { k.req.ContentLength = 200 }).on(1).anyWording(),
	"no TLS version":         misuse(func(k *take) { k.base.TLSClientConfig.MaxVersion = tls.VersionTLS10 }),
	"a failing body":         misuse(func(k *take) { k.req.Body, _ = failingBody(); k.req.GetBody = nil }).anyWording(),
	"a failing GetBody body": misuse(func(k *take) { k.req.Body, _ = failingBody(); k.req.GetBody = failingBody }).anyWording(),
}

// play runs the scene once, through whatever wrap makes of a plain transport.
func (s scene) play(version int, method string, streaming bool, wrap func(*http.Transport) http.RoundTripper) view {
	k := new(take)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			panic(http.ErrAbortHandler)
		}
		s.serve(k, w, r)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = version == 2, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	defer server.CloseClientConnections()

	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	k.base, k.cancel = server.Client().Transport.(*http.Transport), cancel
	if s.limit != 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, s.limit)
		defer stop()
	}
	if streaming {
		ctx = bracehttp.Streaming(ctx, ample)
	}
	k.req = request{method: method, body: inMemory}.build(ctx, server.URL)
	if s.prepare != nil {
		s.prepare(k)
	}
	return look(&http.Client{Transport: wrap(k.base)}, k.req, func(resp *http.Response) {
		if s.answered != nil {
			s.answered(k, resp)
		}
	})
}

func (s scene) compare(t *testing.T, version int, method string) {
	plain := s.play(version, method, false, func(base *http.Transport) http.RoundTripper { return base })
	var variants sync.WaitGroup
	defer variants.Wait()
	for _, variant := range []string{"as it is", "a wrapped Base", "Streaming"} {
		variants.Go(func() {
			what, dep := fmt.Sprintf("%s over HTTP/%d, %s", method, version, variant), dependency(t, brace.Config{Timeout: ample})
			got := s.play(version, method, variant == "Streaming", func(base *http.Transport) http.RoundTripper {
				if variant == "a wrapped Base" {
					return bracehttp.NewTransport(dep, bracehttp.TransportConfig{Base: wrapper{base}})
				}
				return bracehttp.NewTransport(dep, bracehttp.TransportConfig{Base: base})
			})
			plain := plain
			if s.wording && got.Do.Text != "" {
				plain.Do.Text, plain.Do.Type, plain.Do.Equals, plain.Do.NetError = got.Do.Text, got.Do.Type, got.Do.Equals, got.Do.NetError
			}
			// A method that is not known counts as a write.
			write := method == http.MethodPost || strings.Contains(plain.Do.Text, "invalid method")
			wantSameView(t, plain, got, write && s.doMarked, write && s.readMarked, what)
			assert.LessOrEqual(t, dep.Stats().Attempts, uint64(1), what)
			if !s.failure {
				assert.Zero(t, dep.Stats().Failures, what)
			}
		})
	}
}

func TestCallerSeesWhatPlainNetHTTPShowsWhereNoPolicyActs(t *testing.T) {
	for name, s := range scenes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var takes sync.WaitGroup
			for _, version := range []int{1, 2} {
				for _, method := range []string{http.MethodGet, http.MethodPost} {
					if s.only == 0 || s.only == version {
						takes.Go(func() { s.compare(t, version, method) })
					}
				}
			}
			takes.Wait()
		})
	}
}

func TestHTTPSToAPlainServerIsErrSchemeMismatchItself(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	req := get.build(t.Context(), strings.Replace(server.URL, "http", "https", 1))
	plain := look(&http.Client{Transport: standardTransport(t)}, req, nil)
	assert.Equal(t, []error{http.ErrSchemeMismatch}, plain.Do.Equals)
	assert.Equal(t, plain, look(newClient(t, dependency(t, brace.Config{})), req, nil))
}

func TestProxyThatWantsCredentialsIsTheCallersFault(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusProxyAuthRequired)
	}))
	defer proxy.Close()
	base, dep := standardTransport(t), dependency(t, brace.Config{})
	base.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }
	req := get.build(t.Context(), newOrigin(t, false).url)

	got := look(&http.Client{Transport: bracehttp.NewTransport(dep, bracehttp.TransportConfig{Base: base})}, req, nil)
	assert.Equal(t, look(&http.Client{Transport: base}, req, nil), got)
	assert.EqualValues(t, 1, dep.Stats().Attempts)
	assert.Zero(t, dep.Stats().Failures)
}

func TestErrorOfAPolicyIsANetErrorIfPlainNetHTTPsWouldBe(t *testing.T) {
	o := newOrigin(t, false)
	o.follow(func(s stage) fault { return map[stage]fault{atEnd: silence}[s] })
	c := newClient(t, dependency(t, brace.Config{Timeout: 50 * time.Millisecond}))
	for _, r := range []request{get, post} {
		got := look(c, r.build(t.Context(), o.url), nil).Do
		assert.Contains(t, got.Text, brace.ErrTimeout.Error())
		assert.True(t, got.NetError && got.Timeout && got.Temporary, "%+v", got)
	}
}
