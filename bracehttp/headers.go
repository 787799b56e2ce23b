package bracehttp

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	headerKey         = "Idempotency-Key"
	headerPriority    = "X-Request-Priority"
	headerReplayed    = "Idempotent-Replayed"
	headerRetryAfter  = "Retry-After"
	headerShouldRetry = "X-Should-Retry"
	headerTimeLeft    = "X-Request-Timeout-Ms"
)

const forever time.Duration = math.MaxInt64

// headerValue is Header.Get for a map that may have been filled in by hand,
// under any spelling of name.
func headerValue(h http.Header, name string) string {
	for spelling, values := range h {
		if len(spelling) == len(name) && len(values) > 0 && strings.EqualFold(spelling, name) {
			return strings.TrimSpace(values[0])
		}
	}
	return ""
}

// standardKeyHeaders make net/http itself take a request as safe to repeat.
var standardKeyHeaders = [...]string{headerKey, "X-Idempotency-Key"}

// hasStandardKey reports whether h has a key in one of them. As in net/http, an
// entry with no values marks a request as idempotent without sending a key.
func hasStandardKey(h http.Header) bool {
	for _, name := range standardKeyHeaders {
		if values, ok := h[name]; ok && len(values) == 0 || headerValue(h, name) != "" {
			return true
		}
	}
	return false
}

func headerIs(h http.Header, name, value string) bool {
	return strings.EqualFold(strings.TrimSpace(h.Get(name)), value)
}

// parseCount reads unsigned digits as so many units. Too many saturate.
func parseCount(digits string, unit time.Duration) (d time.Duration, ok bool) {
	if digits == "" || strings.Trim(digits, "0123456789") != "" {
		return 0, false
	}
	n, _ := strconv.ParseInt(digits, 10, 64) // out of range gives the largest
	if n > int64(forever/unit) {
		return forever, true
	}
	return time.Duration(n) * unit, true
}

// formatRetryAfter rounds up, so that nobody comes back too soon.
func formatRetryAfter(d time.Duration) string {
	return strconv.FormatInt(int64((d-1)/time.Second)+1, 10)
}

// formatTimeLeft never gives 0, which some proxies read as no limit, nor more
// than h already allows.
func formatTimeLeft(deadline time.Time, h http.Header) string {
	left := time.Until(deadline)
	if values := h[headerTimeLeft]; len(values) > 0 {
		if given, ok := parseMillis(values[0]); ok {
			left = min(left, given)
		}
	}
	return strconv.FormatInt(max(left.Milliseconds(), 1), 10)
}

func parseMillis(value string) (time.Duration, bool) { return parseCount(value, time.Millisecond) }
