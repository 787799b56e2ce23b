package bracehttp

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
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
// A wrong guess therefore costs a handshake, and no request.

const (
	// suspectAfter is the silence that makes a host's connections suspect. It keeps
	// callers who cancel early from counting as evidence.
	suspectAfter = 500 * time.Millisecond
	// maxHosts bounds a Transport's table of hosts, which starts afresh when full.
	maxHosts = 4096
)

type hosts struct {
	mu    sync.RWMutex
	known map[hostKey]*host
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

	mu          sync.Mutex
	silentAt    uint64    // 1 + the progress to which silentSince applies
	silentSince time.Time // when the first unanswered request was sent
	evicted     net.Conn  // the last one, which HTTP/2 may hand out again before it notices
}

func (h *host) suspect() bool { return h.suspectAt.Load() == h.progress.Load()+1 }

func (h *host) mustRetire() bool { return h.suspect() && !h.http1.Load() }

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
		return false
	}
	if info.Conn == nil || !h.suspect() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if info.WasIdle {
		h.evicted = info.Conn
		abort(info.Conn)
	}
	return info.WasIdle || sameConn(info.Conn, h.evicted)
}

func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	evicted := a.host.evict(info)
	a.conns.got(info, evicted)
	a.guard.gotConn(info.Conn, evicted)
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
