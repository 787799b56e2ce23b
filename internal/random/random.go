// Package random is where the policies get their jitter, so that a simulation can
// seed it and run again.
package random

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

type source struct {
	mu  sync.Mutex
	pcg *rand.PCG
}

var seeded atomic.Pointer[source] // nil outside simulations

func (s *source) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pcg.Uint64()
}

// Seed makes the whole process draw from seed, until restore is called.
func Seed(seed uint64) (restore func()) {
	previous := seeded.Swap(&source{pcg: rand.NewPCG(seed, 0)})
	return func() { seeded.Store(previous) }
}

// Between returns a duration from low to high, both included.
func Between(low, high time.Duration) time.Duration {
	return low + time.Duration(below(uint64(high-low)+1))
}

// New returns a generator for one goroutine, or for the holder of one lock.
func New() *rand.Rand { return rand.New(rand.NewPCG(below(1<<63), below(1<<63))) }

func below(n uint64) uint64 {
	if s := seeded.Load(); s != nil {
		return rand.New(s).Uint64N(n)
	}
	return rand.Uint64N(n)
}
