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

// copies runs one step for each copy of a hedged call, whose result is the
// copy's number, from 1. It repeats the last step.
type copies struct {
	steps   []callee
	started atomic.Int32

	mu        sync.Mutex
	discarded []int
}

func racing(steps ...callee) *copies { return &copies{steps: steps} }

func (c *copies) hedge(ctx context.Context, p brace.Policy, h *brace.Hedger) (int, func(), error) {
	return brace.Hedge(ctx, p, h, func(ctx context.Context) (int, error) {
		n := int(c.started.Add(1))
		return n, c.steps[min(n, len(c.steps))-1](ctx)
	}, func(n int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.discarded = append(c.discarded, n)
	})
}

func (c *copies) winner(ctx context.Context, p brace.Policy, h *brace.Hedger) (int, error) {
	n, release, err := c.hedge(ctx, p, h)
	release()
	return n, err
}

func hedgeAfter(d time.Duration) *brace.Hedger { return brace.NewHedger(brace.HedgerConfig{Delay: d}) }

func TestAQuickAnswerIsNotHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := racing(taking(9*ms, nil))
		_, err := fn.winner(t.Context(), brace.Chain(), hedgeAfter(10*ms))
		require.NoError(t, err)
		assert.EqualValues(t, 1, fn.started.Load())
	})
}

func TestTheWinnerOutlivesTheCancelledLosers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{SendKeys: true, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 2}})
		var loser, winner context.Context
		fn := racing(
			func(ctx context.Context) error { loser = ctx; return hang(ctx) },
			func(ctx context.Context) error { winner = ctx; return taking(5*ms, nil)(ctx) },
		)
		start := time.Now()
		n, release, err := fn.hedge(t.Context(), d, hedgeAfter(10*ms))
		require.NoError(t, err)
		synctest.Wait()
		assert.Equal(t, 2, n)
		assert.Equal(t, 15*ms, time.Since(start))
		assert.ErrorIs(t, loser.Err(), context.Canceled)
		assert.NoError(t, winner.Err())
		firstKey, _ := brace.IdempotencyKey(loser)
		secondKey, _ := brace.IdempotencyKey(winner)
		assert.Equal(t, firstKey, secondKey)
		assert.Equal(t, 1, d.Stats().Bulkhead.InUse)

		release()
		assert.Error(t, winner.Err())
		assert.Zero(t, d.Stats().Bulkhead.InUse)
		assert.EqualValues(t, 1, d.Stats().Hedges)
	})
}

func TestAHedgeThatIsRefusedOrFailsDoesNotFailTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for p, started := range map[*brace.Dependency]int32{oneAtATime(t): 1, newDependency(t, brace.Config{}): 2} {
			fn := racing(taking(50*ms, nil), fail)
			n, err := fn.winner(t.Context(), p, hedgeAfter(10*ms))
			require.NoError(t, err)
			assert.Equal(t, 1, n)
			assert.Equal(t, started, fn.started.Load())
		}
	})
}

func TestResultsThatLoseAreDiscarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := racing(func(context.Context) error { time.Sleep(100 * ms); return nil })
		n, err := fn.winner(t.Context(), brace.Chain(), brace.NewHedger(brace.HedgerConfig{Delay: 10 * ms, MaxHedges: 2}))
		require.NoError(t, err)
		assert.Equal(t, 1, n)
		assert.Equal(t, []int{2, 3}, fn.discarded)
	})
}

func TestAWinnerThatAPolicyRejectsIsDiscarded(t *testing.T) {
	rejecting := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		_ = fn(ctx)
		return errBoom
	})
	fn := racing(succeed)
	_, err := fn.winner(t.Context(), rejecting, hedgeAfter(time.Hour))
	assert.ErrorIs(t, err, errBoom)
	assert.Equal(t, []int{1}, fn.discarded)
}

func TestACrashInAnyCopyReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 2}})
		explodeOnceCancelled := func(ctx context.Context) error { _ = hang(ctx); return explode(ctx) }
		for _, fn := range []*copies{racing(explode), racing(hang, explode), racing(explodeOnceCancelled, succeed)} {
			assert.PanicsWithValue(t, errBoom, func() { _, _ = fn.winner(t.Context(), d, hedgeAfter(10*ms)) })
			assert.Zero(t, d.Stats().Bulkhead.InUse)
		}

		returned := false
		var wg sync.WaitGroup
		wg.Go(func() {
			_, _ = racing(func(context.Context) error { runtime.Goexit(); return nil }).winner(t.Context(), d, hedgeAfter(10*ms))
			returned = true
		})
		wg.Wait()
		assert.False(t, returned)
		assert.Zero(t, d.Stats().Bulkhead.InUse)
	})
}

func TestCopiesFailAsOneAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := racing(hang)
		_, err := fn.winner(t.Context(), newDependency(t, brace.Config{Timeout: time.Second}), hedgeAfter(10*ms))
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.Equal(t, 3, details(t, err).Attempts)
		assert.EqualValues(t, 6, fn.started.Load(), "two copies of each attempt")
	})
}

func TestAProperNoEndsTheRace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		no := brace.Permanent(errBoom)
		took, err := timed(func() error {
			_, err := racing(hang, returning(no)).winner(t.Context(), newDependency(t, brace.Config{}), hedgeAfter(10*ms))
			return err
		})
		assert.Equal(t, no, err)
		assert.Equal(t, 10*ms, took)
	})
}

func TestAWriteMarkedAtMostOnceIsNeverHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := racing(taking(time.Second, nil))
		_, err := fn.winner(brace.AtMostOnce(t.Context()), brace.Chain(), hedgeAfter(10*ms))
		require.NoError(t, err)
		assert.EqualValues(t, 1, fn.started.Load())
	})
}

func TestAProbeIsNotHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Second})
		_ = b.Do(t.Context(), fail)
		time.Sleep(time.Second)
		fn := racing(taking(time.Second, nil))
		_, err := fn.winner(t.Context(), b, hedgeAfter(10*ms))
		require.NoError(t, err)
		assert.EqualValues(t, 1, fn.started.Load())
	})
}

func TestTheBudgetKeepsHedgesToATenthOfTheCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		g := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "replicas", Observers: log.observers()}})
		h := hedgeAfter(ms)
		for range 1000 {
			_, err := racing(taking(2*ms, nil)).winner(t.Context(), g.For("a"), h)
			require.NoError(t, err)
		}
		assert.InDelta(t, 110, g.Stats().Hedges, 1, "the reserve of 10, and one for each 10 answers")
		withheld := log.of(brace.EventHedgeWithheld)
		require.Len(t, withheld, 1000-int(g.Stats().Hedges))
		assert.Equal(t, "budget_exhausted", withheld[0].Reason)
	})
}

func TestTheDelayFollowsTheQuantile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		d, h := newDependency(t, brace.Config{Observers: log.observers()}), brace.NewHedger(brace.HedgerConfig{})
		for i := range 100 {
			_, err := racing(taking(time.Duration(i+1)*ms, nil)).winner(t.Context(), d, h)
			require.NoError(t, err)
		}
		require.Empty(t, log.of(brace.EventHedge), "it has to learn first")

		n, err := racing(hang, succeed).winner(t.Context(), d, h)
		require.NoError(t, err)
		assert.Equal(t, 2, n)
		assert.InEpsilon(t, 95*ms, log.of(brace.EventHedge)[0].Duration, 0.125)
	})
}

func TestAHedgeDoesNotQueueForItsOwnAttemptsPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1})
		took, err := timed(func() error {
			_, err := racing(taking(50*ms, errBoom)).winner(within(t, time.Hour), b, hedgeAfter(10*ms))
			return err
		})
		assert.ErrorIs(t, err, errBoom)
		assert.Equal(t, 50*ms, took)
	})
}

func TestANoThatClassifyRecognisesEndsTheRace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Classify: func(err error) error {
			if errors.Is(err, errBoom) {
				return brace.Permanent(err)
			}
			return err
		}})
		took, err := timed(func() error {
			_, err := racing(taking(15*ms, errBoom), hang).winner(t.Context(), d, hedgeAfter(10*ms))
			return err
		})
		assert.ErrorIs(t, err, errBoom)
		assert.Equal(t, 15*ms, took)
	})
}

func TestAProbeIsNotHedgedEvenOnceNestedCallsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Second})
		repeat(t.Context(), 1, b, fail)
		time.Sleep(time.Second)
		require.ErrorIs(t, b.Do(t.Context(), func(ctx context.Context) error { return b.Do(ctx, succeed) }), brace.ErrBreakerOpen)

		fn := racing(taking(100*ms, nil))
		_, err := fn.winner(t.Context(), b, hedgeAfter(10*ms))
		require.NoError(t, err)
		assert.EqualValues(t, 1, fn.started.Load())
	})
}
