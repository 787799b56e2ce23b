package brace_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func hostConfig() brace.Config {
	return brace.Config{
		Name:     "webhooks",
		Retry:    brace.RetryConfig{Disabled: true},
		Breaker:  brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour},
		Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1},
	}
}

func TestADeadMemberLeavesTheOthersAlone(t *testing.T) {
	var log eventLog
	cfg := hostConfig()
	cfg.Observers = log.observers()
	g := brace.NewGroup(brace.GroupConfig{Member: cfg})
	_ = g.For("dead").Do(t.Context(), fail)
	assert.ErrorIs(t, g.For("dead").Do(t.Context(), explode), brace.ErrBreakerOpen)
	assert.NoError(t, g.For("alive").Do(t.Context(), succeed))

	assert.Equal(t, []brace.Event{{Kind: brace.EventStateChange, Dependency: "webhooks", Member: "dead", To: brace.StateOpen}},
		log.of(brace.EventStateChange))
	assert.Equal(t, brace.Stats{
		Name: "webhooks", Calls: 3, Failures: 1, Attempts: 2, Refusals: 1, StateChanges: 1,
		BudgetLeft: -1, Timeout: 5 * time.Second, Bulkhead: brace.Usage{Limit: 10_000}, Members: 2, OpenMembers: 1,
	}, g.Stats())
}

func TestAGroupCapsAttemptsOverAllItsMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := brace.NewGroup(brace.GroupConfig{Member: hostConfig(), MaxConcurrent: 1})
		finish := inFlight(t.Context(), g.For("a"))
		assert.ErrorIs(t, g.For("b").Do(t.Context(), explode), brace.ErrBulkheadFull)
		require.NoError(t, finish(nil))
		assert.NoError(t, g.For("b").Do(t.Context(), succeed), "the refusal was not held against b")
	})
}

func TestAFullGroupForgetsItsOldestIdleMember(t *testing.T) {
	g := brace.NewGroup(brace.GroupConfig{Member: hostConfig(), MaxMembers: 2})
	a, b := g.For("a"), g.For("b")
	_ = a.Do(t.Context(), fail)
	_ = b.Do(t.Context(), fail)
	require.ErrorIs(t, a.Do(t.Context(), explode), brace.ErrBreakerOpen)
	require.NoError(t, g.For("c").Do(t.Context(), succeed))

	assert.ErrorIs(t, a.Do(t.Context(), explode), brace.ErrBreakerOpen)
	assert.NoError(t, b.Do(t.Context(), succeed))
	assert.Equal(t, 2, g.Stats().Members)
}

func TestAGroupNeverForgetsAPermitInUse(t *testing.T) {
	g := brace.NewGroup(brace.GroupConfig{Member: hostConfig(), MaxMembers: 2})
	_, releaseA, err := brace.Open(t.Context(), g.For("a"), ownContext)
	require.NoError(t, err)
	defer releaseA()
	for i := range 100 {
		require.NoError(t, g.For(strconv.Itoa(i)).Do(t.Context(), succeed))
	}
	assert.ErrorIs(t, g.For("a").Do(t.Context(), explode), brace.ErrBulkheadFull)

	_, releaseB, err := brace.Open(t.Context(), g.For("b"), ownContext)
	require.NoError(t, err)
	_, err = brace.GetOr(t.Context(), g.For("c"), yielding(0, explode), declining[int])
	assert.ErrorIs(t, err, brace.ErrBulkheadFull)
	assert.ErrorContains(t, err, "every member of the group is in use")
	assert.EqualValues(t, 1, g.Stats().Fallbacks)

	releaseB()
	assert.NoError(t, g.For("c").Do(t.Context(), succeed))
}

func TestAGroupShowsTheLimitsOfItsWorstMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := brace.NewGroup(brace.GroupConfig{Member: brace.Config{
			Name: "tenants", Timeout: 1250 * ms, RateLimit: brace.RateLimitConfig{PerSecond: 50},
		}})
		assert.Equal(t, brace.Stats{
			Name: "tenants", Timeout: 1250 * ms, Pace: 50, BudgetLeft: 10, Bulkhead: brace.Usage{Limit: 10_000},
		}, g.Stats(), "before it has a member")

		repeat(t.Context(), 100, g.For("well"), succeed)
		repeat(t.Context(), 20, g.For("spent"), taking(50*ms, brace.Throttled(errBoom, 10*time.Minute)))
		repeat(t.Context(), 9, g.For("dead"), fail)
		got := g.Stats()
		assert.Zero(t, got.BudgetLeft)
		assert.InDelta(t, 10*time.Minute, got.PausedFor, float64(5*time.Second))
		assert.Equal(t, 1250*ms, got.Timeout)
	})
}
