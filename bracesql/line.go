package bracesql

import (
	"context"
	"sync/atomic"
)

// A line keeps the statements that wait for a full pool in order. database/sql serves its waiters
// at random, so a few are always quick, and the adaptive limit would not see the queue.
type line struct {
	places atomic.Pointer[places]
}

// places has an element for each statement that holds a connection or waits in the pool itself.
// It is nil for a pool with no limit.
type places chan struct{}

// enter waits until it is the caller's turn at a pool of the given size, which may change at any time.
func (l *line) enter(ctx context.Context, size int) (places, error) {
	if size == 0 {
		return nil, nil
	}
	// With a few waiting in the pool, it hands connections on, and does not close them as idle.
	room := size + size/8 + 1
	p := l.places.Load()
	if p == nil || cap(*p) != room {
		fresh := make(places, room)
		l.places.CompareAndSwap(p, &fresh)
		p = l.places.Load()
	}
	select {
	case *p <- struct{}{}:
		return *p, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p places) leave() {
	if p != nil {
		<-p
	}
}
