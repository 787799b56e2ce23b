//go:debug x509usefallbackroots=1
//go:debug tlsmlkem=0

package httpfaults

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// ample is a time limit that only a broken test reaches.
const ample = 30 * time.Second

var certificate tls.Certificate // for *.origin.test, and trusted

func TestMain(m *testing.M) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"*.origin.test"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	x509.SetFallbackRoots(roots)
	certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}

	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: dialNameServer}
	_ = os.Setenv("NO_PROXY", "*")
	goleak.VerifyTestMain(m)
}

func onBothProtocols(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { t.Parallel(); test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { t.Parallel(); test(t, true) })
}

func dependency(t *testing.T, cfg brace.Config) *brace.Dependency {
	cfg.Name = "origin"
	dep, err := brace.New(cfg)
	assert.NoError(t, err)
	return dep
}

// warmingKey marks a request that only opens a connection.
type warmingKey struct{}

// exceptWarming is p, but lets a busy machine take its time to open connections.
func exceptWarming(p brace.Policy) brace.Policy {
	return brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		if ctx.Value(warmingKey{}) != nil {
			return fn(ctx)
		}
		return p.Do(ctx, fn)
	})
}

func standardTransport(t *testing.T) *http.Transport {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConnsPerHost = 100
	t.Cleanup(base.CloseIdleConnections)
	return base
}

// wrapper is a Base that hides its http.Transport, as one for tracing does.
type wrapper struct{ next http.RoundTripper }

func (w wrapper) RoundTrip(req *http.Request) (*http.Response, error) {
	return w.next.RoundTrip(req.Clone(req.Context()))
}

var braceClients = map[string]func(*testing.T, brace.Policy) *http.Client{
	"NewClient": newClient,
	"wrapped Base": func(t *testing.T, p brace.Policy) *http.Client {
		c := &http.Client{Transport: bracehttp.NewTransport(p, bracehttp.TransportConfig{Base: wrapper{standardTransport(t)}})}
		// Its first write shows that the Base does without GetBody. Until then, a GOAWAY can fail one.
		assert.NoError(t, post.send(context.WithValue(t.Context(), warmingKey{}, true), c, newOrigin(t, false).url))
		return c
	},
}

func newClient(t *testing.T, p brace.Policy) *http.Client {
	c := bracehttp.NewClient(p)
	t.Cleanup(c.CloseIdleConnections)
	return c
}

type bodyKind int

const (
	noBody bodyKind = iota
	inMemory
	readOnce
)

// A request is one kind of call.
type request struct {
	method     string
	body       bodyKind
	keyHeader  string
	atMostOnce bool
}

var (
	get       = request{method: http.MethodGet}
	post      = request{method: http.MethodPost, body: inMemory}
	keyedPost = request{method: http.MethodPost, body: inMemory, keyHeader: "Idempotency-Key"}
)

func (r request) unsafe() bool {
	return r.atMostOnce || r.method == http.MethodPost && r.keyHeader == ""
}

func (r request) build(ctx context.Context, url string) *http.Request {
	var body io.Reader
	switch r.body {
	case inMemory:
		body = strings.NewReader("amount=10")
	case readOnce:
		body = io.MultiReader(strings.NewReader("amount=10"))
	}
	if r.atMostOnce {
		ctx = brace.AtMostOnce(ctx)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, url, body)
	if err != nil {
		panic(err)
	}
	if r.keyHeader != "" {
		req.Header.Set(r.keyHeader, "order-1")
	}
	return req
}

// send returns nil if the answer was 200 and came whole.
func (r request) send(ctx context.Context, c *http.Client, url string) error {
	resp, err := c.Do(r.build(ctx, url))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && string(text) != "ok" {
		return fmt.Errorf("got %s with %q", resp.Status, text)
	}
	return err
}
