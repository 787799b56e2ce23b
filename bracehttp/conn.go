package bracehttp

import (
	"crypto/tls"
	"net"
	"net/http/httptrace"
	"reflect"
	"sync"
)

// connHistory is what httptrace has told of the connections of one send.
type connHistory struct {
	asked          bool     // net/http looked for one
	evicted        bool     // the last that it found was closed before use
	used           int      // how many others it found
	last           net.Conn // the last of those
	reused         bool     // last had carried a request before
	stale          bool     // the first of them had been idle for staleAfter
	headersWritten bool     // only a request that retires its connection is told
}

// A connLog collects a connHistory. Its hooks can run on any goroutine.
type connLog struct {
	mu      sync.Mutex
	history connHistory
}

func (l *connLog) snapshot() connHistory {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.history
}

func (l *connLog) asked(string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.asked = true
}

func (l *connLog) got(info httptrace.GotConnInfo, evicted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := &l.history
	if h.asked, h.evicted = true, evicted; !evicted {
		h.stale = h.stale || h.used == 0 && info.IdleTime >= staleAfter
		h.used, h.last, h.reused = h.used+1, info.Conn, info.Reused
	}
}

func (l *connLog) wroteHeaders() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.history.headersWritten = true
}

// negotiatedHTTP2 reports whether conn speaks HTTP/2, which is known only with TLS.
func negotiatedHTTP2(conn net.Conn) (http2, known bool) {
	secure, known := conn.(*tls.Conn)
	return known && secure.ConnectionState().NegotiatedProtocol == "h2", known
}

// abort closes conn without TLS's goodbye, which a dead connection would hold up.
func abort(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if conn != nil {
		_ = conn.Close()
	}
}

// sameConn is a == b, which would panic for some types that a dialer may return.
func sameConn(a, b net.Conn) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }
