// Package address reads the addresses of a dependency's endpoints, and moves a
// URL from one of them to another.
//
// An address is an HTTP base URL, a host with or without a port, or any other
// client's way to name a server, of which little can be checked.
package address

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// An Address is one endpoint's.
type Address struct {
	Text string // as it was given, without the spaces or quotes around it

	// These are empty for an address that HTTP cannot use. A plain host has no
	// scheme, and takes the request's.
	scheme, host, path string // path is escaped, and has no slash at its end
	name, port         string // of host; name is in lower case
}

var (
	hasScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+._-]*(:[a-z]+)*://.`)
	isHTTP    = regexp.MustCompile(`^(?i)https?(:\D|:?$|//)`)
	isHost    = regexp.MustCompile(`^(\[[^/]*|[^/@=:,]*(:-?\d*)?)$`)

	// Each of these has the text before a secret, and any after it, in its groups.
	secrets = [...]*regexp.Regexp{
		regexp.MustCompile(`^((?:[^@]*?://)?[^:@/]*:)/?[^/].*(@)`),
		regexp.MustCompile(`^(?i)(https?://)[^:@/]+(@)`), // a token in place of the user
		regexp.MustCompile(`(?i)((?:password|pwd|secret|token|key|sig)\s*=\s*)(?:'[^']*'|[^\s&;]*)`),
	}
)

// Parse returns the address in text. Its error says what is wanted instead.
func Parse(text string) (Address, error) {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		text = strings.TrimSpace(text[1 : n-1])
	}
	switch {
	case text == "":
		return Address{}, errors.New("an address")
	case strings.ContainsFunc(text, unicode.IsControl),
		strings.ContainsFunc(text, unicode.IsSpace) && !strings.Contains(text, "="): // as in "host=db port=5432"
		return Address{}, errors.New("one address, with no white space in it")
	case isHTTP.MatchString(text):
		return parseURL(text, text, "a base URL such as https://host:8443/path, with no query or fragment")
	case isHost.MatchString(text):
		return parseURL(text, "//"+text, "a host, or host:port with a port from 1 to 65535")
	case strings.Contains(text, "://") && !hasScheme.MatchString(text):
		return Address{}, errors.New("a URL such as scheme://host")
	}
	return Address{Text: text}, nil
}

func parseURL(text, raw, want string) (Address, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" || u.Scheme != "" && u.Hostname() == "" || strings.ContainsAny(raw, "?#") ||
		strings.HasSuffix(u.Host, ":") || strings.Contains(u.Host, ",") {
		return Address{}, errors.New(want)
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16); err != nil || port == 0 {
		return Address{}, errors.New(want)
	}
	return Address{
		Text: text, scheme: u.Scheme, host: u.Host, path: strings.TrimRight(u.EscapedPath(), "/"),
		name: strings.ToLower(u.Hostname()), port: u.Port(),
	}, nil
}

// Redact hides the passwords and tokens in an address, which need not be valid.
func Redact(text string) string {
	for _, secret := range secrets {
		text = secret.ReplaceAllString(text, "${1}xxxxx${2}")
	}
	return text
}

// Canonical is the same for the spellings of one address.
func (a Address) Canonical() string {
	if a.host == "" {
		return a.Text
	}
	return a.scheme + "://" + net.JoinHostPort(a.name, portFor(a.scheme, a.port)) + a.path
}

func portFor(scheme, port string) string {
	switch scheme {
	case "http":
		return cmp.Or(port, "80")
	case "https":
		return cmp.Or(port, "443")
	}
	return port
}

// Serves reports whether a request for u may be sent to a. It never goes from
// https to http.
func (a Address) Serves(u *url.URL) bool {
	return a.host != "" && (a.scheme != "http" || u.Scheme == "http")
}

// Move returns u, which is under from, as it is under a.
func (a Address) Move(u *url.URL, from Address) *url.URL {
	moved := *u
	moved.Scheme, moved.Host = cmp.Or(a.scheme, u.Scheme), a.host
	if a.path != from.path {
		moved.RawPath = a.path + strings.TrimPrefix(u.EscapedPath(), from.path)
		moved.Path, _ = url.PathUnescape(moved.RawPath) // Both parts came from EscapedPath.
	}
	return &moved
}

// An Index finds the address that a URL is under.
type Index map[hostPort][]Address

type hostPort struct{ name, port string }

// Add puts a in the index, if HTTP can use it.
func (ix Index) Add(a Address) {
	if a.host != "" {
		key := hostPort{a.name, a.port}
		ix[key] = append(ix[key], a)
	}
}

// Find returns the address with u's host and port, and the longest path that
// begins u's.
func (ix Index) Find(u *url.URL) (found Address, ok bool) {
	if u.Opaque != "" || u.Scheme != "http" && u.Scheme != "https" {
		return found, false
	}
	name, port, path := strings.ToLower(u.Hostname()), portFor(u.Scheme, u.Port()), u.EscapedPath()
	for _, written := range [...]string{port, ""} {
		for _, a := range ix[hostPort{name, written}] {
			samePort := portFor(cmp.Or(a.scheme, u.Scheme), a.port) == port || a.port == "" && u.Port() == ""
			rest, under := strings.CutPrefix(path, a.path)
			if samePort && under && (rest == "" || rest[0] == '/') && (!ok || len(a.path) > len(found.path)) {
				found, ok = a, true
			}
		}
	}
	return found, ok
}
