package brace

import (
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/validate"
)

// A RateLimiter hands out permits at some rate. *rate.Limiter, of golang.org/x/time/rate, is one.
type RateLimiter interface {
	// Allow takes a permit if one is free now.
	Allow() bool
	// Wait blocks for a permit. It should fail at once if none can come before
	// ctx's deadline.
	Wait(ctx context.Context) error
}

// RateLimitConfig configures a [RateLimit].
type RateLimitConfig struct {
	// Limiter sets the rate. Required, except in [New], where the default is no
	// rate limit.
	Limiter RateLimiter `json:"-" yaml:"-"`
	// MaxWait is how long a call may wait for a permit. Default: not at all.
	MaxWait time.Duration `json:"max_wait" yaml:"max_wait"`
}

// Validate reports each field that is out of range.
func (c RateLimitConfig) Validate() error {
	return errors.Join(
		check.Want(c.Limiter != nil, "RateLimitConfig.Limiter", "nil", "a RateLimiter"),
		check.Duration("RateLimitConfig.MaxWait", c.MaxWait),
	)
}

// RateLimit keeps attempts within a dependency's quota. It belongs inside
// [Retry], so that retries count too.
type RateLimit struct{ cfg RateLimitConfig }

// NewRateLimit returns a rate limit. It panics if cfg is not valid.
func NewRateLimit(cfg RateLimitConfig) *RateLimit {
	validate.Must(cfg.Validate())
	return &RateLimit{cfg}
}

// with returns a rate limit of new settings. r may be nil.
func (*RateLimit) with(cfg RateLimitConfig) *RateLimit { return NewRateLimit(cfg) }

// Do runs fn once it has a permit, or fails with [ErrRateLimited].
func (r *RateLimit) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, r, fn)
}

func (r *RateLimit) run(ctx context.Context, c call) (trace, error) { return pass(ctx, c, r) }

func (r *RateLimit) admit(ctx context.Context, a attempt) (struct{}, admission) {
	if err := ctx.Err(); err != nil {
		return struct{}{}, admission{refusal: &Error{Reason: err}} // It must not cost a permit.
	}
	if r.cfg.Limiter.Allow() {
		return struct{}{}, admission{}
	}
	waited, ok := a.wait(ctx, a.mayWait(ctx, r.cfg.MaxWait), func(ctx context.Context) bool {
		return r.cfg.Limiter.Wait(ctx) == nil
	})
	if !ok {
		return struct{}{}, admission{refusal: &Error{Reason: ErrRateLimited, Err: ctx.Err()}, waited: waited}
	}
	return struct{}{}, admission{waited: waited}
}

func (*RateLimit) settle(context.Context, struct{}, outcome) lease { return nil }
func (*RateLimit) observesOnly() bool                              { return false }
