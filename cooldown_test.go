package brace_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

func TestAQuietClientOpensBeforeTheFailureRateIsReached(t *testing.T) {
	for name, tc := range map[string]struct {
		breaker   brace.BreakerConfig
		successes int
		eachTakes time.Duration
		want      brace.State
	}{
		"a lasting streak":     {brace.BreakerConfig{}, 100, 50 * ms, brace.StateOpen},
		"a brief one":          {brace.BreakerConfig{}, 100, 40 * ms, brace.StateClosed},
		"a busy client":        {brace.BreakerConfig{}, 1000, 50 * ms, brace.StateClosed},
		"an open time set":     {brace.BreakerConfig{OpenFor: time.Minute}, 100, 50 * ms, brace.StateClosed},
		"a longer streak set":  {brace.BreakerConfig{ConsecutiveFailures: 11}, 100, 50 * ms, brace.StateClosed},
		"more calls asked for": {brace.BreakerConfig{MinCalls: 20}, 100, 50 * ms, brace.StateClosed},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Retry: brace.RetryConfig{Disabled: true}, Breaker: tc.breaker})
			repeat(t.Context(), tc.successes, d, succeed)
			repeat(t.Context(), 10, d, taking(tc.eachTakes, errBoom))
			assert.Equal(t, tc.want, d.Stats().State, name)
		})
	}
}
