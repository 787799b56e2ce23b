package brace_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestAFullBulkheadRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
		finish := inFlight(t.Context(), b)
		took, err := timed(func() error { return b.Do(t.Context(), explode) })
		assert.Zero(t, took)
		assert.ErrorIs(t, err, brace.ErrBulkheadFull)
		assert.True(t, brace.NotSent(err))

		assert.Same(t, errBoom, finish(errBoom))
		assert.NoError(t, b.Do(t.Context(), succeed))
	})
}

func TestTheQueueIsBoundedAndFirstInFirstOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 5})
		finish := inFlight(t.Context(), b)
		var order []int
		var waiters sync.WaitGroup
		for i := range 5 {
			waiters.Go(func() {
				assert.NoError(t, b.Do(t.Context(), func(context.Context) error {
					order = append(order, i)
					return nil
				}))
			})
			synctest.Wait()
		}
		assert.Equal(t, brace.Usage{InUse: 1, Waiting: 5, Limit: 1}, b.Usage())
		assert.ErrorIs(t, b.Do(t.Context(), explode), brace.ErrBulkheadFull)

		require.NoError(t, finish(nil))
		waiters.Wait()
		assert.Equal(t, []int{0, 1, 2, 3, 4}, order)
	})
}

func TestAWaiterLeavesAfterMaxWaitOrWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1, MaxWait: time.Second})
		finish := inFlight(t.Context(), b)

		took, err := timed(func() error { return b.Do(t.Context(), explode) })
		assert.Equal(t, time.Second, took)
		assert.ErrorIs(t, err, brace.ErrBulkheadFull)
		assert.NotErrorIs(t, err, context.DeadlineExceeded)

		took, err = timed(func() error { return b.Do(cancelledAfter(t, ms), explode) })
		assert.Equal(t, ms, took)
		assert.ErrorIs(t, err, context.Canceled)
		assert.True(t, brace.NotSent(err))

		require.NoError(t, finish(nil))
		assert.Equal(t, brace.Usage{Limit: 1}, b.Usage())
	})
}

func TestPanicsAndGoexitReturnTheirPermits(t *testing.T) {
	b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 2})
	for range 2 {
		assert.PanicsWithValue(t, errBoom, func() { _ = b.Do(t.Context(), explode) })
		var exited sync.WaitGroup
		exited.Go(func() { _ = b.Do(t.Context(), exit) })
		exited.Wait()
	}
	assert.NoError(t, b.Do(t.Context(), succeed))
}

func exit(context.Context) error {
	runtime.Goexit()
	return nil
}

// Each round cancels a waiter and frees the permit that it waits for, in either
// order, so that the waiter wakes to both. Two such races share one bulkhead.
func TestAPermitGrantedAsTheWaiterGivesUpIsNeverLost(t *testing.T) {
	rounds := 1_000_000
	if raceDetector {
		rounds = 50_000
	}
	b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 4})
	var ran, refused atomic.Int64
	var all sync.WaitGroup
	for range 2 {
		waits, done := make(chan context.Context), make(chan struct{})
		all.Go(func() {
			for ctx := range waits {
				err := b.Do(ctx, func(context.Context) error {
					ran.Add(1)
					return nil
				})
				if errors.Is(err, context.Canceled) {
					refused.Add(1)
				}
				done <- struct{}{}
			}
		})
		all.Go(func() {
			defer close(waits)
			for round := range rounds / 2 {
				ctx, cancel := context.WithCancel(context.Background())
				assert.NoError(t, b.Do(t.Context(), func(context.Context) error {
					waits <- ctx
					for b.Usage().Waiting == 0 {
						runtime.Gosched()
					}
					if round%2 == 0 {
						cancel()
					}
					return nil
				}))
				cancel()
				<-done
			}
		})
	}
	all.Wait()
	assert.EqualValues(t, rounds, ran.Load()+refused.Load(), "one outcome a call")
	assert.Equal(t, brace.Usage{Limit: 1}, b.Usage())
}

func TestTimeSpentInTheQueueIsNotHeldAgainstTheDependency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for wait, want := range map[time.Duration]brace.State{990 * ms: brace.StateClosed, 500 * ms: brace.StateOpen} {
			d := newDependency(t, brace.Config{
				Breaker:  brace.BreakerConfig{ConsecutiveFailures: 1},
				Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1},
			})
			go repeat(t.Context(), 1, d, taking(wait, nil))
			synctest.Wait()
			assert.ErrorIs(t, d.Do(within(t, time.Second), hang), context.DeadlineExceeded)
			assert.Equal(t, want, d.Breaker().State(), "after waiting %v", wait)
		}
	})
}
