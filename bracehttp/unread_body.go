package bracehttp

import (
	"io"
	"sync"
)

// If an HTTP/2 connection is retired just as a request is given it, net/http closes the request's
// body. Without a GetBody, it then sends that same body on the next connection, and may not
// close it again.

// An unreadBody puts off a Close that comes before the first Read. If the request then moves to
// another connection, it is put off until the attempt ends. A nil one does nothing.
type unreadBody struct {
	io.ReadCloser
	closeOnce sync.Once

	mu        sync.Mutex
	connected bool // The request has been given a connection.
	closing   bool // A Close has been put off.
	moved     bool // The request has had another connection since.
	settled   bool // It has been read, or the Base has returned.
}

// keepBodyOpen wraps the outgoing body, if net/http could close it too soon.
func (a *attempt) keepBodyOpen() {
	if hasBody(&a.out) && a.out.GetBody == nil && !inMemory(a.out.Body) && !a.host.http1.Load() {
		a.unread = &unreadBody{ReadCloser: a.out.Body}
		a.out.Body = a.unread
	}
}

func (b *unreadBody) Read(p []byte) (int, error) {
	b.settle()
	return b.ReadCloser.Read(p)
}

func (b *unreadBody) Close() error {
	b.closeIf(func() bool {
		b.closing = true
		return b.settled
	})
	return nil
}

func (b *unreadBody) gotConn() {
	b.closeIf(func() bool {
		if b.connected && b.closing {
			b.closing, b.moved = false, true
		}
		b.connected = true
		return false
	})
}

// settle carries out a Close that was put off, and puts off no more.
func (b *unreadBody) settle() {
	b.closeIf(func() bool {
		b.settled = true
		return b.closing
	})
}

func (b *unreadBody) end() { b.closeIf(func() bool { return b.moved }) }

// closeIf runs due under the lock, and then closes the body if it said so.
func (b *unreadBody) closeIf(due func() bool) {
	if b == nil {
		return
	}
	b.mu.Lock()
	closes := due()
	b.mu.Unlock()
	if closes {
		b.closeOnce.Do(func() { _ = b.ReadCloser.Close() })
	}
}
