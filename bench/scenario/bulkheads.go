package scenario

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/timeout"

	"github.com/brace-go/brace"
)

// A Layout divides 200 slots among inventory, profiles and pricing.
type Layout struct {
	Name string
	// new returns what makes the policy of a dependency that may have so many slots.
	new func() func(slots int) brace.Policy
}

var bulkheadPoint = Point{Rate: 500, Service: 20 * ms, Timeout: time.Second}

// The layouts.
var (
	SharedSlots = Layout{"200 shared slots", func() func(int) brace.Policy {
		shared := braceBulkhead(200)
		return func(int) brace.Policy { return shared }
	}}
	FailsafeBulkheads = Layout{"80, 60 and 60, failsafe-go", func() func(int) brace.Policy { return failsafeBulkhead }}
	BraceBulkheads    = Layout{"80, 60 and 60, brace", func() func(int) brace.Policy { return braceBulkhead }}
)

func braceBulkhead(slots int) brace.Policy {
	return brace.Chain(brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: slots}), brace.NewTimeout(bulkheadPoint.Timeout))
}

func failsafeBulkhead(slots int) brace.Policy {
	return withFailsafe(bulkhead.New[any](uint(slots)), timeout.New[any](bulkheadPoint.Timeout))
}

// Bulkheads returns the share of calls that succeed over 20 s in which
// inventory hangs.
func Bulkheads(t *testing.T, l Layout) (profiles, pricing float64) {
	synctest.Test(t, func(*testing.T) {
		policyFor := l.new()
		healthy := func(seed uint64) callee { return newServer(Scenario{Point: bulkheadPoint, Seed: seed}).call }
		var all sync.WaitGroup
		all.Go(func() {
			successRate(1, policyFor(80), func(ctx context.Context) error { return sleep(ctx, time.Hour) })
		})
		all.Go(func() { profiles = successRate(2, policyFor(60), healthy(2)) })
		all.Go(func() { pricing = successRate(3, policyFor(60), healthy(3)) })
		all.Wait()
	})
	return profiles, pricing
}

func successRate(seed uint64, p brace.Policy, fn callee) float64 {
	var calls, succeeded atomic.Int64
	offer(seed, 20*time.Second, steady(bulkheadPoint.Rate), func(time.Duration) {
		calls.Add(1)
		if p.Do(context.Background(), fn) == nil {
			succeeded.Add(1)
		}
	})
	return float64(succeeded.Load()) / float64(calls.Load())
}
