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

	caller       context.Context // the request's, with its Cancel
	stopWatching func()          // nil unless the request has a Cancel

	callerKeyed bool // a header of req makes it safe to repeat
	mayAddKey   bool
	foreign     bool // a redirect has left the host that the caller chose
	hedged      bool

	// unsafe is set if the caller's request is a write without a key of the
	// caller's, so that a second client.Do would be a second operation.
	unsafe       bool
	addedKey     atomic.Bool
	declaredSafe atomic.Bool // The call is [brace.Idempotent].

	succeeded  *attempt    // see tryAlone
	unfinished *failedBody // of the last attempt, if it is still open; never set when hedged
	lastFailed atomic.Pointer[failedSend]
}

// newExchange also returns the context for the policy, with the right key on offer.
func newExchange(t *Transport, req *http.Request) (context.Context, *exchange) {
	cfg := &t.cfg
	x := &exchange{cfg: cfg, hosts: &t.hosts, habit: &t.habit, req: req, body: newRequestBody(req, cfg.MaxReplayBytes)}
	x.caller, x.stopWatching = callerContext(req)
	ctx := brace.WithDefaultQuota(brace.WithoutInheritedKey(x.caller), (*requestQuota)(req))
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
	_, streaming := streamingOf(x.caller)
	return readOnly(x.req.Method) && x.body.once == nil && !streaming && !x.upgrading()
}

// fail returns what the caller gets for the policy's error: the response, if
// the last attempt had one.
func (x *exchange) fail(err error) (*http.Response, error) {
	marked := x.markForCaller(err)
	var status *StatusError
	if !errors.As(err, &status) || status.attempt == nil || status.attempt.exchange != x ||
		errors.Is(x.caller.Err(), context.Canceled) {
		return nil, x.errorForCaller(err, marked)
	}
	a := status.attempt
	a.resp.Request = a.asRequested().WithContext(context.WithValue(x.req.Context(), failureKey{a.resp}, marked))
	if a.failed != nil && a.failed == x.unfinished {
		x.unfinished = nil
		context.AfterFunc(a.failed.open, x.handOver(func() {}))
	}
	return a.resp, nil
}

// handOver returns what must follow the end of a body that the caller gets: release, and
// whatever the exchange still holds for it.
func (x *exchange) handOver(release func()) func() {
	stop := x.stopWatching
	if stop == nil {
		return release
	}
	x.stopWatching = nil
	return func() { release(); stop() }
}

// finish frees what has not been handed over, even after a panic.
func (x *exchange) finish() {
	x.body.finish()
	x.unfinished.drop()
	if x.stopWatching != nil {
		x.stopWatching()
	}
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
