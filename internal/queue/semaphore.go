package queue

import (
	"context"
	"sync"
	"sync/atomic"
)

// Semaphore is a counting semaphore over a [Queue]. It can be resized, and takes
// no lock while nobody waits.
//
// Invariant: free is the limit less the holders and the waiters, so it is
// positive only if a permit is left over after every waiter has one. Whoever
// raises it to zero or less then serves the queue under the lock.
type Semaphore struct {
	free atomic.Int64

	mu      sync.Mutex
	limit   int64
	waiters Queue[chan bool] // each is told once whether it has a permit
}

// NewSemaphore returns a semaphore with limit permits.
func NewSemaphore(limit int) *Semaphore {
	s := new(Semaphore)
	s.Resize(limit)
	return s
}

// Resize sets the number of permits. Those that are held stay held.
func (s *Semaphore) Resize(limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free.Add(int64(limit) - s.limit)
	s.limit = int64(limit)
	s.serve()
}

// TryAcquire takes a permit if one is free.
func (s *Semaphore) TryAcquire() bool {
	for n := s.free.Load(); n > 0; n = s.free.Load() {
		if s.free.CompareAndSwap(n, n-1) {
			return true
		}
	}
	return false
}

// Acquire takes a permit, and waits for it until ctx ends or the call is pushed
// out. For room, see [Queue.Push].
func (s *Semaphore) Acquire(ctx context.Context, c Class, room int) bool {
	w := s.join(c, room)
	if w == nil {
		return true
	}
	select {
	case granted := <-w.Value:
		return granted
	case <-ctx.Done():
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters.Remove(w) {
		s.free.Add(1)
		return false
	}
	return <-w.Value // It was answered as ctx ended, and a permit must not be lost.
}

// join returns nil if it took a free permit.
func (s *Semaphore) join(c Class, room int) *Waiter[chan bool] {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serve() // A Release may be waiting for the lock, and its permit makes room.
	if s.free.Add(-1) >= 0 {
		return nil
	}
	w, pushedOut := s.waiters.Push(c, make(chan bool, 1), room)
	if pushedOut != nil {
		s.free.Add(1)
		pushedOut.Value <- false
	}
	return w
}

// Release returns a permit, to the next waiter if there is one.
func (s *Semaphore) Release() {
	if s.free.Add(1) <= 0 {
		s.handOn()
	}
}

func (s *Semaphore) handOn() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serve()
}

func (s *Semaphore) serve() {
	for s.waiters.Len() > 0 && s.spare() > 0 {
		s.waiters.Pop().Value <- true
	}
}

// spare returns the permits that nobody holds.
func (s *Semaphore) spare() int64 { return s.free.Load() + int64(s.waiters.Len()) }

// Usage returns how many permits are held, how many calls wait, and the limit.
func (s *Semaphore) Usage() (held, waiting, limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int(s.limit - s.spare()), s.waiters.Len(), int(s.limit)
}
