package bracehttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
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

var timeLeftHeaders = [...]struct {
	name  string
	parse func(string) (time.Duration, bool)
}{
	{headerTimeLeft, parseMillis},
	{"Connect-Timeout-Ms", parseMillis},
	{"Grpc-Timeout", parseGRPCTimeout},
	{"X-Envoy-Expected-Rq-Timeout-Ms", parseEnvoyTimeout},
}

// timeLeft returns the least time that any header of a request gives, or
// forever. It ignores values that it cannot read.
func timeLeft(h http.Header) time.Duration {
	least := forever
	for _, header := range timeLeftHeaders {
		for _, line := range h[header.name] {
			for value := range strings.SplitSeq(line, ",") { // a proxy may join lines
				if d, ok := header.parse(strings.TrimSpace(value)); ok {
					least = min(least, d)
				}
			}
		}
	}
	return least
}

// For Envoy, 0 means no limit.
func parseEnvoyTimeout(value string) (time.Duration, bool) {
	d, ok := parseMillis(value)
	return d, ok && d > 0
}

var grpcUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second,
	'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

func parseGRPCTimeout(value string) (time.Duration, bool) {
	last := len(value) - 1
	if last < 0 || grpcUnits[value[last]] == 0 {
		return 0, false
	}
	return parseCount(value[:last], grpcUnits[value[last]])
}
