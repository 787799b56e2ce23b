package bracehttp

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/brace-go/brace"
)

// maxHint caps the times that this file reads.
const maxHint = 24 * time.Hour

// throttling returns the pause that an error response asks for, or 0, and whether
// the response is throttled: a 429, or a 403 with a pause or a spent quota.
func throttling(status int, h http.Header) (pause time.Duration, throttled bool) {
	pause, stated := parseDecimal(firstValue(h, "Retry-After-Ms"), time.Millisecond)
	if pause == 0 {
		pause = retryAfter(h, time.Now())
		stated = stated || pause > 0 || firstValue(h, headerRetryAfter) == "0"
	}
	if status != http.StatusTooManyRequests && status != http.StatusForbidden {
		return pause, false
	}
	q := readQuota(h)
	if q.spent() && !stated {
		pause = q.reset
	}
	return pause, status == http.StatusTooManyRequests || stated || q.spent()
}

// reportQuota tells the policy what a response says is left of the quota. A
// response that a cache has kept says nothing of the present.
func reportQuota(ctx context.Context, h http.Header) {
	if q := readQuota(h); q.reset > 0 {
		if age, _ := parseCount(firstValue(h, "Age"), time.Second); age == 0 {
			brace.ReportQuota(ctx, q.remaining, q.reset)
		}
	}
}

// A quota is what a response says is left. Its zero value says nothing.
type quota struct {
	known     bool
	remaining int
	reset     time.Duration // 0 if it is not given
}

func (q quota) spent() bool { return q.known && q.remaining == 0 }

// tighter returns the quota that will hold calls back first, or else for longer.
func (q quota) tighter(o quota) quota {
	if !q.known || o.known && (o.remaining < q.remaining || o.remaining == q.remaining && o.reset > q.reset) {
		return o
	}
	return q
}

// quotaHeaders are the forms that have a header each for the count and its reset.
var quotaHeaders = [...]struct {
	remaining, reset string
	parseReset       func(string, http.Header) time.Duration
	tokens           bool // It does not count requests, so only 0 means anything.
}{
	{"Ratelimit-Remaining", "Ratelimit-Reset", resetInSeconds, false},                        // the IETF draft, up to -06
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset", resetAtUnixTime, false},                   // GitHub
	{"X-Ratelimit-Remaining-Requests", "X-Ratelimit-Reset-Requests", resetAsDuration, false}, // OpenAI
	{"X-Ratelimit-Remaining-Tokens", "X-Ratelimit-Reset-Tokens", resetAsDuration, true},
}

// readQuota returns the tightest quota in h. It ignores what it cannot read.
func readQuota(h http.Header) (q quota) {
	for _, line := range h["Ratelimit"] {
		q = q.tighter(parseRateLimit(line))
	}
	for i := range quotaHeaders {
		form := &quotaHeaders[i]
		if n, ok := parseRemaining(firstValue(h, form.remaining)); ok && (n == 0 || !form.tokens) {
			q = q.tighter(quota{true, n, form.parseReset(firstValue(h, form.reset), h)})
		}
	}
	return q
}

// parseRateLimit reads the IETF draft's RateLimit field. That is a list such as
// `"minute";r=0;t=30, "day";r=900;t=4000`, or in draft -07 one dictionary such as
// `limit=100, remaining=0, reset=30`.
func parseRateLimit(line string) (tightest quota) {
	var dictionary quota
	for _, member := range splitUnquoted(line, ',') {
		var item quota
		for i, pair := range splitUnquoted(member, ';') {
			key, value, _ := strings.Cut(pair, "=")
			switch key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value); {
			case i == 0 && key == "remaining":
				dictionary.remaining, dictionary.known = parseRemaining(value)
			case i == 0 && key == "reset":
				dictionary.reset = resetInSeconds(value, nil)
			case i > 0 && key == "r":
				item.remaining, item.known = parseRemaining(value)
			case i > 0 && key == "t":
				item.reset = resetInSeconds(value, nil)
			}
		}
		if item.known {
			tightest = tightest.tighter(item)
		}
	}
	if dictionary.known {
		return tightest.tighter(dictionary)
	}
	return tightest
}

// splitUnquoted cuts s at each separator that is outside a quoted string.
func splitUnquoted(s string, separator byte) (parts []string) {
	start, quoted := 0, false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case c == separator && !quoted:
			parts, start = append(parts, s[start:i]), i+1
		}
	}
	return append(parts, s[start:])
}

// firstValue takes a canonical name, which saves Header.Get's work on every response.
func firstValue(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

func parseRemaining(value string) (n int, ok bool) {
	f, ok := parseNumber(value)
	return int(min(f, math.MaxInt32)), ok
}

// parseNumber reads digits with an optional fraction, and nothing else that
// strconv takes for a number.
func parseNumber(value string) (f float64, ok bool) {
	digits := strings.Replace(value, ".", "", 1)
	if digits == "" || strings.Trim(digits, "0123456789") != "" {
		return 0, false
	}
	f, _ = strconv.ParseFloat(value, 64) // Out of range gives infinity, which callers cap.
	return f, true
}

func parseDecimal(value string, unit time.Duration) (d time.Duration, ok bool) {
	f, ok := parseNumber(value)
	return cappedHint(f * float64(unit)), ok
}

func cappedHint(nanoseconds float64) time.Duration {
	return time.Duration(math.Round(min(max(nanoseconds, 0), float64(maxHint))))
}

func resetInSeconds(value string, _ http.Header) time.Duration {
	d, _ := parseDecimal(value, time.Second)
	return d
}

// resetAsDuration reads such as "6m0s" or "20ms".
func resetAsDuration(value string, _ http.Header) time.Duration {
	if d, err := time.ParseDuration(value); err == nil {
		return cappedHint(float64(d))
	}
	return resetInSeconds(value, nil)
}

// resetAtUnixTime reads seconds since 1970, against the response's own Date since
// the two clocks may disagree. Other APIs use GitHub's header for milliseconds since
// then, or for seconds from now, and the size of the number tells the three apart.
func resetAtUnixTime(value string, h http.Header) time.Duration {
	const tenYears, year5000 = 10 * 365 * 24 * 60 * 60, 1e11 // in seconds
	at, _ := parseNumber(value)
	if at < tenYears {
		return resetInSeconds(value, nil)
	}
	if at < year5000 {
		at *= 1000
	}
	now, err := http.ParseTime(firstValue(h, "Date"))
	if err != nil {
		now = time.Now()
	}
	return cappedHint((at - float64(now.UnixMilli())) * float64(time.Millisecond))
}
