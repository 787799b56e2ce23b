package yamlconfig_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/brace-go/brace"
)

const settings = `
dependencies:
  payments:
    timeout: 2s
  search:
    timeout: 300ms
    bulkhead: {max_concurrent: 20}
groups:
  webhooks:
    max_concurrent: 50
    member: {timeout: 1s}
`

func TestAWholeFileAppliesAllOrNothing(t *testing.T) {
	var first brace.RegistryConfig
	require.NoError(t, yaml.Unmarshal([]byte(settings), &first))
	registry, err := brace.NewRegistry(first)
	require.NoError(t, err)
	apply := func(text string) error {
		var cfg brace.RegistryConfig
		require.NoError(t, yaml.Unmarshal([]byte(text), &cfg))
		return registry.Apply(cfg)
	}
	payments, _ := registry.Dependency("payments")
	search, _ := registry.Dependency("search")
	webhooks, _ := registry.Group("webhooks")
	stats := func() []brace.Stats { return []brace.Stats{payments.Stats(), search.Stats(), webhooks.Stats()} }
	payments.Breaker().ForceOpen()
	before := stats()

	next := strings.NewReplacer("2s", "4s", "20", "40", "50", "100").Replace(settings)
	for _, bad := range []struct{ old, new, why string }{
		{"4s", "-4s", `dependency "payments": Config.Timeout is -4s`},
		{"40", "-40", `dependency "search": BulkheadConfig.MaxConcurrent is -40`},
		{"1s", "1ns", `group "webhooks": Config.Timeout is 1ns`},
		{"search", "serach", `dependency "serach": the registry has no such dependency`},
	} {
		assert.ErrorContains(t, apply(strings.Replace(next, bad.old, bad.new, 1)), bad.why)
		assert.Equal(t, before, stats(), bad.why)
	}

	require.NoError(t, apply(next))
	assert.Equal(t, 4*time.Second, payments.Stats().Timeout)
	assert.True(t, payments.Stats().Forced, "a reload must not close a breaker that was forced open")
	assert.Equal(t, 40, search.Stats().Bulkhead.Limit)
	assert.Equal(t, 100, webhooks.Stats().Bulkhead.Limit)
}
