package bracehttp

import (
	"context"
	"net/http"

	"github.com/brace-go/brace"
)

// Transport is an [http.RoundTripper] that runs each request through a policy,
// and repeats only what is safe to repeat. The package comment has the table.
//
// The policy's timeout and deadline cover reading the body, and its permit is
// held until the body ends, is closed or times out; see [Streaming] for long
// bodies. When retries end on a response, the caller gets it with a nil error,
// and [ResponseError] says why they ended.
type Transport struct {
	cfg    TransportConfig
	policy brace.Policy // nil if group is set
	group  *brace.Group
	hosts  hosts
}

// NewTransport returns a transport that runs every request through p. It panics
// if p is nil or cfg is not valid.
func NewTransport(p brace.Policy, cfg TransportConfig) *Transport {
	must(want(p != nil, "NewTransport's policy", "nil", "a Policy"))
	must(cfg.Validate())
	return &Transport{cfg: cfg.withDefaults(), policy: p}
}

// NewGroupTransport returns a transport that gives each host, or each
// [TransportConfig.GroupKey], its own member of g. It panics if g is nil or cfg
// is not valid.
func NewGroupTransport(g *brace.Group, cfg TransportConfig) *Transport {
	must(want(g != nil, "NewGroupTransport's group", "nil", "a Group"))
	must(cfg.Validate())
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
	defer x.body.finish()

	won, release, err := t.run(ctx, x)
	if err != nil {
		x.succeeded.discard()
		return x.fail(err)
	}
	return won.deliver(release), nil
}

func (t *Transport) run(ctx context.Context, x *exchange) (won *attempt, release func(), err error) {
	p := t.policy
	if p == nil {
		p = t.group.For(t.cfg.GroupKey(x.req))
	}
	if t.cfg.Hedger != nil && x.mayHedge() {
		return brace.Hedge(ctx, p, t.cfg.Hedger, x.try, (*attempt).discard)
	}
	return brace.Open(ctx, p, x.tryAlone)
}

// CloseIdleConnections passes the call on to the Base, if it has the method.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.cfg.Base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}
