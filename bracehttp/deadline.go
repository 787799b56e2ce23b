package bracehttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/brace-go/brace/internal/validate"
)

// DeadlineConfig configures [Deadline].
type DeadlineConfig struct {
	// Max is the most time that a request gets, whether its caller asks for more
	// or says nothing. Default: only the caller sets a limit.
	Max time.Duration `json:"max" yaml:"max"`
}

// Validate reports each field that is out of range.
func (c DeadlineConfig) Validate() error { return check.TimeLimit("DeadlineConfig.Max", c.Max) }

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
// Envoy's time runs from the end of the request, as it does in Envoy, and does
// not apply to an upgrade or a CONNECT. So Deadline waits for a body of a stated
// length up to 64 KiB before it runs the handler. With any other body, the
// context gains Envoy's deadline once the handler has read to the end.
//
// Inside [Idempotency], a refusal frees the key, and only Max limits a keyed
// request that has begun.
func Deadline(cfg DeadlineConfig) func(http.Handler) http.Handler {
	validate.Must(cfg.Validate())
	limit := cmp.Or(cfg.Max, forever)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			left, afterBody := timeLeft(r.Header), timeAfterBody(r)
			if left > 0 && isHeld(w) {
				left, afterBody = forever, forever // keyed work goes on, for the caller's retry to collect
			}
			if left = min(left, limit); min(left, afterBody) < forever {
				serveWithin(next, w, r, left, afterBody)
			} else if !turnAwayIfExpired(w, r) {
				next.ServeHTTP(w, r)
			}
		})
	}
}

// serveWithin gives h a time from now, and another from the end of r's body.
func serveWithin(h http.Handler, w http.ResponseWriter, r *http.Request, left, afterBody time.Duration) {
	ctx, body := r.Context(), r.Body
	if left < forever {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, left)
		defer cancel()
	}
	if afterBody < left {
		var cancel context.CancelFunc
		ctx, body, cancel = withTimeoutAfterBody(ctx, r, afterBody)
		defer cancel()
	}
	timed := &struct { // one allocation for both
		w watchedWriter
		r http.Request
	}{watchedWriter{ResponseWriter: w}, *r.WithContext(ctx)}
	timed.r.Body = body
	if !turnAwayIfExpired(w, &timed.r) {
		serveCopy(h, &timed.w, &timed.r)
		timed.w.finish(ctx)
	}
}

func turnAwayIfExpired(w http.ResponseWriter, r *http.Request) (expired bool) {
	if expired = errors.Is(r.Context().Err(), context.DeadlineExceeded); expired {
		turnAway(w, r, problemExpired)
	}
	return expired
}

// timeLeft returns the least time from now that any header gives, or forever.
func timeLeft(h http.Header) time.Duration {
	return min(
		leastOf(h[headerTimeLeft], parseMillis),
		leastOf(h["Connect-Timeout-Ms"], parseMillis),
		leastOf(h["Grpc-Timeout"], parseGRPCTimeout),
	)
}

// timeAfterBody returns how long Envoy waits after the end of r, or forever. A
// request that becomes a tunnel has no end, and to Envoy 0 means no limit.
func timeAfterBody(r *http.Request) time.Duration {
	lines := r.Header["X-Envoy-Expected-Rq-Timeout-Ms"]
	if len(lines) == 0 || r.Method == http.MethodConnect || len(r.Header["Upgrade"]) > 0 {
		return forever
	}
	return leastOf(lines, func(value string) (time.Duration, bool) {
		d, ok := parseMillis(value)
		return d, ok && d > 0
	})
}

// leastOf ignores values that parse cannot read.
func leastOf(lines []string, parse func(string) (time.Duration, bool)) time.Duration {
	least := forever
	for _, line := range lines {
		for value := range strings.SplitSeq(line, ",") { // a proxy may join lines
			if d, ok := parse(strings.TrimSpace(value)); ok {
				least = min(least, d)
			}
		}
	}
	return least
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
