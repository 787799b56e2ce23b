package brace_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestAnUpdateKeepsWhatWasCountedHeldAndForced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}})
		repeat(t.Context(), 1, d, fail)
		finish := inFlight(t.Context(), d)
		d.Breaker().ForceOpen()
		want := d.Stats()
		assert.True(t, want.Forced)

		require.NoError(t, d.Update(brace.Config{Timeout: time.Minute, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 2}}))
		want.Timeout, want.Bulkhead.Limit = time.Minute, 2
		assert.Equal(t, want, d.Stats())
		require.NoError(t, finish(nil))
		assert.Zero(t, d.Stats().Bulkhead.InUse)
	})
}

func TestEachAttemptUsesTheSettingsCurrentAsItStarts(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		d := newDependency(t, brace.Config{Timeout: time.Second})
		var limits []time.Duration
		_ = brace.Chain(passThrough, wrap(d), passThrough).Do(t.Context(), func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			limits = append(limits, time.Until(deadline)/time.Second)
			require.NoError(t, d.Update(brace.Config{Timeout: 2 * time.Until(deadline), Retry: brace.RetryConfig{MaxAttempts: 4}}))
			return errBoom
		})
		assert.Equal(t, []time.Duration{1, 2, 4, 8}, limits)
	})
}

func TestWaitersGoWhenTheBulkheadGrowsOrIsRemoved(t *testing.T) {
	for _, next := range []brace.BulkheadConfig{{MaxConcurrent: 2}, {}} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1}})
			first, second := inFlight(t.Context(), d), inFlight(t.Context(), d)
			require.NoError(t, d.Update(brace.Config{Bulkhead: next}))
			assert.NoError(t, second(nil))
			assert.NoError(t, first(nil))
		})
	}
}

func TestHooksSurviveAReload(t *testing.T) {
	var log, late eventLog
	changes := 0
	d := newDependency(t, brace.Config{
		Observers: log.observers(),
		Classify:  brace.NoRetry,
		Breaker:   brace.BreakerConfig{OnStateChange: func(_, _ brace.State) { changes++ }},
	})
	var r brace.Registry
	r.Observe(late.observe)
	require.NoError(t, r.Add(d))
	require.NoError(t, r.Apply(brace.RegistryConfig{Dependencies: map[string]brace.Config{
		"payments": {Breaker: brace.BreakerConfig{ConsecutiveFailures: 1}},
	}}))
	assert.EqualError(t, d.Do(t.Context(), fail), "boom")
	assert.Equal(t, 1, changes)
	assert.Len(t, log.of(brace.EventCall), 1)
	assert.Equal(t, log.events, late.events)
}

func TestARegistryAppliesAllOrNothing(t *testing.T) {
	r, err := brace.NewRegistry(brace.RegistryConfig{
		Dependencies: map[string]brace.Config{"payments": {Timeout: time.Second}, "search": {}},
		Groups:       map[string]brace.GroupConfig{"hosts": {}},
	})
	require.NoError(t, err)
	require.NoError(t, r.Add(brace.Observe("legacy", passThrough)))
	assert.Equal(t, []string{"hosts", "legacy", "payments", "search"}, r.Names())
	payments, _ := r.Dependency("payments")
	assert.ErrorContains(t, r.Add(payments), `already has a dependency or group named "payments"`)

	assert.EqualError(t, r.Apply(brace.RegistryConfig{
		Dependencies: map[string]brace.Config{"legacy": {}, "payments": {Timeout: time.Minute}, "paymnts": {}, "search": {Name: "find", Timeout: 2000}},
		Groups:       map[string]brace.GroupConfig{"hosts": {MaxMembers: -1}},
	}), `brace: dependency "legacy": the dependency was made by Observe, and has no Config to update
brace: dependency "paymnts": the registry has no such dependency; its names are ["hosts" "legacy" "payments" "search"]
brace: dependency "search": Config.Name is "find"; want "search", or none
brace: dependency "search": Config.Timeout is 2µs; want 100µs or more (a bare number is in nanoseconds)
brace: group "hosts": GroupConfig.MaxMembers is -1; want 0 (the default) or more`)
	assert.Equal(t, time.Second, payments.Stats().Timeout)

	_, err = brace.NewRegistry(brace.RegistryConfig{Dependencies: map[string]brace.Config{"a": {RetryBudget: brace.BudgetConfig{Ratio: 20}}}})
	assert.ErrorContains(t, err, `brace: dependency "a": BudgetConfig.Ratio is 20`)
}

func TestAGroupsMembersCanBeListedForcedAndUpdated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts"}, MaxMembers: 2})
		g.Breaker("bad").ForceOpen()
		assert.Equal(t, []brace.Member{{Key: "bad", State: brace.StateOpen, Forced: true, Reason: "forced"}}, slices.Collect(g.Members()))
		assert.Equal(t, brace.StateOpen, g.Stats().State)
		assert.True(t, g.Stats().Forced)

		for _, key := range []string{"a", "b", "c"} {
			require.NoError(t, g.For(key).Do(t.Context(), succeed))
		}
		assert.Equal(t, brace.StateClosed, g.Stats().State)
		require.NoError(t, g.Update(brace.GroupConfig{Member: brace.Config{Timeout: time.Minute}, MaxConcurrent: 7}))
		assert.ErrorIs(t, g.For("bad").Do(t.Context(), explode), brace.ErrBreakerOpen, "a forced member is not forgotten")
		assert.Equal(t, time.Minute, timeLeftIn(t.Context(), g.For("c")))
		assert.Equal(t, time.Minute, timeLeftIn(t.Context(), g.For("new")))
		assert.Equal(t, 7, g.Stats().Bulkhead.Limit)
	})
}

func TestUpdatesUnderLoadLoseNoPermitAndFailNoCall(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	anyConfig := func() brace.Config {
		cfg := brace.Config{
			Timeout: time.Minute + time.Duration(random.IntN(9))*time.Second, SendKeys: random.IntN(2) == 0,
			Deadline: time.Duration(random.IntN(2)) * time.Hour,
			Breaker:  brace.BreakerConfig{MinCalls: random.IntN(3), Window: time.Duration(random.IntN(3)) * time.Second, Disabled: random.IntN(4) == 0},
			Retry:    brace.RetryConfig{MaxAttempts: random.IntN(4)}, RetryBudget: brace.BudgetConfig{Reserve: random.IntN(20)},
		}
		if n := random.IntN(5); n > 0 {
			cfg.Bulkhead = brace.BulkheadConfig{MaxConcurrent: n, MaxQueue: 100}
		}
		return cfg
	}
	file := func(cfg brace.Config) brace.RegistryConfig {
		return brace.RegistryConfig{
			Dependencies: map[string]brace.Config{"payments": cfg},
			Groups:       map[string]brace.GroupConfig{"hosts": {Member: cfg, MaxConcurrent: 50 + random.IntN(50)}},
		}
	}
	r, err := brace.NewRegistry(file(anyConfig()))
	require.NoError(t, err)
	d, _ := r.Dependency("payments")
	g, _ := r.Group("hosts")

	var callers sync.WaitGroup
	var running atomic.Int32
	for i := range 12 {
		running.Add(1)
		callers.Go(func() {
			defer running.Add(-1)
			p := []brace.Policy{d, g.For("a"), g.For("b")}[i%3]
			for range 1500 {
				assert.NoError(t, p.Do(t.Context(), watchful))
				_, release, err := brace.Open(t.Context(), p, ownContext)
				assert.NoError(t, err)
				release()
			}
		})
	}
	for running.Load() > 0 {
		assert.NoError(t, r.Apply(file(anyConfig())))
		_, _ = d.Stats(), g.Stats()
	}
	callers.Wait()

	require.NoError(t, r.Apply(file(brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}})))
	assert.Equal(t, brace.Usage{Limit: 1}, d.Stats().Bulkhead)
	assert.Zero(t, d.Stats().AdaptiveLimit.InUse)
	assert.Zero(t, g.Stats().Bulkhead.InUse)
	assert.NoError(t, g.For("a").Do(t.Context(), succeed))
}

func TestARegistryRefusesNil(t *testing.T) {
	var r brace.Registry
	assert.ErrorContains(t, r.Add(nil), "Add's dependency is nil")
	assert.ErrorContains(t, r.AddGroup(nil), "AddGroup's group is nil")
}

func TestEveryUpdateIsAnEvent(t *testing.T) {
	r, err := brace.NewRegistry(brace.RegistryConfig{
		Dependencies: map[string]brace.Config{"payments": {}, "search": {}},
		Groups:       map[string]brace.GroupConfig{"hosts": {}},
	})
	require.NoError(t, err)
	payments, _ := r.Dependency("payments")
	hosts, _ := r.Group("hosts")
	other := newDependency(t, brace.Config{})
	var log eventLog
	r.Observe(log.observe)
	r.Observe(func(context.Context, brace.Event) { assert.NoError(t, other.Update(brace.Config{}), "no lock is held") })
	expect := func(err error, reason string, names ...string) {
		t.Helper()
		var want []brace.Event
		for _, name := range names {
			want = append(want, brace.Event{Kind: brace.EventUpdate, Dependency: name, Reason: reason, Err: err})
		}
		assert.Equal(t, want, log.events)
		log.events = nil
	}

	expect(payments.Update(brace.Config{}), "", "payments")
	expect(payments.Update(brace.Config{Timeout: -1}), "invalid", "payments")
	expect(hosts.Update(brace.GroupConfig{}), "", "hosts")
	expect(hosts.Update(brace.GroupConfig{MaxMembers: -1}), "invalid", "hosts")
	expect(r.Apply(brace.RegistryConfig{
		Dependencies: map[string]brace.Config{"search": {}}, Groups: map[string]brace.GroupConfig{"hosts": {}},
	}), "", "hosts", "search")
	expect(r.Apply(brace.RegistryConfig{Dependencies: map[string]brace.Config{"misspelt": {}}}), "invalid", "hosts", "payments", "search")
	r.Reject(errBoom)
	expect(errBoom, "unreadable", "hosts", "payments", "search")
	r.Reject(nil)
	expect(nil, "")
}
