package brace

import (
	"context"
	"errors"
	"time"
)

// A RateLimiter hands out turns. *rate.Limiter, of golang.org/x/time/rate, is one.
type RateLimiter interface {
	// Allow takes a turn if one is free now.
	Allow() bool
	// Wait blocks for a turn. It should fail at once if none can come before
	// ctx's deadline.
	Wait(ctx context.Context) error
}

// RateLimitConfig configures a [RateLimit].
type RateLimitConfig struct {
	// Limiter sets the rate. Required, except in [New], where the default is no
	// rate limit.
	Limiter RateLimiter `json:"-" yaml:"-"`
	// MaxWait is how long a call may wait for its turn. Default: not at all.
	MaxWait time.Duration `json:"max_wait" yaml:"max_wait"`
}

// Validate reports each field that is out of range.
func (c RateLimitConfig) Validate() error {
	return errors.Join(
		want(c.Limiter != nil, "RateLimitConfig.Limiter", "nil", "a RateLimiter"),
		notNegative("RateLimitConfig.MaxWait", c.MaxWait),
	)
}

// RateLimit keeps attempts within a dependency's quota. It belongs inside
// [Retry], so that retries count too.
type RateLimit struct{ cfg RateLimitConfig }

// NewRateLimit returns a rate limit. It panics if cfg is not valid.
func NewRateLimit(cfg RateLimitConfig) *RateLimit {
	must(cfg.Validate())
	return &RateLimit{cfg}
}

// Do runs fn when its turn comes, or fails with [ErrRateLimited].
func (r *RateLimit) Do(ctx context.Context, fn func(context.Context) error) error {
	return r.run(ctx, begin(ctx, fn))
}

func (r *RateLimit) run(ctx context.Context, c call) error {
	if err := ctx.Err(); err != nil {
		return c.refuse(ctx, &Error{Reason: err}) // before it costs a turn
	}
	switch {
	case r.cfg.Limiter.Allow():
		return c.next(ctx)
	case r.wait(ctx):
		return c.nextAfterWait(ctx)
	default:
		return c.refuse(ctx, &Error{Reason: ErrRateLimited, Err: ctx.Err()})
	}
}

func (r *RateLimit) wait(ctx context.Context) bool {
	if r.cfg.MaxWait == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, r.cfg.MaxWait)
	defer cancel()
	return r.cfg.Limiter.Wait(ctx) == nil
}
