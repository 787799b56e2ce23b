// Package semaphore is a counting semaphore with a bounded first-in, first-out
// queue and no lock while nobody waits.
//
// Invariant: count is holders plus waiters, and the queue is exactly
// max(0, count-limit) long whenever mu is free. To keep that true, count moves
// above limit, or down from above it, only under mu. Newcomers cannot overtake,
// since count is below limit only when the queue is empty.
package semaphore

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
)

// Semaphore hands out permits.
type Semaphore struct {
	limit, maxQueue int64
	count           atomic.Int64

	mu    sync.Mutex
	queue list.List // of chan struct{}, closed to grant a permit
}

// New returns a semaphore with limit permits and room for maxQueue waiters.
func New(limit, maxQueue int) *Semaphore {
	return &Semaphore{limit: int64(limit), maxQueue: int64(maxQueue)}
}

// TryAcquire takes a permit if one is free.
func (s *Semaphore) TryAcquire() bool {
	for n := s.count.Load(); n < s.limit; n = s.count.Load() {
		if s.count.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Acquire takes a permit, queueing for it until ctx ends. It fails at once if
// the queue is full.
func (s *Semaphore) Acquire(ctx context.Context) bool {
	place, ok := s.join()
	if place == nil {
		return ok
	}
	granted := place.Value.(chan struct{})
	select {
	case <-granted:
		return true
	case <-ctx.Done():
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-granted: // as ctx ended: the permit is ours, and must not be lost
		return true
	default:
		s.queue.Remove(place)
		s.count.Add(-1)
		return false
	}
}

// join returns a place in the queue, or else whether it took a free permit.
func (s *Semaphore) join() (place *list.Element, acquired bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		n := s.count.Load()
		switch {
		case n-s.limit >= s.maxQueue:
			return nil, false
		case !s.count.CompareAndSwap(n, n+1):
			continue
		case n < s.limit:
			return nil, true
		}
		return s.queue.PushBack(make(chan struct{})), false
	}
}

// Release returns a permit, to the first waiter if there is one.
func (s *Semaphore) Release() {
	if s.maxQueue == 0 {
		s.count.Add(-1) // count is never above limit
		return
	}
	s.handOn()
}

func (s *Semaphore) handOn() {
	for n := s.count.Load(); n <= s.limit; n = s.count.Load() {
		if s.count.CompareAndSwap(n, n-1) {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count.Add(-1) >= s.limit { // unless the waiters have left since
		close(s.queue.Remove(s.queue.Front()).(chan struct{}))
	}
}

// Usage returns how many permits are held and how many callers wait.
func (s *Semaphore) Usage() (held, waiting int) {
	n := s.count.Load()
	return int(min(n, s.limit)), int(max(n-s.limit, 0))
}
