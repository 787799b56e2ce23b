package brace_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

func paidFrom(b *brace.Budget) *brace.Retry {
	return brace.NewRetry(brace.RetryConfig{MaxDelay: time.Nanosecond, Budget: b})
}

func TestAnOutageGetsOnlyTheReserveOfRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retry, fn := paidFrom(nil), scripted(fail)
		repeat(t.Context(), 1000, retry, fn.run)
		assert.Equal(t, 1010, fn.runs)

		err := retry.Do(t.Context(), fail)
		assert.ErrorIs(t, err, brace.ErrBudgetExhausted)
		assert.ErrorIs(t, err, errBoom)
	})
}

func TestFiveAnswersEarnOneRetryUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := brace.NewBudget(brace.BudgetConfig{})
		repeat(t.Context(), 25, paidFrom(budget), succeed)
		repeat(t.Context(), 25, paidFrom(budget), returning(brace.Permanent(errBoom)))
		assert.Equal(t, 20, budget.Left())

		repeat(t.Context(), 10_000, paidFrom(budget), succeed)
		assert.Equal(t, 100, budget.Left())
	})
}

func TestTheReserveGrowsBackForAQuietClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := brace.NewBudget(brace.BudgetConfig{Reserve: 4})
		repeat(t.Context(), 2, paidFrom(budget), fail)
		assert.Zero(t, budget.Left())
		time.Sleep(16 * time.Second)
		assert.Equal(t, 2, budget.Left())
		time.Sleep(time.Hour)
		assert.Equal(t, 4, budget.Left())
	})
}

func TestARetryThatCannotHappenCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := steady(time.Minute)
		cfg.Budget = brace.NewBudget(brace.BudgetConfig{})
		repeat(within(t, time.Second), 20, brace.NewRetry(cfg), fail)
		assert.Equal(t, 10, cfg.Budget.Left())
	})
}

func TestAnUnlimitedBudgetAllowsEveryRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, fn := unlimited(), scripted(fail)
		repeat(t.Context(), 100, paidFrom(budget), fn.run)
		assert.Equal(t, 300, fn.runs)
		assert.Equal(t, -1, budget.Left())
	})
}
