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

func plural(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "ch"):
		return count(n) + " " + noun + "es"
	case strings.HasSuffix(noun, "ry"):
		return count(n) + " " + strings.TrimSuffix(noun, "y") + "ies"
	default:
		return count(n) + " " + noun + "s"
	}
}

// number rounds x to two digits, or to a whole number if that has more and fits an int.
func number(x float64) string {
	if x >= 10 && x <= math.MaxInt32 {
		return count(int(math.Round(x)))
	}
	return strconv.FormatFloat(x, 'g', 2, 64)
}

// rate is exact for a number that someone may have typed, and rounds one that was measured.
func rate(x float64) string {
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if _, decimals, _ := strings.Cut(text, "."); decimals != "" && len(decimals) <= 4 {
		return text
	}
	return number(x)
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

// setting is duration for a value that someone may have typed, which it does not round.
func setting(d time.Duration) string {
	unit, name := time.Millisecond, "ms"
	switch {
	case d%time.Microsecond != 0: // It was measured.
		return duration(d)
	case d >= 2*time.Minute && d%time.Minute == 0:
		unit, name = time.Minute, "min"
	case d >= time.Second:
		unit, name = time.Second, "s"
	}
	return strconv.FormatFloat(float64(d)/float64(unit), 'f', -1, 64) + "\u00a0" + name
}

// span is duration for the time between two events, of which a part of a second is noise.
func span(d time.Duration) string { return duration(max(d.Round(time.Second), time.Second)) }

// clock gives the date too, if the time of day alone could mislead.
func clock(t time.Time) string {
	if time.Since(t).Abs() > 12*time.Hour {
		return t.UTC().Format("2006-01-02 15:04:05\u00a0UTC")
	}
	return t.UTC().Format("15:04:05\u00a0UTC")
}
