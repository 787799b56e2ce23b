package bracedebug

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

const maxTextLength = 120

// plain makes a user's text fit to show. It cuts a long one, and spells out as Go
// does the characters that cannot be seen or that reorder their neighbours.
func plain(text string) string {
	var b strings.Builder
	for text != "" {
		if b.Len() >= maxTextLength {
			return b.String() + "…"
		}
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && strconv.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// count writes n, which is not negative, with commas.
func count(n int) string {
	text := strconv.Itoa(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// number rounds x to two digits, or to a whole number if that has more.
func number(x float64) string {
	if x >= 10 {
		return count(int(math.Round(x)))
	}
	return strconv.FormatFloat(x, 'g', 2, 64)
}

// percent says 0% and 100% only of none and all.
func percent(share float64) string {
	if share > 0 && share < 1 {
		share = min(max(share, 0.001), 0.999)
	}
	return strings.TrimSuffix(strconv.FormatFloat(100*share, 'f', 1, 64), ".0") + "%"
}

func duration(d time.Duration) string {
	unit, name := time.Microsecond, "µs"
	switch {
	case d >= 2*time.Hour:
		unit, name = time.Hour, "h"
	case d >= 2*time.Minute:
		unit, name = time.Minute, "min"
	case d >= time.Second:
		unit, name = time.Second, "s"
	case d >= time.Millisecond:
		unit, name = time.Millisecond, "ms"
	}
	return number(float64(d)/float64(unit)) + "\u00a0" + name
}
