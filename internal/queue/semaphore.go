package queue

import (
	"context"
	"errors"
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
	waiters Queue[struct{}]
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

// Acquire takes a permit, and waits for it as [Queue.Wait] does. For room, see [Queue.Join].
func (s *Semaphore) Acquire(ctx context.Context, c Class, room int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serve() // A Release may be waiting for the lock, and its permit makes room.
	if s.free.Add(-1) >= 0 {
		return nil
	}
	w, pushedOut := s.waiters.Join(c, room)
	if pushedOut {
		s.free.Add(1)
	}
	_, err := s.waiters.Wait(ctx, &s.mu, w)
	if err != nil && errors.Is(err, ctx.Err()) {
		s.free.Add(1)
	}
	return err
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
		s.waiters.Grant(struct{}{})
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
