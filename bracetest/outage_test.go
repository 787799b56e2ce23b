package bracetest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracetest"
)

func TestPaymentsRecoversAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faults := bracetest.NewInjector(bracetest.Config{ErrorRate: 1})
		payments := brace.Chain(newPayments(), faults)
		for range 10 {
			_ = payments.Do(t.Context(), charge)
			time.Sleep(100 * time.Millisecond) // A shorter outage is a blip, which opens nothing.
		}
		assert.ErrorIs(t, payments.Do(t.Context(), charge), brace.ErrBreakerOpen)

		faults.Set(bracetest.Config{})
		time.Sleep(time.Minute)
		assert.NoError(t, payments.Do(t.Context(), charge))
	})
}
