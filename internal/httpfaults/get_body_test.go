package httpfaults

import (
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// signer is a Base that needs a second copy of the body, as one that hashes it does.
type signer struct{ next http.RoundTripper }

func (s signer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.GetBody == nil {
		return nil, errors.Join(errors.New("no GetBody to sign"), req.Body.Close())
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return s.next.RoundTrip(req.Clone(req.Context()))
}

func TestBaseThatUsesGetBodyKeepsItAndStillSendsAWriteOnce(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, http2 bool) {
		o, dep := newOrigin(t, http2), dependency(t, brace.Config{Timeout: ample})
		c := &http.Client{Transport: bracehttp.NewTransport(dep, bracehttp.TransportConfig{Base: signer{standardTransport(t)}})}
		for range 3 {
			assert.NoError(t, post.send(t.Context(), c, o.url))
		}

		o.failOnce(atEnd, map[bool]fault{true: protocol, false: closes}[http2])
		assert.Error(t, post.send(t.Context(), c, o.url))
		assert.EqualValues(t, 4, o.taken.Load())
	})
}
