package semaphore_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/semaphore"
)

func TestContendedPermitsAreNeitherLostNorMultiplied(t *testing.T) {
	const limit, maxQueue = 3, 4
	s := semaphore.New(limit, maxQueue)
	var holders, granted, denied atomic.Int64

	var wg sync.WaitGroup
	for seed := range uint64(12) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 1))
			for range 5000 {
				ctx, cancel := context.WithCancel(t.Context())
				if rng.IntN(3) == 0 {
					wg.Go(cancel)
				}
				if rng.IntN(2) == 0 && s.TryAcquire() || s.Acquire(ctx) {
					granted.Add(1)
					assert.LessOrEqual(t, holders.Add(1), int64(limit))
					runtime.Gosched()
					holders.Add(-1)
					s.Release()
				} else {
					denied.Add(1)
					runtime.Gosched()
				}
				cancel()
				_, waiting := s.Usage()
				assert.LessOrEqual(t, waiting, maxQueue)
			}
		})
	}
	wg.Wait()

	held, waiting := s.Usage()
	assert.Zero(t, held)
	assert.Zero(t, waiting)
	assert.Positive(t, granted.Load())
	assert.Positive(t, denied.Load())
}
