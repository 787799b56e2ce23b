// Package yamlconfig_test shows that configs load with an ordinary YAML decoder.
// It lives here so that the root module need not require one.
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

func load(text string) (brace.Config, error) {
	var cfg brace.Config
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true) // a misspelt field is an error, not a silent default
	if err := decoder.Decode(&cfg); err != nil {
		return cfg, err
	}
	return cfg, cfg.Validate()
}

func TestConfigLoadsFromYAMLAndSurvivesARoundTrip(t *testing.T) {
	cfg, err := load(`
name: payments
timeout: 2s
deadline: 5s
send_keys: true
retry:
  max_attempts: 4
  base_delay: 50ms
  jitter: decorrelated
breaker:
  failure_rate: 0.25
  open_for: 1m30s
bulkhead:
  max_concurrent: 60
`)
	require.NoError(t, err)
	assert.Equal(t, brace.Config{
		Name: "payments", Timeout: 2 * time.Second, Deadline: 5 * time.Second, SendKeys: true,
		Retry:    brace.RetryConfig{MaxAttempts: 4, BaseDelay: 50 * time.Millisecond, Jitter: brace.DecorrelatedJitter},
		Breaker:  brace.BreakerConfig{FailureRate: 0.25, OpenFor: 90 * time.Second},
		Bulkhead: brace.BulkheadConfig{MaxConcurrent: 60},
	}, cfg)

	text, err := yaml.Marshal(cfg)
	require.NoError(t, err)
	again, err := load(string(text))
	require.NoError(t, err)
	assert.Equal(t, cfg, again)
}

func TestBadYAMLNamesItsCause(t *testing.T) {
	for line, cause := range map[string]string{
		"timeout: 2":                    "cannot unmarshal !!int `2` into time.Duration",
		"timout: 2s":                    "field timout not found",
		"retry: {jitter: random}":       `Jitter is "random"; want full, decorrelated, equal or none`,
		"breaker: {failure_rate: 50}":   "BreakerConfig.FailureRate is 50; want a share",
		"breaker: {failure_rate: .nan}": "BreakerConfig.FailureRate is NaN",
	} {
		_, err := load("name: payments\n" + line)
		assert.ErrorContains(t, err, cause)
	}
}
