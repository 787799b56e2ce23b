package bracehttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/brace-go/brace"
)

// An exchange is one RoundTrip: what its attempts have in common.
type exchange struct {
	cfg   *TransportConfig
	hosts *hosts
	habit *baseHabit
	req   *http.Request
	body  requestBody

	callerKeyed bool // a header of req makes it safe to repeat
	mayAddKey   bool
	foreign     bool // a redirect has left the host that the caller chose

	// unsafe is set if the caller's request is a write without a key of the
	// caller's, so that a second client.Do would be a second operation.
	unsafe       bool
	addedKey     atomic.Bool
	declaredSafe atomic.Bool // The call is [brace.Idempotent].

	succeeded *attempt // see tryAlone
}

// newExchange also returns the context for the policy, with the right key on offer.
func newExchange(t *Transport, req *http.Request) (context.Context, *exchange) {
	cfg := &t.cfg
	x := &exchange{cfg: cfg, hosts: &t.hosts, habit: &t.habit, req: req, body: newRequestBody(req, cfg.MaxReplayBytes)}
	ctx := brace.WithDefaultQuota(brace.WithoutInheritedKey(req.Context()), (*requestQuota)(req))
	offer, offered := brace.IdempotencyKey(ctx)
	if offered && strings.TrimSpace(offer) == "" { // it would arrive as no key
		ctx, offered = brace.WithIdempotencyKey(ctx, ""), false
	}
	key := headerValue(req.Header, cfg.KeyHeader)
	first, foreign := firstHop(req)

	x.callerKeyed, x.foreign = key != "" || !readOnly(req.Method) && hasStandardKey(req.Header), foreign
	x.unsafe = !idempotent(first.Method) && !x.callerKeyed && !offered
	// A 301, 302 or 303 that turns a write into a GET starts another operation.
	x.mayAddKey = key == "" && !foreign && first.Method == req.Method
	if x.mayAddKey && first != req {
		key = headerValue(first.Header, cfg.KeyHeader)
	}
	if key != "" {
		ctx = brace.WithIdempotencyKey(ctx, key)
	}
	return ctx, x
}

func (x *exchange) upgrading() bool { return len(x.req.Header["Upgrade"]) > 0 }

// mayHedge allows only reads. A copy of a write gains nothing from a server
// that honours keys, and the copy of a DELETE could win with a 404.
func (x *exchange) mayHedge() bool {
	_, streaming := streamingOf(x.req.Context())
	return readOnly(x.req.Method) && x.body.once == nil && !streaming && !x.upgrading()
}

// fail returns what the caller gets for the policy's error: the response, if
// the last attempt had one.
func (x *exchange) fail(err error) (*http.Response, error) {
	err = x.markForCaller(err)
	ctx := x.req.Context()
	var status *StatusError
	if !errors.As(err, &status) || status.attempt == nil || status.attempt.exchange != x ||
		errors.Is(ctx.Err(), context.Canceled) {
		return nil, err
	}
	resp := status.attempt.resp
	resp.Request = status.attempt.asRequested().WithContext(context.WithValue(ctx, failureKey{resp}, err))
	return resp, nil
}

// markForCaller turns what err says of this RoundTrip into what holds for the
// whole client.Do, which an outer Retry may be about to repeat.
func (x *exchange) markForCaller(err error) error {
	was := brace.VerdictOf(err)
	v, redirected := was, x.req.Response != nil
	if redirected {
		v.NotSent, v.GaveUp = false, v.GaveUp || v.Refused() // an earlier hop was answered
	}
	// Our own retries were safe under our key, but the caller's would get another.
	if x.unsafe && !x.declaredSafe.Load() && !v.NotSent && (redirected || x.addedKey.Load()) {
		v.Retry = brace.NotRetryable
	}
	if v == was {
		return err
	}
	return brace.Mark(err, v)
}

func readOnly(method string) bool {
	switch cmp.Or(method, http.MethodGet) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}

func idempotent(method string) bool {
	return readOnly(method) || method == http.MethodPut || method == http.MethodDelete
}
