package braceotel_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceotel"
)

const successes = "calls_total outcome=success reason=none"

func TestWatchCountsOnceAllThatARegistryHasOrGets(t *testing.T) {
	telemetry := newService(t, braceotel.Config{})
	registry, err := brace.NewRegistry(brace.RegistryConfig{
		Dependencies: map[string]brace.Config{"payments": {}},
		Groups:       map[string]brace.GroupConfig{"webhooks": {}},
	})
	require.NoError(t, err)
	telemetry.Watch(registry)
	telemetry.Watch(registry)

	payments, _ := registry.Dependency("payments")
	webhooks, _ := registry.Group("webhooks")
	later, own := brace.Observe("later", brace.Chain()), telemetry.dependency(brace.Config{Name: "own"})
	for _, d := range []*brace.Dependency{later, own, brace.Observe("idle", brace.NewTimeout(time.Second))} {
		require.NoError(t, registry.Add(d))
	}
	require.NoError(t, registry.Apply(brace.RegistryConfig{Dependencies: map[string]brace.Config{"payments": {Timeout: time.Minute}}}))
	for _, p := range []brace.Policy{payments, webhooks.For("key"), later, own} {
		require.NoError(t, p.Do(t.Context(), succeed))
	}

	got := telemetry.scrape()
	assert.Subset(t, got.about("payments"), page{successes: 1, "attempt_time_limit_seconds": 60})
	assert.Subset(t, got.about("webhooks"), page{successes: 1, "group_members": 1})
	assert.Subset(t, got.about("later"), page{successes: 1})
	assert.Subset(t, got.about("own"), page{successes: 1})
	assert.Subset(t, got.about("idle"), page{"attempt_time_limit_seconds": 1})
	assert.PanicsWithValue(t, "braceotel: Watch's registry is nil; want a *brace.Registry", func() { telemetry.Watch(nil) })
}

func TestMetricsSurviveAnUpdateThatHasItsOwnObservers(t *testing.T) {
	s := newService(t, braceotel.Config{})
	cfg := brace.Config{Name: "payments", Observers: []brace.Observer{func(context.Context, brace.Event) {}}}
	payments := s.dependency(cfg)
	require.NoError(t, payments.Update(cfg))
	require.NoError(t, payments.Do(t.Context(), succeed))
	assert.Subset(t, s.scrape().about("payments"), page{successes: 1})
}
