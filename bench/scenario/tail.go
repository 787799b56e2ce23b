package scenario

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/timeout"

	"github.com/brace-go/brace"
)

// Clients that hedge at the 95th percentile.
var (
	BraceHedged = Client{"brace.Hedge", func(d time.Duration) brace.Policy {
		p, hedger := Brace.New(d), brace.NewHedger(brace.HedgerConfig{})
		return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			_, release, err := brace.Hedge(ctx, p, hedger,
				func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) }, nil)
			release()
			return err
		})
	}}
	FailsafeHedged = Client{"failsafe-go, hedge policy", func(d time.Duration) brace.Policy {
		return withFailsafe(timeout.New[any](d), hedgepolicy.NewWithDelayQuantile[any](0.95, 1000, 100))
	}}
)

// SlowTail makes 500 calls a second to a dependency that answers in about 20 ms,
// but takes 50 times as long over 2% of requests. It returns the calls' p99, and
// the requests beyond one a call.
func SlowTail(t *testing.T, c Client) (p99 time.Duration, extraLoad float64) {
	var (
		mu        sync.Mutex
		random    = rand.New(rand.NewPCG(1, 1))
		requests  int
		latencies []time.Duration
	)
	serviceTime := func() time.Duration {
		mu.Lock()
		defer mu.Unlock()
		requests++
		if random.Float64() < 0.02 {
			return 50 * logNormal(random, 20*ms)
		}
		return logNormal(random, 20*ms)
	}
	synctest.Test(t, func(t *testing.T) {
		policy := c.New(5 * time.Second)
		offer(1, Length, steady(500), func(time.Duration) {
			start := time.Now()
			if err := policy.Do(context.Background(), func(ctx context.Context) error { return sleep(ctx, serviceTime()) }); err != nil {
				t.Errorf("%s: a call to a healthy dependency failed: %v", c.Name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			latencies = append(latencies, time.Since(start))
		})
	})
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100], float64(requests)/float64(len(latencies)) - 1
}
