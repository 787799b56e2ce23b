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
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// An Address is one endpoint's.
type Address struct {
	Text string // as it was given, without the spaces or quotes around it, or "dns+"
	DNS  bool   // It stands for every address of its name.

	// These are empty for an address that HTTP cannot use. A plain host has no
	// scheme, and takes the request's.
	scheme, host, path string // path is escaped, and has no slash at its end
	name, port         string // of host; name is in lower case
	user               *url.Userinfo
}

var (
	hasScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+._-]*(:[a-z]+)*://.`)
	isHTTP    = regexp.MustCompile(`^(?i)https?(:\D|:?$|//)`)
	isHost    = regexp.MustCompile(`^(\[[^/]*|[^/@=:,]*(:-?\d*)?)$`)
)

const dnsPrefix = "dns+"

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
	case strings.HasPrefix(strings.ToLower(text), dnsPrefix):
		return parseDNS(text[len(dnsPrefix):])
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
	if err != nil || u.Host == "" || (u.Scheme != "" && u.Hostname() == "") || strings.ContainsAny(raw, "?#") ||
		strings.HasSuffix(u.Host, ":") || strings.Contains(u.Host, ",") {
		return Address{}, errors.New(want)
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16); err != nil || port == 0 {
		return Address{}, errors.New(want)
	}
	return Address{
		Text: text, scheme: u.Scheme, host: u.Host, path: strings.TrimRight(u.EscapedPath(), "/"),
		name: strings.ToLower(u.Hostname()), port: u.Port(), user: u.User,
	}, nil
}

func parseDNS(text string) (Address, error) {
	a, err := Parse(text)
	_, notIP := netip.ParseAddr(a.name)
	if err != nil || a.DNS || a.name == "" || notIP == nil {
		return Address{}, errors.New("dns+ and then a name, as in dns+http://name:port, dns+https://name or dns+name:port")
	}
	a.DNS = true
	return a, nil
}

// Named returns the address that a dependency's name is as a URL's host.
func Named(name string) Address { return Address{Text: name, host: name, name: strings.ToLower(name)} }

// Name returns a's host without its port.
func (a Address) Name() string { return a.name }

// Host returns a's host and any port, as they were written.
func (a Address) Host() string { return a.host }

// At returns a with ip in place of its name.
func (a Address) At(ip netip.Addr) Address {
	a.name = ip.Unmap().String()
	a.host = strings.TrimSuffix(net.JoinHostPort(a.name, a.port), ":")
	a.Text, a.DNS = a.host, false
	if a.scheme != "" {
		a.Text = (&url.URL{Scheme: a.scheme, User: a.user, Host: a.host}).String() + a.path
	}
	return a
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

// Move returns u, which is under from, as it is under a. That has a's user and
// password, unless u names another user than from does. u may have an earlier password of from's.
func (a Address) Move(u *url.URL, from Address) *url.URL {
	moved := *u
	moved.Scheme, moved.Host = cmp.Or(a.scheme, u.Scheme), a.host
	if u.User == nil || (from.user != nil && u.User.Username() == from.user.Username()) {
		moved.User = a.user
	}
	if a.path != from.path {
		moved.RawPath = a.path + strings.TrimPrefix(u.EscapedPath(), from.path)
		moved.Path, _ = url.PathUnescape(moved.RawPath) // Both parts came from EscapedPath.
	}
	return &moved
}

// isUnder reports whether an escaped path begins with base's segments, and does not
// climb out of them with "..".
func isUnder(escaped, base string) bool {
	rest, ok := strings.CutPrefix(escaped, base)
	if !ok || (rest != "" && rest[0] != '/') {
		return false
	}
	rest, _ = url.PathUnescape(rest) // It came from EscapedPath.
	return !strings.Contains(rest, "..") || !strings.HasPrefix(path.Clean("."+rest)+"/", "../")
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
	if u.Opaque != "" || (u.Scheme != "http" && u.Scheme != "https") {
		return found, false
	}
	name, port, escaped := strings.ToLower(u.Hostname()), portFor(u.Scheme, u.Port()), u.EscapedPath()
	for _, written := range [...]string{port, ""} {
		for _, a := range ix[hostPort{name, written}] {
			samePort := portFor(cmp.Or(a.scheme, u.Scheme), a.port) == port || (a.port == "" && u.Port() == "")
			if samePort && isUnder(escaped, a.path) && (!ok || len(a.path) > len(found.path)) {
				found, ok = a, true
			}
		}
	}
	return found, ok
}
