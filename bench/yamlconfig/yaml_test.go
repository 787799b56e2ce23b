// Package yamlconfig_test shows that configs load with an ordinary YAML decoder.
// It lives here so that the root module need not require one.
package yamlconfig_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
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

// encoding/json cannot read "2s" into a time.Duration. JSON is YAML, so this can.
func TestTheYAMLDecoderReadsJSONWithUnits(t *testing.T) {
	for _, text := range []string{
		`{"name":"payments","timeout":"2s","retry":{"base_delay":"50ms"}}`,
		"{\r\n\t\"name\": \"payments\",\r\n\t\"timeout\": \"2s\",\r\n\t\"retry\": {\"base_delay\": \"50ms\"}\r\n}\r\n",
	} {
		cfg, err := load(text)
		require.NoError(t, err)
		assert.Equal(t, brace.Config{Name: "payments", Timeout: 2 * time.Second, Retry: brace.RetryConfig{BaseDelay: 50 * time.Millisecond}}, cfg)
	}
}

func TestMillisecondsWithoutAUnitAreRefused(t *testing.T) {
	for _, field := range []string{"timeout", "deadline"} {
		for _, number := range []string{"2000", "30000"} {
			text := `{"name": "payments", "` + field + `": ` + number + `}`
			var cfg brace.Config
			require.NoError(t, json.Unmarshal([]byte(text), &cfg))
			_, err := brace.New(cfg)
			assert.ErrorContains(t, err, "want 100µs or more (a bare number is in nanoseconds)", text)

			_, err = load(text)
			assert.ErrorContains(t, err, "cannot unmarshal !!int `"+number+"` into time.Duration")
		}
	}
}

func dependency(t *testing.T, text string) *brace.Dependency {
	cfg, err := load("name: payments\n" + text)
	require.NoError(t, err)
	d, err := brace.New(cfg)
	require.NoError(t, err)
	return d
}

func TestARetryBudgetFromYAMLLimitsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		payments := dependency(t, "retry: {max_attempts: 9}\nretry_budget: {reserve: 3, ratio: 0.1}")
		err := payments.Do(t.Context(), func(context.Context) error { return errors.New("down") })
		assert.ErrorIs(t, err, brace.ErrBudgetExhausted)
		assert.EqualValues(t, 3, payments.Stats().Retries)
	})
}

func TestARateFromYAMLPacesCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		payments, start := dependency(t, "rate_limit: {per_second: 2.5, burst: 5}"), time.Now()
		for range 5 + 25 {
			require.NoError(t, payments.Do(t.Context(), func(context.Context) error { return nil }))
		}
		assert.InDelta(t, 10, time.Since(start).Seconds(), 0.01)
	})
}
