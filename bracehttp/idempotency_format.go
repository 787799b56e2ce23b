package bracehttp

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// neverReplayed lists the headers that belong to one session, connection or moment.
var neverReplayed = []string{
	"Set-Cookie", "Set-Cookie2",
	"Authorization", "Authentication-Info", "Www-Authenticate",
	"Proxy-Authorization", "Proxy-Authentication-Info", "Proxy-Authenticate",
	"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	"Content-Length", "Date",
}

// replayableHeader returns the part of h that may be stored.
func replayableHeader(h http.Header) http.Header {
	hopByHop := namesListedIn(h, "Connection")
	kept := maps.Clone(h)
	maps.DeleteFunc(kept, func(name string, _ []string) bool {
		name = http.CanonicalHeaderKey(strings.TrimPrefix(name, http.TrailerPrefix))
		return slices.Contains(neverReplayed, name) || slices.Contains(hopByHop, name)
	})
	return kept
}

// namesListedIn returns the header names in a list such as Connection or Trailer.
func namesListedIn(h http.Header, list string) []string {
	var names []string
	for _, line := range h[list] {
		for name := range strings.SplitSeq(line, ",") {
			names = append(names, http.CanonicalHeaderKey(strings.TrimSpace(name)))
		}
	}
	return names
}

const answerVersion = 1

// storedAnswer is a stored format, pinned by a golden test: the version, the
// status, the number of headers, each header in order of name (name, number of
// values, values), then the body. Numbers are unsigned varints, and a string is
// its length and its bytes. JSON would not keep a header that is not UTF-8.
type storedAnswer struct {
	status int
	header http.Header
	body   []byte
}

func (a storedAnswer) encode() []byte {
	b := make([]byte, 0, 128+len(a.body))
	number := func(n int) { b = binary.AppendUvarint(b, uint64(n)) }
	text := func(s string) {
		number(len(s))
		b = append(b, s...)
	}
	number(answerVersion)
	number(a.status)
	number(len(a.header))
	for _, name := range slices.Sorted(maps.Keys(a.header)) {
		text(name)
		number(len(a.header[name]))
		for _, value := range a.header[name] {
			text(value)
		}
	}
	return append(b, a.body...)
}

var errUnreadableAnswer = errors.New("bracehttp: the stored answer is corrupt, or from a later release")

func decodeAnswer(b []byte) (storedAnswer, error) {
	d := answerDecoder{rest: b}
	if d.number(answerVersion) != answerVersion {
		return storedAnswer{}, errUnreadableAnswer
	}
	a := storedAnswer{status: d.number(999), header: http.Header{}}
	for headers := d.length(); headers > 0 && !d.failed; headers-- {
		name := d.text()
		a.header[name] = nil // a name with no value turns off a default, such as Content-Type
		for values := d.length(); values > 0 && !d.failed; values-- {
			a.header[name] = append(a.header[name], d.text())
		}
	}
	if d.failed || a.status < http.StatusOK {
		return storedAnswer{}, errUnreadableAnswer
	}
	a.body = d.rest
	return a, nil
}

// answerDecoder reads zero values once it has failed.
type answerDecoder struct {
	rest   []byte
	failed bool
}

func (d *answerDecoder) number(limit int) int {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > uint64(limit) {
		d.rest, d.failed = nil, true
		return 0
	}
	d.rest = d.rest[size:]
	return int(n)
}

// length reads a count of things that take at least one byte each.
func (d *answerDecoder) length() int {
	n := d.number(len(d.rest))
	if n > len(d.rest) {
		d.rest, d.failed = nil, true
		return 0
	}
	return n
}

func (d *answerDecoder) text() string {
	n := d.length()
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}
