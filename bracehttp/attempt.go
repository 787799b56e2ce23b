package bracehttp

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"time"

	"github.com/brace-go/brace"
)

// An attempt is one call of the Base. It holds by value all that a successful
// one needs, so that they cost one allocation.
type attempt struct {
	*exchange
	ctx    context.Context // the policy's
	start  time.Time
	stream *stream      // nil unless the caller opted in
	guard  *replayGuard // nil unless this is a write that net/http could resend
	unread *unreadBody  // nil unless net/http could close the body and then send it
	out    http.Request
	base   http.RoundTripper
	alias  string // the name for which DNS gave the address in out, if it did
	resp   *http.Response
	failed *failedBody // nil unless resp has been drained

	host     *host
	progress uint64 // the host's, when the attempt began
	retiring bool   // it asks for its connection not to be used again
	trace    httptrace.ClientTrace
	conns    connLog
	// unprocessed is set if the send failed, and the server provably did not act on it.
	unprocessed bool
	// sentBefore is set if the server may have acted on an earlier send in the policy's attempt.
	sentBefore bool

	key, timeLeft [1]string // header values
	response      responseBody
}

var errNoResponse = errors.New("bracehttp: the Base returned neither a response nor an error")

// try is the function that the policy runs. A response that is not a success
// becomes an error, and is read into memory.
func (x *exchange) try(ctx context.Context) (*attempt, error) {
	if brace.IsIdempotent(ctx) {
		x.declaredSafe.Store(true)
	}
	a, err := x.sendUntilTaken(ctx)
	if a == nil {
		return nil, err
	}
	if err == nil {
		err = a.readAhead()
	}
	if err == nil && a.resp.StatusCode == http.StatusTooManyRequests {
		a.drain(false) // Its body may say that waiting is no use.
	}
	v, overruled := a.judge(err)
	if err == nil && v.Outcome == brace.Success && v.Retry != brace.Retryable {
		a.stream.keep(ctx)
		return a, nil
	}
	if err == nil {
		return nil, a.failWithResponse(v)
	}
	a.end()
	marked := a.mark(err, v)
	if !overruled {
		x.lastFailed.Store(&failedSend{err, marked})
	}
	return nil, marked
}

// failWithResponse returns the error for a response that is not a success.
func (a *attempt) failWithResponse(v brace.Verdict) error {
	err, final := &StatusError{StatusCode: a.resp.StatusCode, attempt: a}, v.Retry == brace.NotRetryable
	a.drain(final)
	if !a.failed.unfinished() {
		a.end()
		return a.mark(err, v)
	}
	a.unfinished = a.failed
	a.stream.detach()
	brace.Outlast(a.ctx, a.failed.open)
	if final {
		return brace.Mark(err, v) // To stop an upload would break the response too.
	}
	return a.mark(err, v)
}

// mark ends the attempt's upload, and rules out a retry if the body cannot be sent again.
func (a *attempt) mark(err error, v brace.Verdict) error {
	if !a.body.rewind() {
		v.Retry = brace.NotRetryable
	}
	return brace.Mark(err, v)
}

// tryAlone is try without hedging. It remembers a success, since a policy may
// turn that down, and then nobody else can close it.
func (x *exchange) tryAlone(ctx context.Context) (_ *attempt, err error) {
	x.succeeded.discard()
	x.unfinished.drop()
	x.succeeded, err = x.try(ctx)
	return x.succeeded, err
}

// prepare makes the outgoing request, and leaves the caller's as it was.
func (a *attempt) prepare(target *url.URL, body io.ReadCloser) {
	ctx, limit := a.ctx, a.ctx
	if mark, ok := streamingOf(ctx); ok {
		ctx, a.stream = newStream(ctx, a.caller, mark)
	}
	if a.stream != nil || a.upgrading() {
		limit = a.caller // the server must not end these with the attempt
	}
	if key, ok := brace.IdempotencyKey(ctx); ok {
		ctx = brace.WithIdempotencyKey(ctx, "") // a call that the Base makes is another operation
		if a.mayAddKey {
			a.key[0] = key
			a.addedKey.Store(true)
		}
	}

	a.out = *a.req
	a.out.Body = body
	a.out.Cancel = nil //nolint:staticcheck // The context ends when it is closed.
	a.out.Header = make(http.Header, len(a.req.Header)+2)
	maps.Copy(a.out.Header, a.req.Header)
	a.aim(target)
	if a.key[0] != "" {
		a.out.Header[a.cfg.KeyHeader] = a.key[:]
	}
	if deadline, ok := limit.Deadline(); ok && !a.cfg.DisableTimeLeft && !a.foreign {
		a.timeLeft[0] = formatTimeLeft(deadline, a.req.Header)
		a.out.Header[headerTimeLeft] = a.timeLeft[:]
	}
	if a.cfg.SendPriority && !a.foreign {
		a.out.Header[headerPriority] = []string{strconv.Itoa(int(brace.PriorityOf(ctx)))}
	}
	a.host = a.hosts.get(a.out.URL)
	a.progress = a.host.progress.Load()
	if a.host.mustRetire() && !a.upgrading() {
		a.retiring, a.out.Close, a.trace.WroteHeaders = true, true, a.conns.wroteHeaders
	}
	switch {
	case readOnly(a.out.Method):
	case !hasBody(a.req):
		ctx = a.guardAgainstReplay(ctx)
	case a.mustLendGetBody():
		ctx, a.out.GetBody = a.guardAgainstReplay(ctx), a.lentGetBody
	default:
		a.out.GetBody = a.safeGetBody()
	}
	a.keepBodyOpen()
	// The hooks must all be set by now, or they would hide those of the caller's own trace.
	a.trace.GetConn, a.trace.GotConn = a.conns.asked, a.gotConn
	a.out = *a.out.WithContext(httptrace.WithClientTrace(ctx, &a.trace))
}

// send calls the Base once, and keeps the response or returns the error.
func (a *attempt) send() (err error) {
	a.resp, err = a.roundTrip() //nolint:bodyclose // the caller closes it, or drain does
	if err == nil {
		a.host.answered(a.resp)
		a.checkServer()
		a.fromEndpoint()
		if a.guard != nil && hasBody(a.req) {
			a.habit.answered.Store(true)
		}
	} else {
		a.checkConnection(err)
	}
	return err
}

// judge says what came of the attempt, given the error from send, and whether Classify
// overruled the table.
func (a *attempt) judge(err error) (v brace.Verdict, overruled bool) {
	if err != nil {
		v = a.allowFailover(a.judgeError(err))
	} else {
		received := a.resp
		if a.failed != nil {
			received = a.failed.received // Only this has the verdict of a Base that is a Transport too.
		}
		v = judgeResponse(a.ctx, received, a.safety(), a.cfg.RetryStatuses)
		if v.Throttled && outOfCredit(a.failed.start()) {
			v = brace.Verdict{Outcome: brace.Neutral, Retry: brace.NotRetryable}
		}
	}
	if v.Outcome == brace.Failure && a.uploadWasTooSlow() {
		v.Outcome = brace.Neutral
	}
	if a.cfg.Classify == nil {
		return v, false
	}
	chosen := a.cfg.Classify(Attempt{Request: &a.out, Response: a.resp, Err: err, Verdict: v})
	return chosen, chosen != v
}

func (a *attempt) keyed() bool { return a.callerKeyed || a.key[0] != "" }

func (a *attempt) safety() safety {
	return safety{method: a.out.Method, keyed: a.keyed(), declared: a.declaredSafe.Load()}
}

// roundTrip returns a response with a body, or an error.
func (a *attempt) roundTrip() (*http.Response, error) {
	if a.body.once != nil {
		// HTTP/1 does not return while a Read of the body blocks, even on a timeout.
		body := a.out.Body
		defer context.AfterFunc(a.ctx, func() { _ = body.Close() })()
	}
	defer a.unread.settle()
	resp, err := a.base.RoundTrip(&a.out)
	switch {
	case err != nil:
		return nil, explainPlainHTTP(a.guard.explain(a.explainCancel(a.stream.explain(err))))
	case resp == nil:
		return nil, errNoResponse
	case resp.Body == nil:
		resp.Body = http.NoBody // stubs leave it out, and http.Client lets them
	}
	return resp, nil
}

// deliver returns the response of the attempt that succeeded. release follows
// the end of its body.
func (a *attempt) deliver(release func()) *http.Response {
	a.resp.Request = a.asRequested()
	if status := a.resp.StatusCode; a.resp.ProtoMajor == 2 &&
		(status == http.StatusNoContent || status == http.StatusNotModified || a.out.Method == http.MethodHead) {
		_ = a.resp.Body.Close()
		a.resp.Body = http.NoBody // as HTTP/1 has it; callers often leave these unclosed
	}
	a.response = responseBody{ReadCloser: a.resp.Body, attempt: a, release: release, delivered: time.Now()}
	// After a 101 the connection is the caller's, and its body must stay writable.
	if a.resp.Body == http.NoBody || a.resp.StatusCode == http.StatusSwitchingProtocols {
		a.response.end()
	} else {
		a.resp.Body = &a.response
		a.stream.deliver(&a.response, a.resp.StatusCode)
	}
	return a.resp
}

// asRequested returns the caller's request with the key that was added to it,
// which is where the next hop of a redirect finds that key.
func (a *attempt) asRequested() *http.Request {
	if a.key[0] == "" {
		return a.req
	}
	req := *a.req
	req.Header = make(http.Header, len(a.req.Header)+1)
	maps.Copy(req.Header, a.req.Header)
	req.Header[a.cfg.KeyHeader] = a.key[:]
	return &req
}

// discard closes a successful attempt, if there is one, that will not be delivered.
func (a *attempt) discard() {
	if a != nil {
		_ = a.resp.Body.Close()
		a.end()
	}
}

// end frees the contexts that the attempt made, and a body that it kept open.
func (a *attempt) end() {
	a.stream.end()
	a.guard.end()
	a.unread.end()
}
