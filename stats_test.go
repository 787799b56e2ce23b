package brace_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestABreakerThatWasDisabledWhileOpenShowsAsClosed(t *testing.T) {
	cfg := hostConfig()
	d, g := newDependency(t, cfg), brace.NewGroup(brace.GroupConfig{Member: cfg})
	_, _ = d.Do(t.Context(), fail), g.For("a").Do(t.Context(), fail)
	require.Equal(t, brace.StateOpen, d.Stats().State)
	assert.False(t, d.Stats().BreakerOff)

	cfg.Breaker.ObserveOnly = true
	require.NoError(t, d.Update(cfg))
	assert.Equal(t, brace.StateOpen, d.Stats().State)
	assert.True(t, d.Stats().BreakerOff)

	cfg.Breaker = brace.BreakerConfig{Disabled: true}
	require.NoError(t, d.Update(cfg))
	require.NoError(t, g.Update(brace.GroupConfig{Member: cfg}))
	assert.Equal(t, brace.StateClosed, d.Stats().State)
	assert.Equal(t, brace.StateClosed, d.Breaker().State())
	assert.Empty(t, d.Breaker().Reason())
	assert.True(t, d.Stats().BreakerOff)
	assert.Equal(t, []brace.Member{{Key: "a"}}, slices.Collect(g.Members()))
	assert.Zero(t, g.Stats().OpenMembers)
}

func TestStatsSayHowLongNoAttemptHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{DisableTimeout: true, Observers: new(eventLog).observers()})
		assert.Panics(t, func() { _ = d.Do(t.Context(), explode) })
		time.Sleep(time.Hour)
		assert.Zero(t, d.Stats().SilentFor)

		first := inFlight(t.Context(), d)
		time.Sleep(time.Minute)
		second := inFlight(t.Context(), d)
		assert.Equal(t, time.Minute, d.Stats().SilentFor)

		require.NoError(t, first(nil))
		time.Sleep(time.Second)
		assert.Equal(t, time.Second, d.Stats().SilentFor)

		require.NoError(t, second(nil))
		time.Sleep(time.Second)
		assert.Zero(t, d.Stats().SilentFor)
	})
}
