package bracehttp

import (
	"cmp"
	"net/url"
	"strings"
)

// cookieForCaller rewrites a Set-Cookie line that came from sent, as a reverse proxy does,
// so that a jar which knows only the URL that was asked for sends the cookie back.
func cookieForCaller(line string, asked, sent *url.URL) string {
	askedBase, sentBase := withoutCommonEnd(asked.EscapedPath(), sent.EscapedPath())
	parts := strings.Split(line, ";")
	kept := parts[:1]
	for _, part := range parts[1:] {
		name, value, _ := strings.Cut(part, "=")
		switch name, value = strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(value); {
		case name == "domain" && inDomain(sent, value) && !inDomain(asked, value):
			continue // The cookie is then for the caller's host alone.
		case name != "path" || askedBase == sentBase || !strings.HasPrefix(value, "/"):
		case underPath(value, sentBase):
			part = " Path=" + cmp.Or(askedBase+strings.TrimSuffix(value[len(sentBase):], "/"), "/")
		case underPath(sentBase, value):
			part = " Path=" + cmp.Or(askedBase, "/")
		}
		kept = append(kept, part)
	}
	return strings.Join(kept, ";")
}

func inDomain(u *url.URL, domain string) bool {
	return strings.HasSuffix("."+strings.ToLower(u.Hostname()), "."+strings.TrimPrefix(strings.ToLower(domain), "."))
}

func underPath(path, base string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(base, "/")+"/")
}
