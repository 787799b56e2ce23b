package brace_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestWaitingCallsGoByPriorityThenByTenantInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		d := newDependency(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 5}, Observers: log.observers()})
		finish := inFlight(t.Context(), d)
		var order []string
		var calls sync.WaitGroup
		for name := range strings.FieldsSeq("export noisy noisy noisy noisy quiet checkout") {
			priority := map[string]brace.Priority{"export": brace.PriorityBackground, "checkout": brace.PriorityCritical}[name]
			ctx := brace.WithTenant(brace.WithPriority(t.Context(), priority), name)
			calls.Go(func() {
				_ = d.Do(ctx, func(context.Context) error {
					order = append(order, name)
					return nil
				})
			})
			synctest.Wait()
		}
		require.NoError(t, finish(nil))
		calls.Wait()
		assert.Equal(t, strings.Fields("checkout noisy quiet noisy noisy"), order)

		refusals := log.of(brace.EventRefusal)
		require.Len(t, refusals, 2)
		assert.Equal(t, brace.PriorityBackground, refusals[0].Priority)
		assert.Equal(t, brace.PriorityNormal, refusals[1].Priority)
	})
}

func TestNestedCallsInheritThePriority(t *testing.T) {
	d := newDependency(t, brace.Config{SendKeys: true})
	require.NoError(t, d.Do(brace.WithPriority(t.Context(), brace.PriorityLow), func(ctx context.Context) error {
		return d.Do(ctx, func(ctx context.Context) error {
			assert.Equal(t, "low", brace.PriorityOf(ctx).String())
			return nil
		})
	}))
}
