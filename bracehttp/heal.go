package bracehttp

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/neterr"
)

// A NAT or balancer can drop open connections without a word, and net/http then
// goes on using them. So when requests on reused connections get nothing back,
// and nothing else comes from their host either, its connections become suspect.
// They stay so until there is an answer or a new connection. Meanwhile:
//
//   - An idle connection is closed as net/http hands it over, and the request
//     goes on to the next.
//   - A busy HTTP/2 connection is retired by a request with Close set. It takes no
//     more requests, and those that it has may still finish.
//
// The same is done to one connection that brings a 502, 503 or 504. Behind a balancer's
// address, it leads to one server for as long as it lasts, and a new one may not.
//
// A wrong guess therefore costs a handshake, and no request.

const (
	// suspectAfter is the silence that makes a host's connections suspect. It keeps
	// callers who cancel early from counting as evidence.
	suspectAfter = 500 * time.Millisecond
	// maxShunned is how many of a host's connections are replaced in a second for their
	// answers, so that a server which is overloaded gets no storm of handshakes too.
	maxShunned = 10
	// maxHosts bounds a Transport's table of hosts, which starts afresh when full.
	maxHosts = 4096
)

type hosts struct {
	mu    sync.RWMutex
	known map[hostKey]*host
	named namedTransports
}

type hostKey struct{ scheme, host string }

func (hs *hosts) get(u *url.URL) *host {
	var key hostKey
	if u != nil {
		key = hostKey{u.Scheme, u.Host}
	}
	hs.mu.RLock()
	h := hs.known[key]
	hs.mu.RUnlock()
	if h != nil {
		return h
	}

	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.known == nil || len(hs.known) >= maxHosts {
		hs.known = make(map[hostKey]*host)
	}
	if hs.known[key] == nil {
		hs.known[hostKey{strings.Clone(key.scheme), strings.Clone(key.host)}] = new(host) // not the whole URL
	}
	return hs.known[key]
}

// A host is what a Transport knows of its connections to one server.
//
// A suspicion records the value of progress at which it arose, so the next answer
// or new connection ends it without a lock. It records that value plus 1, which
// leaves 0 to mean "never".
type host struct {
	progress  atomic.Uint64 // counts answers and new connections, from 0
	suspectAt atomic.Uint64 // 1 + the progress at which they last became suspect
	http1     atomic.Bool   // the last answer came over HTTP/1
	shunning  atomic.Bool   // shunned is not empty

	mu          sync.Mutex
	silentAt    uint64    // 1 + the progress to which silentSince applies
	silentSince time.Time // when the first unanswered request was sent
	evicted     net.Conn  // the last one, which HTTP/2 may hand out again before it notices

	shunned      []net.Conn // at most maxShunned
	shunnedSince time.Time
	shunnedCount int // since then
}

func (h *host) suspect() bool { return h.suspectAt.Load() == h.progress.Load()+1 }

func (h *host) mustRetire() bool { return (h.suspect() || h.shunning.Load()) && !h.http1.Load() }

func (h *host) answered(resp *http.Response) {
	h.progress.Add(1)
	if http1 := resp.ProtoMajor == 1; h.http1.Load() != http1 {
		h.http1.Store(http1)
	}
}

// silence notes a request that was sent at start, and given up with no progress
// since. It returns how long the host has been silent.
func (h *host) silence(progress uint64, start time.Time) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.silentAt != progress+1 || start.Before(h.silentSince) {
		h.silentAt, h.silentSince = progress+1, start
	}
	return time.Since(h.silentSince)
}

// evict closes a connection that net/http has just handed over, if it is idle
// and suspect, and reports whether it is closed.
func (h *host) evict(info httptrace.GotConnInfo) bool {
	if !info.Reused {
		h.progress.Add(1)
	}
	if info.Conn == nil || (!h.suspect() && !h.shunning.Load() && h.http1.Load()) {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	shunned := h.takeShunned(info.Conn) // A new connection ends the shunning too.
	if !info.Reused {
		return false
	}
	if info.WasIdle && (shunned || h.suspect()) {
		h.evicted = info.Conn
		abort(info.Conn)
	}
	return sameConn(info.Conn, h.evicted) || (info.WasIdle && h.suspect())
}

// shun has conn replaced when it is next handed over.
func (h *host) shun(conn net.Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.shunnedSince) >= time.Second {
		h.shunnedSince, h.shunnedCount = time.Now(), 0
	}
	if conn == nil || h.shunnedCount == maxShunned {
		return
	}
	h.shunnedCount++
	h.shunned = append(h.shunned[max(len(h.shunned)+1-maxShunned, 0):], conn)
	h.shunning.Store(true)
}

// takeShunned reports whether conn was shunned, and forgets that. Over HTTP/2 it forgets all, since
// the others may be gone, and each request until then would retire its connection.
func (h *host) takeShunned(conn net.Conn) bool {
	before := len(h.shunned)
	h.shunned = slices.DeleteFunc(h.shunned, func(c net.Conn) bool { return sameConn(conn, c) })
	found := len(h.shunned) < before
	if !h.http1.Load() {
		h.shunned = nil
	}
	h.shunning.Store(len(h.shunned) > 0)
	return found
}

// checkServer follows a response, and decides whether its connection leads to a server that is unwell.
func (a *attempt) checkServer() {
	switch a.resp.StatusCode {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		if !a.retiring {
			a.host.shun(a.conns.snapshot().last)
		}
	}
}

func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	evicted := a.host.evict(info)
	a.conns.got(info, evicted)
	a.guard.gotConn(info.Conn, evicted)
	a.unread.gotConn()
}

// checkConnection follows a send that failed, and decides whether the host's
// other connections are suspect.
func (a *attempt) checkConnection(err error) {
	conns, h := a.conns.snapshot(), a.host
	if !conns.reused || h.progress.Load() != a.progress {
		return
	}
	if http2, _ := negotiatedHTTP2(conns.last); http2 {
		h.http1.Store(false)
	}
	if a.ctx.Err() == nil && !neterr.Timeout(err) {
		// What broke one idle connection has probably broken the rest, and each would cost a retry.
		if h.http1.Load() && !a.body.broken() {
			h.suspectAt.Store(a.progress + 1)
		}
		return
	}
	if h.silence(a.progress, a.start) < suspectAfter {
		return
	}
	// A request that could not even write its headers has retired nothing. The
	// connection's send buffer is full, so closing it is the only way out.
	if a.retiring && !conns.headersWritten && errors.Is(a.ctx.Err(), context.DeadlineExceeded) && time.Since(a.start) >= suspectAfter {
		abort(conns.last)
	}
	h.suspectAt.Store(a.progress + 1)
}
