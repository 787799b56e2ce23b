package bracehttp

import (
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// throttling returns the pause that an error response asks for, or 0, and whether the
// response is throttled: a 429, a 403 with a pause or a spent quota, or a 503 with both.
func throttling(status int, h http.Header) (pause time.Duration, throttled bool) {
	pause, stated := statedPause(h)
	spent, reset := spentQuota(h)
	switch status {
	case http.StatusTooManyRequests:
		throttled = true
	case http.StatusForbidden:
		throttled = pause > 0 || spent
	case http.StatusServiceUnavailable:
		throttled = spent && max(pause, reset) > 0
	}
	if throttled && !stated {
		pause = reset
	}
	return pause, throttled
}

// pauseHeaders are in order of precedence.
var pauseHeaders = [...]struct {
	name string
	unit time.Duration
}{
	{"Retry-After-Ms", time.Millisecond},
	{"X-Ms-Retry-After-Ms", time.Millisecond},
	{"X-Amz-Retry-After", time.Millisecond},
	{headerRetryAfter, time.Second},
}

func statedPause(h http.Header) (pause time.Duration, stated bool) {
	for _, header := range pauseHeaders {
		d, ok := parseWait(h.Get(header.name), header.unit, h)
		if d > 0 {
			return d, true
		}
		stated = stated || ok
	}
	return 0, stated
}

// A refill is what a quota's reset means.
type refill uint8

const (
	atReset      refill = iota // Nothing is allowed until then.
	eachRequest                // A bucket of requests is full then, so one is allowed much sooner.
	unknownShare               // A bucket of tokens is full then, and a request needs some of them.
)

// quotaHeaders are the forms that have a header each for the count, the reset and the
// limit. * stands for those three words.
var quotaHeaders = [...]struct {
	pattern string
	refill  refill
}{
	{"RateLimit-*", atReset},    // the IETF draft up to -06, GitLab
	{"X-RateLimit-*", atReset},  // GitHub, Discord, Mastodon
	{"X-Rate-Limit-*", atReset}, // Okta
	{"X-RateLimit-*-Requests", eachRequest},
	{"X-RateLimit-*-Tokens", unknownShare},
	{"Anthropic-RateLimit-Requests-*", eachRequest},
	{"Anthropic-RateLimit-Tokens-*", unknownShare},
	{"Anthropic-RateLimit-Input-Tokens-*", unknownShare},
	{"Anthropic-RateLimit-Output-Tokens-*", unknownShare},
}

// spentQuota reports whether h says that a quota has nothing left, and returns how long it is
// until a request is allowed again, or 0. It ignores what it cannot read.
func spentQuota(h http.Header) (spent bool, reset time.Duration) {
	note := func(remaining string, wait time.Duration) {
		if n, ok := parseNumber(remaining); !ok || n < 1 {
			spent, reset = spent || ok, max(reset, wait)
		}
	}
	for _, line := range h.Values("RateLimit") {
		for _, item := range parseRateLimit(line) {
			wait, _ := parseWait(item.reset, time.Second, h)
			note(item.remaining, wait)
		}
	}
	for _, form := range quotaHeaders {
		field := func(word string) string { return h.Get(strings.Replace(form.pattern, "*", word, 1)) }
		wait, exact := parseWait(field("Reset-After"), time.Second, h)
		if !exact {
			wait, _ = parseWait(field("Reset"), time.Second, h)
		}
		switch limit, _ := parseNumber(field("Limit")); {
		case form.refill == eachRequest && limit > 1:
			wait = time.Duration(math.Ceil(float64(wait) / limit))
		case form.refill == unknownShare && limit > 1:
			wait = min(wait, time.Second)
		}
		note(field("Remaining"), wait)
	}
	return spent, reset
}

type rateLimitItem struct{ remaining, reset string }

// parseRateLimit reads the IETF draft's RateLimit field. That is a list such as
// `"minute";r=0;t=30, "day";r=900;t=4000`, or in draft -07 one dictionary such as
// `limit=100, remaining=0, reset=30`.
func parseRateLimit(line string) (items []rateLimitItem) {
	var dictionary rateLimitItem
	for _, member := range splitUnquoted(line, ',') {
		var item rateLimitItem
		for i, pair := range splitUnquoted(member, ';') {
			key, value, _ := strings.Cut(pair, "=")
			switch key = strings.ToLower(strings.TrimSpace(key)); {
			case i == 0 && key == "remaining":
				dictionary.remaining = value
			case i == 0 && key == "reset":
				dictionary.reset = value
			case i > 0 && key == "r":
				item.remaining = value
			case i > 0 && key == "t":
				item.reset = value
			}
		}
		items = append(items, item)
	}
	return append(items, dictionary)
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

// parseNumber reads digits with an optional fraction, and nothing else that
// strconv takes for a number.
func parseNumber(value string) (f float64, ok bool) {
	value = strings.TrimSpace(value)
	digits := strings.Replace(value, ".", "", 1)
	if digits == "" || strings.Trim(digits, "0123456789") != "" {
		return 0, false
	}
	f, _ = strconv.ParseFloat(value, 64) // Out of range gives infinity, which callers cap.
	return f, true
}

// parseWait reads how long it is until the moment that a header names. That may be so many
// units from now, a Unix time in seconds or milliseconds, a duration such as 6m0s, or a date.
// A time is measured from the response's own Date, since the two clocks may disagree.
func parseWait(value string, unit time.Duration, h http.Header) (wait time.Duration, ok bool) {
	value = strings.Trim(value, " \t\"")
	if value == "" {
		return 0, false
	}
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	if n, ok := parseNumber(value); ok {
		return numberAsWait(n, unit, now), true
	}
	if d, err := time.ParseDuration(value); err == nil && d >= 0 {
		return d, true
	}
	at, err := http.ParseTime(strings.Replace(value, "UTC", "GMT", 1)) // as time.RFC1123 writes it
	if err != nil {
		at, err = time.Parse(time.RFC3339, value)
	}
	return max(at.Sub(now), 0), err == nil
}

// numberAsWait takes n for a Unix time if that is within twenty years of now.
func numberAsWait(n float64, unit time.Duration, now time.Time) time.Duration {
	const twentyYears = 20 * 365 * 24 * 60 * 60
	seconds := n * unit.Seconds()
	for _, unixSeconds := range [...]float64{n, n / 1000} {
		if ahead := unixSeconds - float64(now.UnixMilli())/1000; math.Abs(ahead) < twentyYears {
			seconds = math.Round(max(ahead, 0)*1000) / 1000
		}
	}
	if seconds >= forever.Seconds() {
		return forever
	}
	return time.Duration(math.Round(seconds * float64(time.Second)))
}

// maxCodeBytes bounds the body in which an error code is looked for.
const maxCodeBytes = 4096

// outOfCredit reports whether the body of a 429 says that the account has spent its money,
// which no pause will cure.
func outOfCredit(body []byte) bool {
	type coded struct {
		Code string `json:"code"`
	}
	var answer struct {
		coded
		Error coded `json:"error"`
	}
	if len(body) <= maxCodeBytes {
		_ = json.Unmarshal(body, &answer) // It fills in what it can, and any other body has no code.
	}
	return answer.Code == "insufficient_quota" || answer.Error.Code == "insufficient_quota"
}
