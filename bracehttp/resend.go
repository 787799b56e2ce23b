package bracehttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"sync"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/neterr"
)

// Left alone, net/http sends a request again in four cases:
//
//	HTTP/1  nothing was written                              harmless
//	HTTP/1  a reused connection broke; a read, or has a key  the server may have acted
//	HTTP/2  GOAWAY or REFUSED_STREAM                         harmless
//	HTTP/2  a reset with PROTOCOL_ERROR                      the server may have acted
//
// This file keeps the harmless resends of a write, and stops the others. It makes
// one of those itself: that of a keyed write whose connection had gone stale.

// maxResends bounds the resends within one attempt. Their pauses add up to about 3 s.
const maxResends = 10

// staleAfter is how long a connection must have been idle for its breaking to be
// put down to a keep-alive timeout, and not to the request.
const staleAfter = time.Second

// sendUntilTaken sends the request again for as long as that is harmless, and the
// fault lay with a connection and not with the server. The policy sees one
// attempt. The attempt is nil if there was no body to send.
func (x *exchange) sendUntilTaken(ctx context.Context) (*attempt, error) {
	target, err := x.endpointURL(ctx)
	if err != nil {
		return nil, brace.Mark(err, cannotRun)
	}
	for resends, mayHaveRun := 0, false; ; {
		body, err := x.body.open()
		if err != nil {
			v := cannotRun
			v.NotSent = !mayHaveRun
			return nil, brace.Mark(err, v)
		}
		a := &attempt{exchange: x, ctx: ctx, start: time.Now(), sentBefore: mayHaveRun}
		a.prepare(target, body)
		if err = a.send(); err == nil || ctx.Err() != nil {
			return a, err
		}

		// If net/http used several connections, its error is about the last, and
		// the server may have acted on an earlier one.
		conns := a.conns.snapshot()
		evicted := conns.evicted && conns.used == 0
		a.unprocessed = evicted || conns.used == 1 && neterr.Unprocessed(err)
		switch {
		case evicted: // We closed its connection ourselves. That can happen only once for each idle one.
		case a.unprocessed && (conns.reused || neterr.Disowned(err)), conns.stale && a.mayReplay(err):
			if resends == maxResends || !pause(ctx, resendPause(resends)) {
				return a, err
			}
			resends++
		default:
			return a, err
		}
		if !x.body.rewind() {
			return a, err
		}
		mayHaveRun = mayHaveRun || !a.unprocessed
		a.end()
	}
}

// mayReplay reports whether a write that failed with err is one that net/http
// would have sent again because of its key, had it not been stopped.
func (a *attempt) mayReplay(err error) bool {
	return !readOnly(a.out.Method) && a.keyed() && a.host.http1.Load() &&
		!neterr.Timeout(err) && !a.body.broken() && !brace.IsAtMostOnce(a.ctx)
}

// resendPause is no pause before the first resend, then an exponential backoff.
func resendPause(resends int) time.Duration {
	if resends == 0 {
		return 0
	}
	return min(5*time.Millisecond<<resends, time.Second)
}

// pause waits for d, and reports whether ctx lasted that long.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

var (
	errConnectionBroke = fmt.Errorf("bracehttp: the connection broke before any answer came: %w", io.ErrUnexpectedEOF)
	errMayHaveRun      = errors.New("bracehttp: the HTTP/2 server turned the request away or reset it, and may have acted on it")
	errTooManyResends  = fmt.Errorf("bracehttp: the HTTP/2 server turned the request away or reset it %d times", maxResends+1)
)

func replayedByHTTP1(h http.Header) bool {
	for _, name := range standardKeyHeaders {
		if _, ok := h[name]; ok {
			return true
		}
	}
	return false
}

// A replayGuard stops net/http from resending a write that has no body, or whose
// GetBody cannot be withheld. It watches the trace, and cancels the request when
// it is given a second connection. A stand-in for an empty body would do too, but
// on HTTP/2 it would cost the request its Content-Length, which some servers
// insist on.
//
// A nil guard, which other requests have, does nothing.
type replayGuard struct {
	attempt *attempt
	cancel  context.CancelCauseFunc

	mu      sync.Mutex
	conn    net.Conn // the one in use; nil if it was evicted
	pending bool     // the request was written to conn, and has had no answer
	http2   bool     // it was written as HTTP/2
	replied bool     // an answer has begun to arrive on conn
	resends int
	stopped error
}

func (a *attempt) guardAgainstReplay(ctx context.Context) context.Context {
	g := &replayGuard{attempt: a}
	ctx, g.cancel = context.WithCancelCause(ctx)
	a.guard, a.trace.WroteHeaderField = g, g.wroteField
	a.trace.GotFirstResponseByte, a.trace.Got1xxResponse = g.answered, g.onlyInformed
	return ctx
}

func (g *replayGuard) wroteField(name string, _ []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.pending && g.conn != nil {
		g.pending, g.http2 = true, name == ":authority" // each protocol writes the host first
	}
}

// answered lets a Base make several requests, such as one for a token.
func (g *replayGuard) answered() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pending, g.replied = false, true
}

// onlyInformed takes back answered, since net/http may still resend after a 1xx.
func (g *replayGuard) onlyInformed(int, textproto.MIMEHeader) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pending, g.replied = true, false
	return nil
}

func (g *replayGuard) wasAnswered() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.replied
}

func (g *replayGuard) gotConn(conn net.Conn, evicted bool) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pending && g.stopped == nil {
		g.stopped = g.objection(conn)
	}
	if g.stopped != nil {
		g.cancel(g.stopped)
		// HTTP/2 looks at the context before it writes. HTTP/1 does not.
		if http2, known := negotiatedHTTP2(conn); known && !http2 || !known && !g.http2 {
			abort(conn)
		}
	}
	if g.conn, g.pending, g.replied = conn, false, false; evicted {
		g.conn = nil
	}
}

// objection returns why the pending request must not be sent again on next, if it must not.
func (g *replayGuard) objection(next net.Conn) error {
	a := g.attempt
	if !g.http2 {
		if replayedByHTTP1(a.out.Header) {
			return errConnectionBroke
		}
		return nil
	}
	// After PROTOCOL_ERROR a connection is not used again, so the same one means
	// REFUSED_STREAM. On another, a GOAWAY cannot be told from that reset.
	if !sameConn(next, g.conn) && !a.keyed() && (!a.safety().repeatable() || brace.IsAtMostOnce(a.ctx)) {
		return errMayHaveRun
	}
	if g.resends++; g.resends > maxResends {
		return errTooManyResends
	}
	return nil
}

// explain returns why the guard stopped the request, if it did.
func (g *replayGuard) explain(err error) error {
	if g == nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped != nil {
		return g.stopped
	}
	return err
}

func (g *replayGuard) end() {
	if g != nil {
		g.cancel(nil)
	}
}
