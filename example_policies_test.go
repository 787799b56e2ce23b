package brace_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/brace-go/brace"
)

func ExampleTimeout() {
	timeout := brace.NewTimeout(10 * time.Millisecond)
	err := timeout.Do(context.Background(), func(ctx context.Context) error {
		<-ctx.Done() // fn must return when its context ends
		return ctx.Err()
	})
	fmt.Println(errors.Is(err, brace.ErrTimeout))
	// Output: true
}

func ExampleNewAdaptiveTimeout() {
	timeout := brace.NewAdaptiveTimeout(brace.AdaptiveTimeoutConfig{Floor: time.Second, Ceiling: time.Minute})
	fmt.Println(timeout.Duration())
	for range 200 {
		_ = timeout.Do(context.Background(), func(context.Context) error { return nil })
	}
	fmt.Println(timeout.Duration())
	// Output:
	// 1m0s
	// 1s
}

func ExampleDeadline() {
	deadline := brace.NewDeadline(2 * time.Second).
		WithReserve(100 * time.Millisecond).   // for a fallback
		WithMinTimeLeft(50 * time.Millisecond) // less is not worth starting

	hurried, cancel := context.WithTimeout(context.Background(), 120*time.Millisecond)
	defer cancel()
	err := deadline.Do(hurried, unavailable)
	fmt.Println(err, brace.NotSent(err))
	// Output: no time left true
}

func ExampleRetry() {
	retry := brace.NewRetry(brace.RetryConfig{
		MaxAttempts: 5,
		BaseDelay:   10 * time.Millisecond,
		Jitter:      brace.DecorrelatedJitter,
	})
	fmt.Println(brace.Get(context.Background(), retry, fetchBalance))
	// Output: 42 <nil>
}

func ExampleRetry_backOff() {
	retry := brace.NewRetry(brace.RetryConfig{
		MaxAttempts: 10,
		BackOff:     func() backoff.BackOff { return backoff.NewConstantBackOff(time.Millisecond) },
	})
	fmt.Println(retry.Do(context.Background(), unavailable))
	// Output: retries exhausted after 10 attempts: 503 Service Unavailable
}

func ExampleBudget() {
	budget := brace.NewBudget(brace.BudgetConfig{Ratio: 0.1, Reserve: 1})
	reads := brace.NewRetry(brace.RetryConfig{Budget: budget})
	writes := brace.NewRetry(brace.RetryConfig{Budget: budget})

	fmt.Println(reads.Do(context.Background(), unavailable))
	fmt.Println(writes.Do(context.Background(), unavailable))
	// Output:
	// retry budget exhausted after 2 attempts: 503 Service Unavailable
	// retry budget exhausted: 503 Service Unavailable
}

func ExampleBreaker() {
	breaker := brace.NewBreaker(brace.BreakerConfig{
		ConsecutiveFailures: 2,
		OpenFor:             time.Minute,
		OnStateChange:       func(from, to brace.State) { fmt.Println(from, "->", to) },
	})
	for range 3 {
		fmt.Println(breaker.Do(context.Background(), unavailable))
	}
	// Output:
	// 503 Service Unavailable
	// closed -> open
	// 503 Service Unavailable
	// circuit breaker open
}

func ExampleBulkhead() {
	bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
	_ = bulkhead.Do(context.Background(), func(ctx context.Context) error {
		fmt.Printf("%+v\n", bulkhead.Usage())
		fmt.Println(bulkhead.Do(ctx, unavailable))
		return nil
	})
	// Output:
	// {InUse:1 Waiting:0 Limit:1}
	// bulkhead full
}

func ExampleAdaptiveLimit() {
	limit := brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{Timeout: time.Second})
	p := brace.Chain(limit, brace.NewTimeout(time.Second))
	_ = p.Do(context.Background(), func(context.Context) error {
		fmt.Printf("%+v\n", limit.Usage()) // no limit while calls finish in time
		return nil
	})
	// Output: {InUse:1 Waiting:0 Limit:0}
}

// quota stands in for a *rate.Limiter, of golang.org/x/time/rate.
type quota int

func (q *quota) Allow() bool                { *q--; return *q >= 0 }
func (q *quota) Wait(context.Context) error { return errors.New("used up") }

func ExampleRateLimit() {
	turns := quota(1)
	limit := brace.NewRateLimit(brace.RateLimitConfig{Limiter: &turns})
	for range 2 {
		fmt.Println(limit.Do(context.Background(), func(context.Context) error { return nil }))
	}
	// Output:
	// <nil>
	// rate limit reached
}

func ExampleIdempotency() {
	payments := brace.Chain(
		brace.NewIdempotency(brace.IdempotencyConfig{RequireKey: true}),
		brace.NewRetry(brace.RetryConfig{MaxAttempts: 2}),
	)
	ctx := brace.WithIdempotencyKey(context.Background(), brace.DeriveKey("order-42", "charge"))
	_ = payments.Do(ctx, func(ctx context.Context) error {
		key, _ := brace.IdempotencyKey(ctx)
		fmt.Println("attempt", brace.Attempt(ctx), "sends", key)
		return errUnavailable
	})
	// Output:
	// attempt 1 sends 6f5ad349-31f7-8307-8f02-f158c9e2cb85
	// attempt 2 sends 6f5ad349-31f7-8307-8f02-f158c9e2cb85
}

func ExampleFallback() {
	queueForLater := brace.NewFallback(func(_ context.Context, cause error) error {
		fmt.Println("queued after:", cause)
		return nil
	})
	p := brace.Chain(queueForLater, brace.NewRetry(brace.RetryConfig{}))
	fmt.Println(p.Do(context.Background(), unavailable))
	// Output:
	// queued after: retries exhausted after 3 attempts: 503 Service Unavailable
	// <nil>
}

func ExampleLastGood() {
	ctx, pricing := context.Background(), brace.NewTimeout(time.Second)
	prices := brace.NewLastGood[string, int](brace.LastGoodConfig{MaxAge: time.Hour})

	fmt.Println(prices.Get(ctx, pricing, "sku-1", func(context.Context) (int, error) { return 999, nil }))
	fmt.Println(prices.Get(ctx, pricing, "sku-1", func(context.Context) (int, error) { return 0, errUnavailable }))
	// Output:
	// 999 false <nil>
	// 999 true <nil>
}

func ExampleHedge() {
	replicas := make(chan string, 2)
	replicas <- "stuck"
	replicas <- "quick"
	read := func(ctx context.Context) (string, error) {
		replica := <-replicas
		if replica == "stuck" {
			<-ctx.Done()
			return "", ctx.Err()
		}
		return "answer from the " + replica + " replica", nil
	}
	ctx, search := context.Background(), brace.NewTimeout(time.Minute)

	hedger := brace.NewHedger(brace.HedgerConfig{Delay: 20 * time.Millisecond}) // keep it, like a policy
	answer, release, err := brace.Hedge(ctx, search, hedger, read, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer release()

	fmt.Println(answer)
	// Output: answer from the quick replica
}
