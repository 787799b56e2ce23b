package bracehttp

import (
	"context"
	"net/http"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/validate"
)

// Transport is an [http.RoundTripper] that runs each request through a policy,
// and repeats only what is safe to repeat. The package comment has the table.
// When retries end on a response, the caller gets it with a nil error, and
// [ResponseError] says why they ended.
//
// # Bodies
//
// A retry takes the request's body from GetBody, or else from a copy that is kept
// as it is sent. The policy's timeout and deadline cover sending it, and reading
// the response's; see [Streaming] for long responses. The permit is held until
// that body ends, is closed or times out. After a 101 there is no limit or permit.
// A failed response is read inside its attempt, so that it holds nothing during
// the backoff.
//
// A successful response whose body stalls or breaks counts as a failure, and is
// retried only within [TransportConfig.ReadAheadBytes]. A timeout is no failure if
// most of the time went on waiting for the caller to supply or to read a body.
//
// # Keys
//
// A key header on the request wins over a key offered on the context, which wins
// over one that the policy makes. A request that the Base makes along the way, such
// as for a token, does not inherit the key. A key that the Transport added follows
// a redirect that keeps the method, and stays on the host or a subdomain.
//
// # Resends
//
// A request that provably was not processed, as after an HTTP/2 GOAWAY or
// REFUSED_STREAM, is sent again within its attempt, at most 10 times over about
// 3 s. That holds under [brace.AtMostOnce] too, and costs the retry budget and
// the breaker nothing. Outside AtMostOnce, the same goes for a write with a key
// whose HTTP/1 connection breaks after having been idle for a second or more.
//
// net/http also resends some requests that the server may have acted on. For a
// write the Transport stops that, by withholding GetBody from the Base. If a write
// has no body, HTTP/2 does not tell a GOAWAY from a reset. Such a write is then
// resent only if it has a key, or is idempotent and not under AtMostOnce.
// Reads are left to net/http, and the policy sees one attempt.
//
// A Base that is not an [http.Transport] may need GetBody, as one that signs
// requests does. It keeps GetBody on a write with no Idempotency-Key, unless it
// completes its first such write without calling it. While it has GetBody, a
// GOAWAY is treated as it is for a write with no body.
//
// # Dead connections
//
// If requests on reused connections have had no answer for half a second when one
// of them is given up, and nothing else has come from their host, the Transport
// stops using its open connections to that host. Requests in progress may finish,
// unless their connection can no longer even be written to.
//
// This needs a Base that passes the request's context and Close field on to an
// [http.Transport]. On a Transport from golang.org/x/net/http2, set ReadIdleTimeout
// and PingTimeout instead. If a wrapper drops either, set HTTP2.SendPingTimeout,
// HTTP2.PingTimeout and a short IdleConnTimeout on the http.Transport under it.
type Transport struct {
	cfg    TransportConfig
	policy brace.Policy // nil if group is set
	group  *brace.Group
	hosts  hosts
	habit  baseHabit
}

// NewTransport returns a transport that runs every request through p. It panics
// if p is nil or cfg is not valid.
func NewTransport(p brace.Policy, cfg TransportConfig) *Transport {
	validate.Must(check.Want(p != nil, "NewTransport's policy", "nil", "a Policy"))
	validate.Must(cfg.Validate())
	return &Transport{cfg: cfg.withDefaults(), policy: p}
}

// NewGroupTransport returns a transport that gives each host, or each
// [TransportConfig.GroupKey], its own member of g. It panics if g is nil or cfg
// is not valid.
func NewGroupTransport(g *brace.Group, cfg TransportConfig) *Transport {
	validate.Must(check.Want(g != nil, "NewGroupTransport's group", "nil", "a Group"))
	validate.Must(cfg.Validate())
	return &Transport{cfg: cfg.withDefaults(), group: g}
}

// NewClient returns a client with a default [Transport] over p. Leave its
// Timeout unset: that would replace the policy's errors with net/http's own.
func NewClient(p brace.Policy) *http.Client {
	return &http.Client{Transport: NewTransport(p, TransportConfig{})}
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, x := newExchange(t, req)
	defer x.finish()

	won, release, err := t.run(ctx, x)
	if err != nil {
		x.succeeded.discard()
		return x.fail(err)
	}
	return won.deliver(x.handOver(release)), nil
}

func (t *Transport) run(ctx context.Context, x *exchange) (won *attempt, release func(), err error) {
	p := t.policy
	if p == nil {
		p = t.group.For(t.cfg.GroupKey(x.req))
	}
	if t.cfg.Hedger != nil && x.mayHedge() {
		x.hedged = true
		return brace.Hedge(ctx, p, t.cfg.Hedger, x.try, (*attempt).discard)
	}
	return brace.Open(ctx, p, x.tryAlone)
}

// CloseIdleConnections passes the call on to the Base, if it has the method.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.cfg.Base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
	t.hosts.named.closeIdleConnections()
}
