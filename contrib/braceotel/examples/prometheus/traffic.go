package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/braceotel"
	"github.com/brace-go/brace/dedup"
)

var phases = []struct {
	latency time.Duration // at most
	failing float64       // share of requests
}{
	{20 * time.Millisecond, 0},   // healthy
	{20 * time.Millisecond, 0.2}, // flaky
	{400 * time.Millisecond, 0},  // slow
	{time.Millisecond, 1},        // down
	{20 * time.Millisecond, 0},   // recovered
}

func newPaymentsServer(telemetry *braceotel.Telemetry, phase time.Duration) http.Handler {
	idempotent := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Scope: func(*http.Request) string { return "shop" },
		Dedup: dedup.Config{TTL: time.Minute, Observer: telemetry.DedupObserver("charge")},
	})
	start := time.Now()
	return idempotent(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		now := phases[int(time.Since(start)/phase)%len(phases)]
		time.Sleep(rand.N(now.latency))
		if rand.Float64() < now.failing {
			dedup.Release(r.Context())
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
}

// sendTraffic makes 50 charges a second until ctx ends.
func sendTraffic(ctx context.Context, payments brace.Policy, handler http.Handler) {
	server := httptest.NewServer(handler)
	defer server.Close()
	client := bracehttp.NewClient(payments)
	var charges sync.WaitGroup
	defer charges.Wait()

	for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
		charges.Go(func() {
			if resp, err := client.Post(server.URL, "text/plain", nil); err == nil {
				_ = resp.Body.Close()
			}
		})
	}
}
