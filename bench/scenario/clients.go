package scenario

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/priority"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sony/gobreaker/v2"

	"github.com/brace-go/brace"
)

// A Client is one way to call a dependency.
type Client struct {
	Name string
	New  func(timeout time.Duration) brace.Policy
}

// The clients. Every call is a read, which brace is told and the others assume.
var (
	TimeoutOnly      = Client{"timeout only", timeoutOnly}
	Backoff          = Client{"backoff", func(d time.Duration) brace.Policy { return withBackoff(timeoutOnly(d)) }}
	BackoffGobreaker = Client{"backoff + gobreaker", backoffGobreaker}
	FailsafePlain    = Client{"failsafe-go, plain", failsafePlain}
	FailsafeTuned    = Client{"failsafe-go, tuned", failsafeTuned}
	Brace            = Client{"brace", func(d time.Duration) brace.Policy { return newBrace(brace.Config{Timeout: d, Idempotent: true}) }}

	Clients = []Client{TimeoutOnly, Backoff, BackoffGobreaker, FailsafePlain, FailsafeTuned, Brace}
)

// The peers get the settings that brace has by default, where they have them.
const (
	attempts    = 3
	baseDelay   = 100 * time.Millisecond
	maxDelay    = 5 * time.Second
	jitter      = 0.5
	window      = 10 * time.Second
	minCalls    = 10
	failureRate = 0.5
	openFor     = 30 * time.Second
)

type callee = func(context.Context) error

func newBrace(cfg brace.Config) brace.Policy {
	cfg.Name = "dependency"
	d, err := brace.New(cfg)
	if err != nil {
		panic(err)
	}
	return d
}

func timeoutOnly(d time.Duration) brace.Policy {
	return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return fn(ctx)
	})
}

func withBackoff(inner brace.Policy) brace.Policy {
	return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(baseDelay), backoff.WithMultiplier(2),
			backoff.WithMaxInterval(maxDelay), backoff.WithRandomizationFactor(jitter))
		return backoff.Retry(func() error { return inner.Do(ctx, fn) },
			backoff.WithContext(backoff.WithMaxRetries(delays, attempts-1), ctx))
	})
}

func backoffGobreaker(d time.Duration) brace.Policy {
	attempt := timeoutOnly(d)
	breaker := gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Interval:     window,
		BucketPeriod: window / 10,
		Timeout:      openFor,
		ReadyToTrip: func(c gobreaker.Counts) bool {
			ended := c.TotalSuccesses + c.TotalFailures
			return ended >= minCalls && float64(c.TotalFailures) >= failureRate*float64(ended)
		},
	})
	return withBackoff(brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		_, err := breaker.Execute(func() (struct{}, error) { return struct{}{}, attempt.Do(ctx, fn) })
		if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
			return backoff.Permanent(err)
		}
		return err
	}))
}

func failsafePlain(d time.Duration) brace.Policy {
	return withFailsafe(failsafeRetry().Build(), failsafeBreaker().WithDelay(openFor).Build(), timeout.New[any](d))
}

// failsafeTuned suits the reference point. Like brace, it neither retries its
// limiter's refusals nor holds them against the dependency.
func failsafeTuned(d time.Duration) brace.Policy {
	return failsafeLimited(d, failsafeLimiter().Build())
}

// FailsafeFor returns failsafe-go at its best for o: with its priority limiter, which
// can also track each tenant's usage, where calls have priorities or tenants.
func FailsafeFor(o Overload) Client {
	if o.Background == 0 && o.Noisy == 0 {
		return FailsafeTuned
	}
	return Client{FailsafeTuned.Name, func(d time.Duration) brace.Policy {
		builder := adaptivelimiter.NewPrioritizerBuilder()
		if o.Noisy > 0 {
			builder = builder.WithUsageTracker(priority.NewUsageTracker(5*time.Second, 100))
		}
		prioritizer := builder.Build()
		policy := failsafeLimited(d, failsafeLimiter().WithQueueing(1, 2).WithMaxWaitTime(d).BuildPrioritized(prioritizer))
		// Calls do the calibrating, as a Client has no way to stop a goroutine.
		born, calibrations := time.Now(), atomic.Int64{}
		return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			if due := int64(time.Since(born) / calibrateEvery); calibrations.Swap(due) != due {
				prioritizer.Calibrate()
			}
			return policy.Do(ctx, fn)
		})
	}}
}

const calibrateEvery = 100 * time.Millisecond

func failsafeLimiter() adaptivelimiter.Builder[any] {
	return adaptivelimiter.NewBuilder[any]().WithLimits(1, 2000, 200)
}

func failsafeLimited(d time.Duration, limiter failsafe.Policy[any]) brace.Policy {
	failed := func(_ any, err error) bool { return err != nil && !errors.Is(err, adaptivelimiter.ErrExceeded) }
	return withFailsafe(
		failsafeRetry().AbortOnErrors(adaptivelimiter.ErrExceeded).WithBudget(budget.New()).Build(),
		failsafeBreaker().HandleIf(failed).WithDelay(2*time.Second).Build(),
		limiter,
		timeout.New[any](d),
	)
}

func failsafeRetry() retrypolicy.Builder[any] {
	return retrypolicy.NewBuilder[any]().WithMaxAttempts(attempts).
		WithBackoff(baseDelay, maxDelay).WithJitterFactor(jitter).AbortOnErrors(circuitbreaker.ErrOpen)
}

func failsafeBreaker() circuitbreaker.Builder[any] {
	return circuitbreaker.NewBuilder[any]().WithFailureRateThreshold(failureRate, minCalls, window).WithSuccessThreshold(1)
}

func withFailsafe(policies ...failsafe.Policy[any]) brace.Policy {
	executor := failsafe.With(policies...)
	return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		return executor.WithContext(ctx).RunWithExecution(func(e failsafe.Execution[any]) error { return fn(e.Context()) })
	})
}
