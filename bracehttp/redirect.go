package bracehttp

import (
	"net/http"
	"net/url"
	"strings"
)

// firstHop follows the redirects that led to req back to the caller's request.
// foreign reports whether any of them left that request's host.
func firstHop(req *http.Request) (first *http.Request, foreign bool) {
	first = req
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	for hop := req; hop != first; hop = hop.Response.Request {
		foreign = foreign || !staysHome(first.URL, hop.URL)
	}
	return first, foreign
}

// staysHome allows the same host or a subdomain, on the same port, and no step
// down from HTTPS.
func staysHome(from, to *url.URL) bool {
	home, host := hostOf(from), hostOf(to)
	return (host == home || strings.HasSuffix(host, "."+home)) && (to.Scheme == from.Scheme || to.Scheme == "https")
}

// hostOf gives the spellings of one host and port one name.
func hostOf(u *url.URL) string {
	if u == nil {
		return ""
	}
	host := strings.ToLower(u.Host)
	if u.Scheme == "https" {
		return strings.TrimSuffix(host, ":443")
	}
	return strings.TrimSuffix(host, ":80")
}
