package brace_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"sync"
	"testing/iotest"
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

// Classify teaches the policies the errors of a client that brace does not know.
func ExampleConfig_classify() {
	errNoSuchCard := errors.New("no such card")

	payments, err := brace.New(brace.Config{
		Name: "payments",
		Classify: func(err error) error {
			if errors.Is(err, errNoSuchCard) {
				return brace.Permanent(err) // an answer, not a failure
			}
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	err = payments.Do(context.Background(), func(context.Context) error { return errNoSuchCard })
	fmt.Println(err, "after", payments.Stats().Attempts, "attempt, with", payments.Stats().Failures, "failures")
	// Output: no such card after 1 attempt, with 0 failures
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

// The policy's context lasts as long as the result does.
func ExampleKeep() {
	withinAMinute := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer brace.Keep(ctx, cancel) // in place of defer cancel()
		return fn(ctx)
	})

	attempt, release, err := brace.Open(context.Background(), withinAMinute,
		func(ctx context.Context) (context.Context, error) { return ctx, nil })
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("before release:", attempt.Err())
	release()
	fmt.Println("after release:", attempt.Err())
	// Output:
	// before release: <nil>
	// after release: context canceled
}

// A download that breaks after it has begun counts against the dependency.
func ExampleFailResult() {
	storage, err := brace.New(brace.Config{Name: "storage", Timeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	download := func(context.Context) (io.Reader, error) { return iotest.ErrReader(io.ErrUnexpectedEOF), nil }
	ctx, file := context.Background(), io.Discard

	var attempt context.Context
	body, release, err := brace.Open(ctx, storage, func(ctx context.Context) (io.Reader, error) {
		attempt = ctx
		return download(ctx)
	})
	if err != nil {
		log.Fatal(err)
	}
	defer release()
	if _, err := io.Copy(file, body); err != nil {
		brace.FailResult(attempt, err)
	}

	fmt.Println(storage.Stats().Failures, "failure")
	// Output: 1 failure
}

// A service starts before its database does, and waits for it.
func ExamplePatient() {
	db, err := brace.New(brace.Config{Name: "db", Retry: brace.RetryConfig{BaseDelay: time.Millisecond}})
	if err != nil {
		log.Fatal(err)
	}
	connect := func(ctx context.Context) error {
		if brace.Attempt(ctx) <= 5 {
			return errors.New("connection refused")
		}
		return nil
	}

	fmt.Println(db.Do(context.Background(), connect))
	fmt.Println(db.Do(brace.Patient(context.Background()), connect))
	// Output:
	// db: retries exhausted after 3 attempts: connection refused
	// <nil>
}

// Three calls queue at a full bulkhead, and leave it by priority.
func ExampleWithPriority() {
	bulkhead := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 3})
	var calls sync.WaitGroup
	_ = bulkhead.Do(context.Background(), func(context.Context) error {
		for _, p := range []brace.Priority{brace.PriorityBackground, brace.PriorityNormal, brace.PriorityCritical} {
			calls.Go(func() {
				_ = bulkhead.Do(brace.WithPriority(context.Background(), p), func(ctx context.Context) error {
					fmt.Println(brace.PriorityOf(ctx))
					return nil
				})
			})
		}
		for bulkhead.Usage().Waiting < 3 {
			time.Sleep(time.Millisecond)
		}
		return nil
	})
	calls.Wait()
	// Output:
	// critical
	// normal
	// background
}

// A registry applies all of a new config, or none of it.
func ExampleRegistry() {
	registry, err := brace.NewRegistry(brace.RegistryConfig{Dependencies: map[string]brace.Config{
		"payments": {Timeout: time.Second},
		"search":   {Timeout: 200 * time.Millisecond},
	}})
	if err != nil {
		log.Fatal(err)
	}
	payments, _ := registry.Dependency("payments") // It stays valid through every change.

	next := brace.RegistryConfig{Dependencies: map[string]brace.Config{
		"payments": {Timeout: 3 * time.Second},
		"search":   {Timeout: 200},
	}}
	fmt.Println(registry.Apply(next))
	fmt.Println(payments.Stats().Timeout)

	delete(next.Dependencies, "search")
	fmt.Println(registry.Apply(next))
	fmt.Println(payments.Stats().Timeout)
	// Output:
	// brace: dependency "search": Config.Timeout is 200ns; want 100µs or more (a bare number is in nanoseconds)
	// 1s
	// <nil>
	// 3s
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
