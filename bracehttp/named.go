package bracehttp

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// namedTransports are copies of the Base, one for each dns+ name. A request must have an
// address in its URL to get a connection to that address, and net/http would then take that
// for the TLS name too. There are at most maxHosts, and then they start afresh.
type namedTransports struct {
	mu     sync.Mutex
	byName map[string]*http.Transport
}

// transport takes a name with or without a port.
func (n *namedTransports) transport(base *http.Transport, name string) *http.Transport {
	n.mu.Lock()
	defer n.mu.Unlock()
	if t := n.byName[name]; t != nil {
		return t
	}
	if n.byName == nil || len(n.byName) >= maxHosts {
		n.byName = make(map[string]*http.Transport)
	}
	t := base.Clone()
	t.TLSClientConfig = cmp.Or(t.TLSClientConfig, new(tls.Config))
	t.TLSClientConfig.ServerName = cmp.Or(t.TLSClientConfig.ServerName, (&url.URL{Host: name}).Hostname())
	// A TLS config turns HTTP/2 off, although the copy of the Base's would still offer it.
	t.ForceAttemptHTTP2 = t.ForceAttemptHTTP2 || slices.Contains(t.TLSClientConfig.NextProtos, "h2")
	if base.Proxy != nil {
		t.Proxy = func(req *http.Request) (*url.URL, error) { // NO_PROXY lists names.
			named, u := *req, *req.URL
			named.URL, u.Host = &u, name
			return base.Proxy(&named)
		}
	}
	n.byName[name] = t
	return t
}

func (n *namedTransports) closeIdleConnections() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, t := range n.byName {
		t.CloseIdleConnections()
	}
}
