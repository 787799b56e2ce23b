package bracehttp

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// A requestQuota stands for the quota that a request uses, as far as the request shows it.
type requestQuota http.Request

// String joins the host, the route and the credentials. brace keeps only a hash of it.
func (q *requestQuota) String() string {
	if q.URL == nil {
		return ""
	}
	parts := []string{q.Method, hostOf(q.URL), q.URL.User.String()}
	for segment := range strings.SplitSeq(q.URL.Path, "/") {
		if isID(segment) {
			segment = "*"
		}
		parts = append(parts, segment)
	}
	for _, fields := range []map[string][]string{q.Header, q.URL.Query()} {
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if isCredential(name) {
				parts = append(parts, fields[name]...)
			}
		}
	}
	return strings.Join(parts, "\x00")
}

// isID reports whether a segment of a path is a number, a hash or a generated name. A short
// name with a digit in it, such as a version or a model, may have a quota of its own.
func isID(segment string) bool {
	const digits, longID = "0123456789", 16
	only := func(characters string) bool { return strings.Trim(segment, characters) == "" }
	if !strings.ContainsAny(segment, digits) {
		return false
	}
	hexadecimal := only(digits+"abcdefABCDEF-") && len(segment) >= 7
	return only(digits) || hexadecimal || (len(segment) >= longID && !strings.ContainsAny(segment, "-."))
}

var credentialWords = []string{"auth", "key", "token", "secret", "account", "cookie"}

// isCredential goes by a field's name. Keys and cursors that differ for each request are none.
func isCredential(name string) bool {
	has := func(word string) bool { return strings.Contains(strings.ToLower(name), word) }
	return slices.ContainsFunc(credentialWords, has) && !has("idempotency") && !has("page")
}
