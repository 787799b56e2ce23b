package bracehttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"
)

// DeadlineConfig configures [Deadline].
type DeadlineConfig struct {
	// Max is the most time that a request gets, whether its caller asks for more
	// or says nothing. Default: only the caller sets a limit.
	Max time.Duration `json:"max" yaml:"max"`
}

// Validate reports each field that is out of range.
func (c DeadlineConfig) Validate() error { return notNegative("DeadlineConfig.Max", c.Max) }

var problemExpired = problem{
	http.StatusGatewayTimeout, "deadline-expired",
	"The request had no time left when it arrived, and was not run.",
}

// Deadline returns middleware that ends a request's context when its caller
// stops waiting, so that outbound calls made with that context stop too. A
// request with no time left gets 504, and the handler does not run. A handler
// that runs out of time and writes nothing answers 504 too. Deadline panics if
// cfg is not valid.
//
// It takes the least of X-Request-Timeout-Ms, Grpc-Timeout, Connect-Timeout-Ms,
// X-Envoy-Expected-Rq-Timeout-Ms and Max, and ignores values that it cannot
// read. It never extends a deadline that the context already has.
//
// Inside [Idempotency], a refusal frees the key, and only Max limits a keyed
// request that has begun.
func Deadline(cfg DeadlineConfig) func(http.Handler) http.Handler {
	must(cfg.Validate())
	limit := cmp.Or(cfg.Max, forever)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			left := timeLeft(r.Header)
			if left > 0 && isHeld(w) {
				left = forever // keyed work goes on, for the caller's retry to collect
			}
			var watched *watchedWriter // nil if there is no limit
			if left = min(left, limit); left < forever {
				ctx, cancel := context.WithTimeout(r.Context(), left)
				defer cancel()
				timed := &struct { // one allocation for both
					w watchedWriter
					r http.Request
				}{watchedWriter{ResponseWriter: w}, *r.WithContext(ctx)}
				w, r, watched = &timed.w, &timed.r, &timed.w
			}
			if errors.Is(r.Context().Err(), context.DeadlineExceeded) {
				turnAway(w, r, problemExpired)
				return
			}
			next.ServeHTTP(w, r)
			if watched != nil {
				watched.finish(r.Context())
			}
		})
	}
}
