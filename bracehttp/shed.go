package bracehttp

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/validate"
)

var problemOverloaded = problem{
	http.StatusServiceUnavailable, "overloaded",
	"The server is too busy, so this request was not run.",
}

var errHandlerRan = errors.New("bracehttp: the handler has already run")

// Shed returns middleware that runs the handler under p, usually a
// [brace.Bulkhead] or [brace.AdaptiveLimit]. A request that p refuses gets 503 with
// Retry-After, and inside [Idempotency] its key is freed. A handler that runs out
// of time and writes nothing answers 504. Shed panics if p is nil.
//
// Where p makes requests wait, it follows the priority and tenant of their
// contexts. Set those in middleware further out, or with [TrustPriority].
//
// The handler runs at most once, even if p retries. To p, it has failed if it
// answers 5xx or outlasts its deadline.
func Shed(p brace.Policy) func(http.Handler) http.Handler {
	validate.Must(check.Want(p != nil, "Shed's policy", "nil", "a Policy"))
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// Not brace.AtMostOnce, which would also bind the handler's own calls.
			var ran atomic.Bool
			err := p.Do(r.Context(), func(ctx context.Context) error {
				if ran.Swap(true) {
					return brace.Mark(errHandlerRan, cannotRun)
				}
				return brace.NoRetry(serve(next, w, r.WithContext(ctx)))
			})
			if !ran.Swap(true) {
				w.Header().Set(headerRetryAfter, formatRetryAfter(max(brace.VerdictOf(err).RetryAfter, time.Second)))
				turnAway(w, r, problemOverloaded)
			}
		})
	}
}

// serve runs a handler, and returns how it failed, if it did.
func serve(h http.Handler, w http.ResponseWriter, r *http.Request) error {
	var status int
	watched := &watchedWriter{ResponseWriter: w, onStatus: func(s int) { status = s }}
	serveCopy(h, watched, r)
	watched.finish(r.Context())
	if err := r.Context().Err(); errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if status >= http.StatusInternalServerError {
		return &StatusError{StatusCode: status}
	}
	return nil
}
