// Package wiretest is a loopback proxy that breaks a test's connections to its server.
package wiretest

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Proxy passes connections on to a server until its test ends.
type Proxy struct {
	// Addr is the host and port to give the client.
	Addr string

	mu     sync.Mutex
	server string
	choose func(request []byte) fault // may be nil
	cuts   int
}

type fault uint8

const (
	none        fault = iota
	lostRequest       // The server never sees the request.
	lostReply         // The server runs the request, and the client never hears of it.
)

// Start returns a proxy for the server at the given host and port.
func Start(t testing.TB, server string) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{Addr: listener.Addr().String(), server: server}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			// A driver may keep a connection until the statement that it abandoned has ended.
			context.AfterFunc(t.Context(), func() { _ = client.Close() })
			relays.Go(func() { p.relay(client) })
		}
	})
	return p
}

// CutBefore cuts a connection in place of the next request that holds text, which is in lower case.
func (p *Proxy) CutBefore(text string) { p.cutOnce(text, lostRequest) }

// CutAfter cuts a connection in place of the reply to the next request that holds text.
func (p *Proxy) CutAfter(text string) { p.cutOnce(text, lostReply) }

func (p *Proxy) cutOnce(text string, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.choose = func(request []byte) fault {
		if !bytes.Contains(bytes.ToLower(request), []byte(text)) {
			return none
		}
		p.choose = nil
		return f
	}
}

// CutAtRandom cuts at the given share of the requests, half of the time after the server has them.
func (p *Proxy) CutAtRandom(seed uint64, share float64) {
	random := rand.New(rand.NewPCG(seed, 0))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.choose = func([]byte) fault {
		switch draw := random.Float64(); {
		case draw < share/2:
			return lostRequest
		case draw < share:
			return lostReply
		default:
			return none
		}
	}
}

// Cuts returns how many requests have been chosen for a cut.
func (p *Proxy) Cuts() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cuts
}

// Redirect sends new connections to another server, and leaves the open ones, as a failover does.
func (p *Proxy) Redirect(server string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server = server
}

func (p *Proxy) faultFor(request []byte) (f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.choose != nil {
		f = p.choose(request)
	}
	if f != none {
		p.cuts++
	}
	return f
}

func (p *Proxy) relay(client net.Conn) {
	defer client.Close()
	p.mu.Lock()
	address := p.server
	p.mu.Unlock()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	pump := func(from, to net.Conn, pass func([]byte) bool) {
		defer client.Close()
		defer server.Close()
		buf := make([]byte, 32<<10)
		for {
			n, err := from.Read(buf)
			if err != nil || !pass(buf[:n]) {
				return
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return
			}
		}
	}
	var loseReply atomic.Bool
	var replies sync.WaitGroup
	defer replies.Wait()
	replies.Go(func() { pump(server, client, func([]byte) bool { return !loseReply.Load() }) })
	pump(client, server, func(request []byte) bool {
		f := p.faultFor(request)
		if f == lostReply {
			loseReply.Store(true)
		}
		return f != lostRequest
	})
}
