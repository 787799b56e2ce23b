// Package hotpath measures what a call costs in each policy, ours and the
// peers'. Every call has a cancellable parent, and a callee that looks at
// ctx.Done() as real clients do.
package hotpath

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/brace-go/brace"
)

// A Callee is the work that a policy wraps.
type Callee = func(context.Context) error

// A Wrapper puts new policies around a callee.
type Wrapper func(Callee) Callee

const (
	permits     = 1 << 20
	attemptTime = 5 * time.Second
)

// Successes are the ways to make a call that succeeds, by "policy/library".
var Successes = map[string]Wrapper{
	"timeout/brace":    ours(func() brace.Policy { return brace.NewTimeout(attemptTime) }),
	"timeout/failsafe": theirs(failsafeTimeout),
	"timeout/context": func(fn Callee) Callee {
		return func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, attemptTime)
			defer cancel()
			return fn(ctx)
		}
	},
	"adaptive-timeout/brace": ours(func() brace.Policy {
		return brace.NewAdaptiveTimeout(brace.AdaptiveTimeoutConfig{Floor: time.Second, Ceiling: attemptTime})
	}),
	"deadline/brace": ours(func() brace.Policy { return brace.NewDeadline(attemptTime) }),

	"retry/brace":    ours(retry),
	"retry/failsafe": theirs(failsafeRetry),
	"retry/backoff": func(fn Callee) Callee {
		return func(ctx context.Context) error {
			return backoff.Retry(func() error { return fn(ctx) },
				backoff.WithContext(backoff.WithMaxRetries(backoff.NewExponentialBackOff(), 2), ctx))
		}
	},

	"breaker/brace":     ours(breaker),
	"breaker/failsafe":  theirs(failsafeBreaker),
	"breaker/gobreaker": func(fn Callee) Callee { return behind(newGobreaker(), fn) },

	"bulkhead/brace": func(fn Callee) Callee {
		b := ourBulkhead() // by its own type, as the semaphore is
		return func(ctx context.Context) error { return b.Do(ctx, fn) }
	},
	"bulkhead/failsafe": theirs(failsafeBulkhead),
	"bulkhead/semaphore": func(fn Callee) Callee {
		s := semaphore.NewWeighted(permits)
		return func(ctx context.Context) error {
			if err := s.Acquire(ctx, 1); err != nil {
				return err
			}
			defer s.Release(1)
			return fn(ctx)
		}
	},

	"adaptive-limit/brace": ours(func() brace.Policy { return brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{}) }),
	"rate-limit/brace": ours(func() brace.Policy {
		return brace.NewRateLimit(brace.RateLimitConfig{Limiter: rate.NewLimiter(1e12, permits)})
	}),
	"idempotency/brace": ours(func() brace.Policy { return brace.NewIdempotency(brace.IdempotencyConfig{}) }),
	"fallback/brace": ours(func() brace.Policy {
		return brace.NewFallback(func(_ context.Context, err error) error { return err })
	}),

	"three/brace":    ours(func() brace.Policy { return brace.Chain(retry(), breaker(), ourBulkhead()) }),
	"three/failsafe": theirs(failsafeRetry, failsafeBreaker, failsafeBulkhead),

	"standard/brace":    ours(func() brace.Policy { return standard() }),
	"standard/failsafe": theirs(failsafeRetry, failsafeBreaker, failsafeBulkhead, failsafeTimeout),
	"standard-logged/brace": ours(func() brace.Policy {
		return standard(brace.LogObserver(slog.Default()))
	}),
	"standard-get/brace": func(fn Callee) Callee {
		d, get := standard(), func(ctx context.Context) (int, error) { return 1, fn(ctx) }
		return func(ctx context.Context) error {
			_, err := brace.Get(ctx, d, get)
			return err
		}
	},
	"standard-group/brace": ours(func() brace.Policy {
		return brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts"}, MaxConcurrent: permits}).For("a")
	}),
}

// Refusals are the ways to make a call that is refused.
var Refusals = map[string]Wrapper{
	"breaker/brace": ours(func() brace.Policy {
		b := brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour})
		_ = b.Do(context.Background(), fail)
		return b
	}),
	"breaker/failsafe": theirs(func() failsafe.Policy[none] {
		b := circuitbreaker.NewBuilder[none]().WithDelay(time.Hour).Build()
		b.Open()
		return b
	}),
	"breaker/gobreaker": func(fn Callee) Callee {
		b := newGobreaker()
		for b.State() != gobreaker.StateOpen {
			_ = behind(b, fail)(context.Background())
		}
		return behind(b, fn)
	},
	"bulkhead/brace": ours(func() brace.Policy {
		b := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1})
		_, _, _ = brace.Open(context.Background(), b, func(context.Context) (none, error) { return none{}, nil })
		return b
	}),
	"standard/brace": ours(func() brace.Policy {
		d := standard()
		d.Breaker().ForceOpen()
		return d
	}),
}

type none = struct{}

func fail(context.Context) error { return errors.New("down") }

func ours(build func() brace.Policy) Wrapper {
	return func(fn Callee) Callee {
		p := build()
		return func(ctx context.Context) error { return p.Do(ctx, fn) }
	}
}

func retry() brace.Policy   { return brace.NewRetry(brace.RetryConfig{}) }
func breaker() brace.Policy { return brace.NewBreaker(brace.BreakerConfig{}) }
func ourBulkhead() *brace.Bulkhead {
	return brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: permits})
}

func standard(observers ...brace.Observer) *brace.Dependency {
	d, err := brace.New(brace.Config{Name: "payments", Observers: observers})
	if err != nil {
		panic(err)
	}
	return d
}

// theirs builds the executor once, as failsafe-go advises.
func theirs(builders ...func() failsafe.Policy[none]) Wrapper {
	return func(fn Callee) Callee {
		var policies []failsafe.Policy[none]
		for _, build := range builders {
			policies = append(policies, build())
		}
		executor := failsafe.With(policies...)
		run := func(e failsafe.Execution[none]) error { return fn(e.Context()) }
		return func(ctx context.Context) error { return executor.WithContext(ctx).RunWithExecution(run) }
	}
}

func failsafeRetry() failsafe.Policy[none] {
	return retrypolicy.NewBuilder[none]().WithMaxAttempts(3).WithBackoff(100*time.Millisecond, 5*time.Second).Build()
}

func failsafeBreaker() failsafe.Policy[none] {
	return circuitbreaker.NewBuilder[none]().WithFailureRateThreshold(0.5, 10, 10*time.Second).Build()
}

func failsafeBulkhead() failsafe.Policy[none] { return bulkhead.New[none](permits) }
func failsafeTimeout() failsafe.Policy[none]  { return timeout.New[none](attemptTime) }

func newGobreaker() *gobreaker.CircuitBreaker[none] {
	return gobreaker.NewCircuitBreaker[none](gobreaker.Settings{
		Interval:     10 * time.Second,
		BucketPeriod: time.Second,
		Timeout:      time.Hour,
		ReadyToTrip:  func(c gobreaker.Counts) bool { return c.Requests >= 10 && 2*c.TotalFailures >= c.Requests },
	})
}

func behind(b *gobreaker.CircuitBreaker[none], fn Callee) Callee {
	return func(ctx context.Context) error {
		_, err := b.Execute(func() (none, error) { return none{}, fn(ctx) })
		return err
	}
}
