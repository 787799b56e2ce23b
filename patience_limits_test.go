package brace_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func patiently(p brace.Policy) brace.Policy {
	return brace.Chain(brace.PolicyFunc(func(ctx context.Context, fn callee) error { return fn(brace.Patient(ctx)) }), p)
}

func TestACallThatAPolicyMakesPatientEndsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, err := timed(func() error { return patiently(newDependency(t, brace.Config{})).Do(t.Context(), fail) })
		assert.Error(t, err)
		assert.InDelta(t, 15*time.Minute, took, float64(5*time.Second))
	})
}

func TestAWaitAtAGroupsCapCostsTheAttemptNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts", Timeout: time.Second}, MaxConcurrent: 1})
		assert.EqualValues(t, 50, burst(patiently(g.For("a")), 50, taking(500*ms, nil)))
	})
}

func TestOperatorsReachPatientCallsThatWait(t *testing.T) {
	for name, act := range map[string]func(*brace.Dependency) error{
		"forcing": func(d *brace.Dependency) error { d.Breaker().ForceOpen(); return nil },
		"disabling": func(d *brace.Dependency) error {
			return d.Update(brace.Config{Retry: brace.RetryConfig{Disabled: true}, Breaker: brace.BreakerConfig{Disabled: true}})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour}})
			repeat(t.Context(), 1, d, fail)
			var load offerLoad
			for range 50 {
				load.call(patiently(d), fail)
			}
			time.Sleep(time.Minute)
			require.NoError(t, act(d))
			took, _ := timed(func() error { load.Wait(); return nil })
			assert.LessOrEqual(t, took, map[string]time.Duration{"disabling": time.Second}[name], name)
		})
	}
}

func TestABadPatientRequestEndsInThinTrafficToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		result := make(chan error, 1)
		go func() { result <- d.Do(brace.Patient(t.Context()), fail) }()
		for range 4 {
			time.Sleep(30 * time.Second)
			require.NoError(t, d.Do(t.Context(), succeed))
		}
		require.Len(t, result, 1)
		assert.ErrorIs(t, <-result, brace.ErrRetriesExhausted)
	})
}
