package dedup

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// This file has the rules that hold whichever protocol carries a key.

// ParseKey returns the key that a request's header or metadata values give,
// for [Request.Key]. A key is 1 to [MaxKeyBytes] printable ASCII characters.
// Spaces around it do not count, and it may be written in double quotes with
// backslash escapes. If there are several values, they must give the same key.
//
// An error matches [ErrInvalid]. Its text does not repeat the values, and is
// fit to send to the client.
func ParseKey(values ...string) (string, error) {
	var first string
	for _, value := range values {
		key, err := parseKeyValue(value)
		if err != nil {
			return "", err
		}
		if first = cmp.Or(first, key); key != first {
			return "", keyError("is given more than once, with different keys")
		}
	}
	if first == "" {
		return "", keyError("is missing")
	}
	return first, nil
}

// parseKeyValue decides what is stored, so a value that it accepts must give
// the same key in every release.
func parseKeyValue(value string) (string, error) {
	key := strings.Trim(value, " \t")
	if strings.HasPrefix(key, `"`) {
		// Go's escapes include the two that an RFC 8941 string has.
		var err error
		if key, err = strconv.Unquote(key); err != nil || !printable(key) {
			return "", keyError("starts with a quote, but is not one quoted string or is not printable ASCII")
		}
	}
	switch {
	case !printable(key):
		return "", keyError("has a character that is not printable ASCII")
	case strings.TrimSpace(key) == "":
		return "", keyError("is empty")
	case len(key) > MaxKeyBytes:
		return "", keyError(fmt.Sprintf("has %d characters; the limit is %d", len(key), MaxKeyBytes))
	}
	return key, nil
}

func printable(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool { return c < ' ' || c > '~' })
}

// A keyError says what is wrong with a key.
type keyError string

func (e keyError) Error() string { return "the key " + string(e) }
func (keyError) Unwrap() error   { return ErrInvalid }

// Retryable reports whether a client that met o should repeat its request with
// the same key. After any other outcome, a repeat does not run the work and
// gets no better answer.
func (o Outcome) Retryable() bool {
	return o == Conflict || o == StoreFailure || o == Canceled || o == Released
}
