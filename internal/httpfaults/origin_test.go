package httpfaults

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A stage is a point in a request at which the origin can misbehave.
type stage string

const (
	atLookup    stage = "lookup"
	atAccept    stage = "accept"
	atHandshake stage = "handshake"
	atHeaders   stage = "request headers"
	atEnd       stage = "end of request"
	atResponse  stage = "response body"
)

// A fault is what it does there.
type fault string

const (
	none       fault = ""
	closes     fault = "close"
	resets     fault = "TCP reset"
	silence    fault = "silence"
	slow       fault = "delay"
	fails      fault = "internal error" // SERVFAIL, a TLS alert, or RST_STREAM
	refuses    fault = "REFUSED_STREAM"
	protocol   fault = "PROTOCOL_ERROR"
	hints      fault = "103, then PROTOCOL_ERROR"
	goesAway   fault = "GOAWAY"
	goesAwayIn fault = "GOAWAY with an error"
	drains     fault = "GOAWAY after this stream"
)

// delay is how long the slow fault takes.
const delay = 2200 * time.Millisecond

// An origin is a loopback server that writes HTTP/1.1 or HTTP/2 over TLS by hand,
// since net/http's cannot be made to misbehave in these ways.
type origin struct {
	url    string
	http2  bool
	script atomic.Pointer[func(stage) fault]
	taken  atomic.Int32 // requests that arrived and were not disowned
	done   chan struct{}
	// lookupFails lasts until the client has seen it, since a resolver asks several times.
	lookupFails atomic.Bool

	mu    sync.Mutex
	peers []*peer
}

func newOrigin(t *testing.T, http2 bool) *origin {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	o := &origin{http2: http2, done: make(chan struct{})}
	o.follow(func(stage) fault { return none })
	o.url = fmt.Sprintf("https://%s:%d", newName(func() []netip.Addr {
		switch o.at(atLookup) {
		case fails:
			o.lookupFails.Store(true)
		case slow:
			time.Sleep(delay)
		}
		if o.lookupFails.Load() {
			return nil
		}
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}
	}), listener.Addr().(*net.TCPAddr).Port)

	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p := &peer{origin: o, tcp: conn.(*net.TCPConn)}
			o.mu.Lock()
			o.peers = append(o.peers, p)
			o.mu.Unlock()
			go p.serve()
		}
	}()
	t.Cleanup(func() {
		close(o.done)
		_ = listener.Close()
		for _, p := range o.connections() {
			_ = p.tcp.Close()
		}
	})
	return o
}

func (o *origin) follow(script func(stage) fault) { o.script.Store(&script) }
func (o *origin) at(s stage) fault                { return (*o.script.Load())(s) }

// failOnce makes f happen the next time that a request gets to s.
func (o *origin) failOnce(s stage, f fault) (happened *atomic.Bool) {
	happened = new(atomic.Bool)
	o.follow(func(now stage) fault {
		if now == s && !happened.Swap(true) {
			return f
		}
		return none
	})
	return happened
}

func (o *origin) connections() []*peer {
	o.mu.Lock()
	defer o.mu.Unlock()
	return append([]*peer(nil), o.peers...)
}

// forget makes every open connection meet f when it is next used, as a NAT does.
func (o *origin) forget(f fault) {
	for _, p := range o.connections() {
		p.forgotten.Store(&f)
	}
}

// A peer is one connection to an origin.
type peer struct {
	*origin
	tcp       *net.TCPConn
	conn      *tls.Conn
	forgotten atomic.Pointer[fault]
}

func (p *peer) serve() {
	defer p.tcp.Close()
	if !p.survives(p.at(atAccept)) {
		return
	}
	cfg := &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if f := p.at(atHandshake); f == fails || !p.survives(f) {
			return nil, io.EOF // crypto/tls sends internal_error
		}
		return &certificate, nil
	}}
	if p.conn = tls.Server(p.tcp, cfg); p.http2 {
		cfg.NextProtos = []string{"h2"}
		p.serveHTTP2()
	} else {
		p.serveHTTP1()
	}
}

// survives acts out a fault of the connection, and reports whether that goes on.
func (p *peer) survives(f fault) bool {
	if forgotten := p.forgotten.Load(); forgotten != nil {
		f = *forgotten
	}
	switch f {
	case slow:
		time.Sleep(delay)
	case silence:
		<-p.done
		return false
	case resets:
		_ = p.tcp.SetLinger(0)
		fallthrough
	case closes:
		_ = p.tcp.Close()
		return false
	}
	return true
}

func (p *peer) serveHTTP1() {
	for in := bufio.NewReader(p.conn); ; {
		req, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		if p.taken.Add(1); !p.survives(p.at(atHeaders)) {
			return
		}
		if _, err := io.Copy(io.Discard, req.Body); err != nil || !p.survives(p.at(atEnd)) {
			return
		}
		if _, _ = io.WriteString(p.conn, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no"); !p.survives(p.at(atResponse)) {
			return
		}
		_, _ = io.WriteString(p.conn, "k")
	}
}

// The frame types, flags and error codes of RFC 9113.
const (
	frameData, frameHeaders, frameReset, frameSettings, framePing, frameGoAway, frameWindow = 0, 1, 3, 4, 6, 7, 8
	flagEndStream, flagAck, flagEndHeaders                                                  = 1, 1, 4
	codeNone, codeProtocol, codeInternal, codeRefused                                       = 0, 1, 2, 7
)

func (p *peer) writeFrame(kind, flags byte, stream uint32, payload []byte) {
	frame := binary.BigEndian.AppendUint32([]byte{0, 0, byte(len(payload)), kind, flags}, stream)
	_, _ = p.conn.Write(append(frame, payload...))
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	return b
}

// serveHTTP2 never decodes a request's headers, and answers all alike.
func (p *peer) serveHTTP2() {
	if _, err := io.CopyN(io.Discard, p.conn, 24); err != nil { // the client's preface
		return
	}
	p.writeFrame(frameSettings, 0, 0, append([]byte{0, 4}, words(1<<30)...)) // flow control never holds an upload back
	p.writeFrame(frameWindow, 0, 0, words(1<<30))
	c := http2Peer{peer: p, open: make(map[uint32]bool), last: 1 << 31}
	for !c.lost {
		var head [9]byte
		if _, err := io.ReadFull(p.conn, head[:]); err != nil {
			return
		}
		payload := make([]byte, binary.BigEndian.Uint32(head[:])>>8)
		if _, err := io.ReadFull(p.conn, payload); err != nil || !p.survives(none) {
			return
		}
		c.handle(head[3], head[4], binary.BigEndian.Uint32(head[5:]), payload)
	}
}

type http2Peer struct {
	*peer
	open map[uint32]bool
	last uint32 // the last stream that a GOAWAY left standing
	lost bool
}

func (c *http2Peer) handle(kind, flags byte, stream uint32, payload []byte) {
	switch {
	case kind == frameSettings && flags&flagAck == 0:
		c.writeFrame(frameSettings, flagAck, 0, nil)
	case kind == framePing:
		c.writeFrame(framePing, flagAck, 0, payload)
	case kind == frameHeaders && stream <= c.last:
		c.taken.Add(1)
		c.open[stream] = c.streamSurvives(stream, atHeaders)
	}
	if kind > frameHeaders || flags&flagEndStream == 0 || !c.open[stream] || !c.streamSurvives(stream, atEnd) {
		return
	}
	c.writeFrame(frameHeaders, flagEndHeaders, stream, []byte{0x88}) // :status 200
	if c.writeFrame(frameData, 0, stream, []byte("o")); c.streamSurvives(stream, atResponse) {
		c.writeFrame(frameData, flagEndStream, stream, []byte("k"))
	}
}

func (c *http2Peer) streamSurvives(stream uint32, s stage) bool {
	switch f := c.at(s); f {
	case fails:
		c.writeFrame(frameReset, 0, stream, words(codeInternal))
	case hints:
		c.writeFrame(frameHeaders, flagEndHeaders, stream, []byte("\x08\x03103")) // :status 103
		fallthrough
	case protocol:
		c.writeFrame(frameReset, 0, stream, words(codeProtocol))
	case refuses:
		c.taken.Add(-1)
		c.writeFrame(frameReset, 0, stream, words(codeRefused))
	case goesAway, goesAwayIn:
		c.taken.Add(-1)
		c.last = max(stream, 2) - 2
		c.writeFrame(frameGoAway, 0, 0, words(c.last, map[fault]uint32{goesAway: codeNone, goesAwayIn: codeInternal}[f]))
	case drains:
		c.last = stream
		c.writeFrame(frameGoAway, 0, 0, words(c.last, codeNone))
		return true
	default:
		c.lost = !c.survives(f)
		return !c.lost
	}
	return false
}
