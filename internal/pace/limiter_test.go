package pace_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/pace"
	"github.com/brace-go/brace/internal/queue"
)

// Callers of every class give up at random times, many just as their permit comes.
func TestALimiterKeepsItsRateWhileCallersComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := pace.NewLimiter(pace.Settings{PerSecond: 1000, Burst: 1, Learn: true, MaxWait: 20 * ms}, true, func(bool) {})
		end := time.Now().Add(2 * s)
		var granted atomic.Int64
		var wg sync.WaitGroup
		for caller := range uint64(50) {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(caller, 0))
				class := queue.Class{Priority: int8(caller % 3), Patient: caller%2 == 0}
				for ; time.Now().Before(end); time.Sleep(ms) {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(30))*ms)
					if p, ok := l.Acquire(ctx, class, false); ok {
						granted.Add(1)
						l.Accepted(p, pace.Quota{})
					}
					cancel()
				}
			})
		}
		wg.Wait()
		assert.InDelta(t, 1+1000*(2*s+time.Since(end)).Seconds(), granted.Load(), 30)
		assert.Zero(t, l.Status().Waiting)
	})
}
