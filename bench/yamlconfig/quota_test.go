package yamlconfig_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/brace-go/brace"
)

func TestAQuotaCanBeSetInYAML(t *testing.T) {
	var cfg brace.Config
	require.NoError(t, yaml.Unmarshal([]byte(`
name: search
rate_limit: {per_second: 2.5, burst: 10, max_wait: 2s, disable_learning: true}`), &cfg))
	assert.Equal(t, brace.RateLimitConfig{PerSecond: 2.5, Burst: 10, MaxWait: 2 * time.Second, DisableLearning: true}, cfg.RateLimit)

	d, err := brace.New(cfg)
	require.NoError(t, err)
	assert.InDelta(t, 2.5, d.Stats().Pace, 0)
}
