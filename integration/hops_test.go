package integration_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHTTPToGRPCToHTTPHasOneDeadlineAndOneRetryingLayer(t *testing.T) {
	t.Run("stock is down", func(t *testing.T) {
		s := newShop(t, func(context.Context, int) int { return http.StatusServiceUnavailable })
		status, err := s.order(t, time.Minute)

		assert.Equal(t, http.StatusBadGateway, status)
		assert.True(t, brace.VerdictOf(err).GaveUp, "the client was not told that retries are over: %v", err)
		s.assertRequests(t, time.Minute, 1, 1, 3) // and not 3, 9 and 27

		got := s.scrape(t)
		assert.Equal(t, counts{"frontend failure": 1, "orders failure": 1, "stock failure": 1}, got.sum("brace_calls_total", "brace_outcome"))
		assert.Equal(t, counts{"frontend": 1, "orders": 1, "stock": 3}, got.sum("brace_attempt_duration_seconds_count"))
		assert.Equal(t, counts{"stock": 2}, got.sum("brace_retries_made_total"))
		assert.Equal(t, counts{"frontend": 0, "orders": 0, "stock": 0}, got.sum("brace_saved_calls_total"))
		assert.Equal(t, counts{"frontend already_retried": 1, "orders already_retried": 1, "stock retries_exhausted": 1},
			got.sum("brace_retries_withheld_total", "brace_reason"))

		took := got.sum("brace_call_duration_seconds_sum")
		assert.IsIncreasing(t, []float64{0.060, took["stock"], took["orders"], took["frontend"]}, "each call contains the next, and two pauses")
	})

	t.Run("stock recovers", func(t *testing.T) {
		s := newShop(t, func(_ context.Context, n int) int {
			if n < 3 {
				return http.StatusServiceUnavailable
			}
			return http.StatusOK
		})
		_, err := s.order(t, time.Minute)

		assert.NoError(t, err)
		s.assertRequests(t, time.Minute, 1, 1, 3)

		got := s.scrape(t)
		assert.Equal(t, counts{"frontend success": 1, "orders success": 1, "stock success": 1}, got.sum("brace_calls_total", "brace_outcome"))
		assert.Equal(t, counts{"frontend success": 1, "orders success": 1, "stock success": 1, "stock failure": 2},
			got.sum("brace_attempt_duration_seconds_count", "brace_outcome"))
		assert.Equal(t, counts{"stock": 2}, got.sum("brace_retries_made_total"))
		assert.Equal(t, counts{"frontend": 0, "orders": 0, "stock": 1}, got.sum("brace_saved_calls_total"))
		assert.Empty(t, got.sum("brace_retries_withheld_total"))
	})

	t.Run("stock hangs", func(t *testing.T) {
		const deadline = time.Second
		s := newShop(t, func(ctx context.Context, _ int) int {
			<-ctx.Done()
			return http.StatusGatewayTimeout
		})
		status, err := s.order(t, deadline)

		// Each hop's clock runs out at about the same moment, and any may be first.
		if status != http.StatusGatewayTimeout {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
		s.assertRequests(t, deadline, 1, 1, 1)

		got := s.scrape(t)
		once := counts{"frontend": 1, "orders": 1, "stock": 1}
		assert.Equal(t, once, got.sum("brace_calls_total"))
		assert.Equal(t, once, got.sum("brace_attempt_duration_seconds_count"))
		assert.InDelta(t, 1, got.sum("brace_calls_total", "brace_outcome")["frontend failure"], 0)
		assert.Empty(t, got.sum("brace_retries_made_total"))
		assert.Empty(t, got.sum("brace_attempt_timeouts_total"), "the deadline ended it, not a hop's own timeout")
		assert.Equal(t, counts{"frontend": 0, "orders": 0, "stock": 0}, got.sum("brace_adaptive_limit_in_use"))
	})
}

// order makes one call with a deadline, and waits until every server has stopped work on it.
func (s *shop) order(t *testing.T, deadline time.Duration) (status int, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	status, err = get(ctx, s.client, s.url)
	for _, h := range []*hop{&s.frontend, &s.orders, &s.stock} {
		require.Eventually(t, func() bool { _, running := h.seen(); return running == 0 }, 30*time.Second, time.Millisecond)
	}
	return status, err
}

// assertRequests checks how many requests each server got, and that each came
// with no more time than the one before it had left.
func (s *shop) assertRequests(t *testing.T, deadline time.Duration, want ...int) {
	const rounding = time.Millisecond
	var requests []int
	left := deadline
	for _, h := range []*hop{&s.frontend, &s.orders, &s.stock} {
		arrivals, _ := h.seen()
		requests = append(requests, len(arrivals))
		for _, arrival := range arrivals {
			assert.Positive(t, arrival, "a request came without a deadline")
			assert.LessOrEqual(t, arrival, left+rounding)
			left = arrival
		}
	}
	assert.Equal(t, want, requests)
}
