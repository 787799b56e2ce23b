package bracehttp

import (
	"context"
	"net/url"
	"strings"

	"github.com/brace-go/brace"
)

// endpointURL returns where an attempt goes. That is the request's own URL, unless
// it is for one of the dependency's endpoints.
func (x *exchange) endpointURL(ctx context.Context) (*url.URL, error) {
	// A redirect that names a host means that one, as when a follower sends a write
	// on to its leader.
	if redirect := x.req.Response; redirect != nil {
		if to, err := url.Parse(redirect.Header.Get("Location")); err != nil || to.Host != "" {
			return x.req.URL, nil
		}
	}
	return brace.EndpointURL(ctx, x.req.Method, x.req.URL)
}

// aim points the outgoing request at target, from which net/http takes the TLS
// name too. A Host header that the caller chose stays.
func (a *attempt) aim(target *url.URL) {
	if target == a.req.URL {
		return
	}
	a.out.URL = target
	if strings.EqualFold(a.req.Host, a.req.URL.Host) {
		a.out.Host = target.Host
	}
}

// allowFailover retries what would be futile at the same endpoint, such as an
// unknown name or a bad certificate, since the retry goes to another.
func (a *attempt) allowFailover(v brace.Verdict) brace.Verdict {
	if a.out.URL != a.req.URL && v.NotSent && v.Outcome == brace.Failure {
		v.Retry = brace.Retryable
	}
	return v
}
