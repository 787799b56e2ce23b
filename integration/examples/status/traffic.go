package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
)

var errUnavailable = errors.New("service unavailable")

// sendTraffic makes 20 calls a second to all that the registry has, until ctx ends.
func sendTraffic(ctx context.Context, registry *brace.Registry) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for start := time.Now(); sleep(ctx, 50*time.Millisecond) == nil; {
		for _, name := range registry.Names() {
			var policy brace.Policy
			customer := rand.IntN(50)
			if group, ok := registry.Group(name); ok {
				policy = group.For(fmt.Sprintf("shop-%d.example", customer))
			} else {
				policy, _ = registry.Dependency(name)
			}
			calls.Go(func() {
				ctx, leave := context.WithCancel(ctx)
				defer leave()
				if name == "ratings" {
					defer time.AfterFunc(time.Second, leave).Stop() // Its callers wait for less than its timeout.
				}
				_ = policy.Do(ctx, func(ctx context.Context) error { return answer(ctx, name, customer, time.Since(start)) })
			})
		}
	}
}

// answer plays the dependencies, so that the example needs no server.
func answer(ctx context.Context, name string, customer int, uptime time.Duration) error {
	switch {
	case name == "payments" && uptime%(2*time.Minute) > 20*time.Second && uptime%(2*time.Minute) < 80*time.Second,
		brace.Endpoint(ctx) == "catalog-2:8080",
		name == "webhooks" && customer == 1:
		return errUnavailable
	case name == "webhooks" && customer == 2 && rand.IntN(10) < 7:
		return brace.NoRetry(errUnavailable)
	case name == "ratings" && uptime%(5*time.Minute) > 30*time.Second && uptime%(5*time.Minute) < 2*time.Minute:
		return sleep(ctx, time.Hour)
	case name == "maps" && overQuota(uptime):
		return brace.Throttled(errUnavailable, 0)
	case name == "search":
		return sleep(ctx, rand.N(200*time.Millisecond))
	case name == "reports":
		return sleep(ctx, rand.N(1200*time.Millisecond))
	default:
		return sleep(ctx, 5*time.Millisecond+rand.N(20*time.Millisecond))
	}
}

var lastEighth atomic.Int64

// overQuota accepts one call in each eighth of a second.
func overQuota(uptime time.Duration) bool {
	eighth := int64(uptime / (time.Second / 8))
	return lastEighth.Swap(eighth) == eighth
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
