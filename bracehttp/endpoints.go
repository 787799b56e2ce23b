package bracehttp

import (
	"cmp"
	"context"
	"net/http"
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

// aim points the outgoing request at target. A Host header that the caller chose stays.
func (a *attempt) aim(target *url.URL) {
	a.base = a.cfg.Base
	if target == a.req.URL {
		return
	}
	a.out.URL, a.alias = target, brace.EndpointHost(a.ctx)
	if a.alias != "" {
		a.aimAtAddressOfName()
	}
	if a.req.Host == "" || strings.EqualFold(a.req.Host, a.req.URL.Host) {
		a.out.Host = cmp.Or(a.alias, target.Host)
	}
	if target.User.String() != a.req.URL.User.String() {
		a.authorizeAs(target.User)
	}
}

// aimAtAddressOfName is for an address that DNS gave. A Base that cannot be told the TLS
// name is given the name, and chooses the address itself.
func (a *attempt) aimAtAddressOfName() {
	if standard, ok := a.base.(*http.Transport); ok {
		a.base = a.hosts.named.transport(standard, a.alias)
	} else if a.out.URL.Scheme == "https" {
		a.out.URL = a.byName(a.out.URL)
	}
}

// byName returns u, which is at the attempt's endpoint, as that endpoint would write it.
func (a *attempt) byName(u *url.URL) *url.URL {
	if a.alias == "" {
		return u
	}
	named := *u
	named.Host = a.alias
	return &named
}

// fromEndpoint takes in the response, and gives it the meaning that it would have had
// from the URL that the caller asked for.
func (a *attempt) fromEndpoint() {
	if a.req.URL == a.out.URL {
		return
	}
	if a.resp.StatusCode >= http.StatusBadRequest {
		brace.Declined(a.ctx)
	}
	a.adjustLocation()
	for i, cookie := range a.resp.Header["Set-Cookie"] {
		a.resp.Header["Set-Cookie"][i] = cookieForCaller(cookie, a.req.URL, a.byName(a.out.URL))
	}
}

// authorizeAs replaces the Authorization header that [http.Client] made from the
// URL's user, which is another endpoint's. One that the caller set stays.
func (a *attempt) authorizeAs(user *url.Userinfo) {
	name, password, _ := a.out.BasicAuth()
	inURL, _ := a.req.URL.User.Password()
	fromURL := a.req.URL.User != nil && name == a.req.URL.User.Username() && password == inURL
	if !fromURL && a.out.Header.Get("Authorization") != "" {
		return
	}
	a.out.Header.Del("Authorization")
	if user != nil {
		password, _ = user.Password()
		a.out.SetBasicAuth(user.Username(), password)
	}
}

// adjustLocation keeps the meaning of the response's Location, which the caller
// will read against its own URL and not the endpoint's.
//
// A redirect to somewhere under the same endpoint becomes a path under the caller's
// base URL, as in a reverse proxy. [http.Client] would otherwise take it for a move
// to another host, and drop the request's credentials.
func (a *attempt) adjustLocation() {
	asked, sent := a.req.URL, a.byName(a.out.URL)
	written, err := url.Parse(a.resp.Header.Get("Location"))
	samePath := asked.EscapedPath() == sent.EscapedPath()
	if err != nil || *written == (url.URL{}) || (samePath && (written.Host == "" || asked.Host == sent.Host)) {
		return
	}
	meant := sent.ResolveReference(written)
	if path, ok := a.pathForCaller(meant); ok && isRedirect(a.resp.StatusCode) {
		a.resp.Header.Set("Location", path)
	} else if written.Host == "" {
		meant.User = written.User
		a.resp.Header.Set("Location", meant.String())
	}
}

func isRedirect(status int) bool {
	return status >= http.StatusMultipleChoices && status < http.StatusBadRequest
}

// pathForCaller returns the path, query and fragment that the caller would ask for
// to reach u at the attempt's endpoint, if u is under that.
func (a *attempt) pathForCaller(u *url.URL) (string, bool) {
	askedBase, sentBase := withoutCommonEnd(a.req.URL.EscapedPath(), a.out.URL.EscapedPath())
	path, err := url.Parse(askedBase + strings.TrimPrefix(u.EscapedPath(), sentBase))
	if err != nil || path.Host != "" || !strings.HasPrefix(path.Path, "/") {
		return "", false
	}
	path.RawQuery, path.Fragment, path.RawFragment = u.RawQuery, u.Fragment, u.RawFragment

	asked := a.req.URL.ResolveReference(path)
	moved, err := brace.EndpointURL(a.ctx, a.req.Method, asked)
	leadsThere := err == nil && moved != asked &&
		moved.Scheme == u.Scheme && hostOf(a.byName(moved)) == hostOf(u) && moved.EscapedPath() == u.EscapedPath()
	return path.String(), leadsThere
}

// withoutCommonEnd cuts off the segments with which both paths end.
func withoutCommonEnd(a, b string) (string, string) {
	for {
		i := strings.LastIndexByte(a, '/')
		if i < 0 || !strings.HasSuffix(b, a[i:]) {
			return a, b
		}
		a, b = a[:i], strings.TrimSuffix(b, a[i:])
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
