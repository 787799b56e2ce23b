package bracehttp

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/brace-go/brace"
)

// net/http resends a write with a body only if it has GetBody. Without one, an
// HTTP/2 error says whether a resend would be harmless, so GetBody is best
// withheld. But a Base that wraps net/http may need it, to sign the body or to
// answer a challenge. Such a Base is lent GetBody, under a replayGuard, until it
// has shown that it does without.

// A baseHabit is what a Transport has seen of its Base's use of GetBody.
type baseHabit struct {
	answered atomic.Bool // it has completed a write for which it was lent GetBody
	used     atomic.Bool // it has called GetBody itself
}

// mustLendGetBody reports whether the Base may need a GetBody that
// safeGetBody would withhold.
func (a *attempt) mustLendGetBody() bool {
	switch a.cfg.Base.(type) {
	case *http.Transport, *Transport:
		return false
	}
	atMostOnce := brace.IsAtMostOnce(a.ctx)
	if a.req.GetBody == nil || replayedByHTTP1(a.out.Header) || a.keyed() && atMostOnce {
		return false
	}
	return a.habit.used.Load() || !a.habit.answered.Load() || idempotent(a.out.Method) && !atMostOnce
}

func (a *attempt) lentGetBody() (io.ReadCloser, error) {
	// net/http asks only between looking for a connection and getting an answer.
	if !a.conns.snapshot().asked || a.guard.wasAnswered() {
		a.habit.used.Store(true)
	}
	return a.req.GetBody()
}

// safeGetBody returns a GetBody only where every resend by net/http is harmless:
// on HTTP/1, for a write without a key.
func (a *attempt) safeGetBody() func() (io.ReadCloser, error) {
	if a.req.GetBody == nil || !a.host.http1.Load() || replayedByHTTP1(a.out.Header) {
		return nil
	}
	return func() (io.ReadCloser, error) {
		if http2, _ := negotiatedHTTP2(a.conns.snapshot().last); http2 { // the host has changed its protocol
			return nil, errMayHaveRun
		}
		return a.req.GetBody()
	}
}
