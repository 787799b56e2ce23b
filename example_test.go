package brace_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/brace-go/brace"
)

var errUnavailable = errors.New("503 Service Unavailable")

// fetchBalance stands for a client call whose first attempt fails.
func fetchBalance(ctx context.Context) (int, error) {
	if brace.Attempt(ctx) == 1 {
		return 0, errUnavailable
	}
	return 42, nil
}

func unavailable(context.Context) error { return errUnavailable }

func Example() {
	ctx := context.Background()

	// Once, at start-up: timeout, retries within a budget, breaker, adaptive limit.
	payments, err := brace.New(brace.Config{Name: "payments", Timeout: time.Second})
	if err != nil {
		log.Fatal(err)
	}

	// For each call. fetchBalance is any func(context.Context) (T, error).
	balance, err := brace.Get(ctx, payments, fetchBalance)

	fmt.Println(balance, err)
	// Output: 42 <nil>
}

func ExampleChain() {
	search := brace.Chain(
		brace.NewDeadline(3*time.Second),
		brace.NewRetry(brace.RetryConfig{MaxAttempts: 4}),
		brace.NewBreaker(brace.BreakerConfig{FailureCount: 2}),
		brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 50}),
		brace.NewTimeout(500*time.Millisecond),
	)
	fmt.Println(search.Do(context.Background(), unavailable))
	// Output: circuit breaker open after 2 attempts: 503 Service Unavailable
}

func ExamplePolicyFunc() {
	errMaintenance := errors.New("down for maintenance")
	inMaintenance := func() bool { return true }

	maintenance := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		if inMaintenance() {
			// A refusal: not retried, and not held against the dependency.
			return brace.Mark(errMaintenance, brace.Verdict{Outcome: brace.Neutral, NotSent: true})
		}
		return fn(ctx)
	})
	p := brace.Chain(brace.NewRetry(brace.RetryConfig{}), maintenance)

	err := p.Do(context.Background(), unavailable)
	fmt.Println(err, brace.NotSent(err))
	// Output: down for maintenance true
}

func ExampleConfig_classify() {
	errNoRows := errors.New("no rows")

	orders, err := brace.New(brace.Config{
		Name: "orders-db",
		Classify: func(err error) error {
			if errors.Is(err, errNoRows) {
				return brace.Permanent(err) // an answer, not a failure
			}
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	err = orders.Do(context.Background(), func(context.Context) error { return errNoRows })
	fmt.Println(err, orders.Stats().Attempts, orders.Stats().Failures)
	// Output: no rows 1 0
}

func ExampleError() {
	p := brace.Observe("payments", brace.NewRetry(brace.RetryConfig{}))
	err := p.Do(context.Background(), unavailable)

	fmt.Println(err)
	fmt.Println(errors.Is(err, brace.ErrRetriesExhausted), errors.Is(err, errUnavailable))

	var stopped *brace.Error
	if errors.As(err, &stopped) {
		fmt.Println(stopped.Dependency, stopped.Attempts, stopped.RetryAfter)
	}
	// Output:
	// payments: retries exhausted after 3 attempts: 503 Service Unavailable
	// true true
	// payments 3 0s
}

func ExampleAtMostOnce() {
	ctx, mailer := context.Background(), brace.NewRetry(brace.RetryConfig{})
	sendEmail := unavailable

	switch err := mailer.Do(brace.AtMostOnce(ctx), sendEmail); {
	case err == nil:
		fmt.Println("sent")
	case brace.NotSent(err):
		fmt.Println("certainly not sent: safe to queue")
	default:
		fmt.Println("may have been sent: check before sending again")
	}
	// Output: may have been sent: check before sending again
}

func ExampleGetOr() {
	ctx, recommendations := context.Background(), brace.NewTimeout(time.Second)
	recommend := func(context.Context) ([]string, error) { return nil, errUnavailable }

	items, err := brace.GetOr(ctx, recommendations, recommend, brace.Value([]string{"bestseller"}))

	fmt.Println(items, err)
	// Output: [bestseller] <nil>
}

func ExampleOpen() {
	type rows struct{ ctx context.Context } // read later, as *sql.Rows is
	query := func(ctx context.Context) (rows, error) { return rows{ctx}, nil }
	ctx, db := context.Background(), brace.NewTimeout(time.Minute)

	result, release, err := brace.Open(ctx, db, query)
	if err != nil {
		log.Fatal(err)
	}
	defer release() // until then, the attempt's context and permit last

	fmt.Println("still readable:", result.ctx.Err() == nil)
	// Output: still readable: true
}

func ExampleDependency_Stats() {
	payments, err := brace.New(brace.Config{
		Name:      "payments",
		Observers: []brace.Observer{brace.LogObserver(slog.New(slog.DiscardHandler))},
	})
	if err != nil {
		log.Fatal(err)
	}
	_, _ = brace.Get(context.Background(), payments, fetchBalance)

	s := payments.Stats()
	fmt.Println(s.Calls, s.Attempts, s.Retries, s.State)
	// Output: 1 2 1 closed
}

func ExampleObserve() {
	chain := brace.Chain(brace.NewRetry(brace.RetryConfig{}), brace.NewTimeout(time.Second))
	payments := brace.Observe("payments", chain, func(_ context.Context, e brace.Event) {
		fmt.Println(e.Dependency, e.Kind)
	})
	_, _ = brace.Get(context.Background(), payments, fetchBalance)
	// Output:
	// payments attempt
	// payments retry
	// payments attempt
	// payments call
}

func ExampleGroup() {
	tenants := brace.NewGroup(brace.GroupConfig{
		Member: brace.Config{Name: "webhooks", Breaker: brace.BreakerConfig{ConsecutiveFailures: 3}},
	})
	_ = tenants.For("acme").Do(context.Background(), unavailable)
	_, _ = brace.Get(context.Background(), tenants.For("globex"), fetchBalance)

	s := tenants.Stats()
	fmt.Println(s.OpenMembers, "of", s.Members, "open")
	// Output: 1 of 2 open
}
