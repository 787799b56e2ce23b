package main

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNoOrderIsChargedTwice(t *testing.T) {
	const orders = 2000
	services := startServices(oncePerKey())
	defer services.close()
	confirmed, err := takeOrders(t.Context(), services, orders)
	require.NoError(t, err)

	lost, requests := services.lostReplies()
	assert.InDelta(t, 0.3, float64(lost)/float64(requests), 0.02)
	assert.Greater(t, len(confirmed), orders*99/100)
	for _, l := range []*ledger{&services.reservations, &services.charges, &services.captures} {
		assert.Zero(t, l.repeated())
		entries := l.entries()
		for id := range confirmed {
			require.Equal(t, 1, entries[id], id)
		}
	}

	cached := 0
	for _, c := range confirmed {
		if c.fromCache && assert.NotEmpty(t, c.recommended) {
			cached++
		}
	}
	assert.Greater(t, cached, orders*45/100, "the cache serves the second half")

	var out strings.Builder
	report(&out, services, confirmed)
	t.Log("\n" + out.String())
	assert.Regexp(t, `charged +\d+ orders, 0 more than once`, out.String())
}

func TestWithoutTheMiddlewareOrdersAreChargedTwice(t *testing.T) {
	services := startServices(func(h http.Handler) http.Handler { return h })
	defer services.close()
	_, err := takeOrders(t.Context(), services, 20)
	require.NoError(t, err)
	assert.Equal(t, 20, services.charges.repeated())
}

func TestSlowInventoryIsHeldAtItsCapacity(t *testing.T) {
	var inFlight atomic.Int32
	services := startServices(func(h http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/reservations" {
				assert.LessOrEqual(t, inFlight.Add(1), int32(inventoryCapacity))
				time.Sleep(10 * time.Millisecond)
				inFlight.Add(-1)
			}
			h.ServeHTTP(w, r)
		})
	})
	defer services.close()
	_, err := takeOrders(t.Context(), services, 20)
	require.NoError(t, err)
	assert.Len(t, services.reservations.entries(), 20)
}
