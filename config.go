package brace

import (
	"cmp"
	"errors"
	"time"
)

const defaultTimeout = 5 * time.Second

// Config configures the standard chain. Name is required, Timeout is worth
// setting, and the rest has safe defaults.
type Config struct {
	// Name stands for the dependency in errors, events and metrics. Required.
	Name string `json:"name" yaml:"name"`

	// Timeout bounds one attempt. Default 5 s.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// AdaptiveTimeout, if its Floor is set, shortens Timeout to follow the p99.
	AdaptiveTimeout AdaptiveTimeoutConfig `json:"adaptive_timeout" yaml:"adaptive_timeout"`
	// DisableTimeout leaves attempts bounded only by their context. The adaptive
	// limit is then off too, unless Deadline or its own Timeout says what is late.
	DisableTimeout bool `json:"disable_timeout" yaml:"disable_timeout"`

	// Deadline bounds the whole call. Default: only the caller's context does.
	Deadline time.Duration `json:"deadline" yaml:"deadline"`
	// Reserve ends a call this long before the caller's own deadline, to leave
	// time for a fallback. Default 0.
	Reserve time.Duration `json:"reserve" yaml:"reserve"`
	// MinTimeLeft refuses a call that has less time than this. Default 0.
	MinTimeLeft time.Duration `json:"min_time_left" yaml:"min_time_left"`

	// SendKeys gives every call an idempotency key, which lets the adapters
	// repeat a write. Set it only if the dependency honours keys. Default: a call
	// has a key only if its caller offers one.
	SendKeys bool `json:"send_keys" yaml:"send_keys"`
	// RequireKey refuses a call whose caller offers no key.
	RequireKey bool `json:"require_key" yaml:"require_key"`

	// Classify sees each error from fn before the policies do, and returns it,
	// marked where needed with [Permanent], [NoRetry] or [Mark]. Returning nil
	// leaves the error as it was.
	Classify func(error) error `json:"-" yaml:"-"`
	// Observers are told of every [Event]. Default: none, which costs nothing.
	Observers []Observer `json:"-" yaml:"-"`

	Retry         RetryConfig         `json:"retry" yaml:"retry"`
	Breaker       BreakerConfig       `json:"breaker" yaml:"breaker"`
	RateLimit     RateLimitConfig     `json:"rate_limit" yaml:"rate_limit"` // default: none
	Bulkhead      BulkheadConfig      `json:"bulkhead" yaml:"bulkhead"`     // default: no fixed cap
	AdaptiveLimit AdaptiveLimitConfig `json:"adaptive_limit" yaml:"adaptive_limit"`
}

// Validate reports each field that is out of range, or at odds with another layer.
func (c Config) Validate() error {
	errs := []error{
		validateObserved("Config.Name", c.Name, "Config.Observers", c.Observers),
		timeLimit("Config.Timeout", c.Timeout),
		timeLimit("Config.Deadline", c.Deadline),
		notNegative("Config.Reserve", c.Reserve),
		notNegative("Config.MinTimeLeft", c.MinTimeLeft),
		c.Retry.Validate(),
		c.Breaker.Validate(),
		c.AdaptiveLimit.Validate(),

		want(!c.DisableTimeout || c.Timeout == 0 && !c.adaptive(), "Config.DisableTimeout", true, "false when a timeout is set"),
		atMost("Config.Timeout", c.Timeout, "Deadline", c.Deadline),
		atMost("Config.MinTimeLeft", c.MinTimeLeft, "Deadline", c.Deadline),
		atMost("Config.AdaptiveTimeout.Ceiling", c.AdaptiveTimeout.Ceiling, "Timeout", c.Timeout),
		below("Config.Retry.BaseDelay", c.Retry.BaseDelay, "Deadline", c.Deadline),
		below("Config.RateLimit.MaxWait", c.RateLimit.MaxWait, "Deadline", c.Deadline),
		below("Config.Bulkhead.MaxWait", c.Bulkhead.MaxWait, "Deadline", c.Deadline),
		below("Config.Breaker.SlowCall", c.Breaker.SlowCall, "an attempt's time", c.attemptTime()),
		atMost("Config.Timeout", c.Timeout, "Breaker.ProbeTimeout", c.Breaker.ProbeTimeout),
	}
	if c.adaptive() {
		errs = append(errs, c.withDefaults().AdaptiveTimeout.Validate())
	}
	if c.rateLimited() {
		errs = append(errs, c.RateLimit.Validate())
	}
	if c.capped() {
		errs = append(errs, c.Bulkhead.Validate())
	}
	return errors.Join(errs...)
}

func (c *Config) adaptive() bool    { return c.AdaptiveTimeout != AdaptiveTimeoutConfig{} }
func (c *Config) capped() bool      { return c.Bulkhead != BulkheadConfig{} }
func (c *Config) rateLimited() bool { return c.RateLimit.Limiter != nil || c.RateLimit.MaxWait != 0 }

// attemptTime returns the longest that an attempt can take, or 0 for no bound.
func (c *Config) attemptTime() time.Duration {
	if c.DisableTimeout {
		return c.Deadline
	}
	return min(cmp.Or(c.AdaptiveTimeout.Ceiling, c.Timeout, defaultTimeout), cmp.Or(c.Deadline, forever))
}

// withDefaults fills in what one layer must know of the others.
func (c Config) withDefaults() Config {
	c.Timeout = cmp.Or(c.AdaptiveTimeout.Ceiling, c.Timeout, defaultTimeout)
	if c.adaptive() {
		c.AdaptiveTimeout.Ceiling = c.Timeout
	}
	c.Breaker.selfTuned = c.Breaker.OpenFor == 0 && c.Breaker.MaxOpenFor == 0
	c.AdaptiveLimit.fairTime = c.Breaker.FairTime
	if attempt := c.attemptTime(); attempt > 0 {
		c.AdaptiveLimit.Timeout = cmp.Or(c.AdaptiveLimit.Timeout, attempt)
		c.Breaker.FairTime = cmp.Or(c.Breaker.FairTime, fairTimeOf(attempt))
		// A sum that overflows leaves the breaker's own default.
		c.Breaker.ProbeTimeout = cmp.Or(c.Breaker.ProbeTimeout, max(attempt+c.RateLimit.MaxWait+c.Bulkhead.MaxWait+time.Second, 0))
	}
	c.AdaptiveLimit.Disabled = c.AdaptiveLimit.Disabled || c.AdaptiveLimit.Timeout == 0
	return c
}

// standardChain builds the layers of a valid config, outermost first.
func (c Config) standardChain() Policy {
	c = c.withDefaults()
	var policies []Policy
	if c.Deadline > 0 || c.Reserve > 0 || c.MinTimeLeft > 0 {
		policies = append(policies, &Deadline{cmp.Or(c.Deadline, forever), c.Reserve, c.MinTimeLeft})
	}
	policies = append(policies,
		&Idempotency{require: c.RequireKey, generate: c.SendKeys},
		NewRetry(c.Retry),
		NewBreaker(c.Breaker),
	)
	if c.rateLimited() {
		policies = append(policies, NewRateLimit(c.RateLimit))
	}
	if c.capped() {
		policies = append(policies, NewBulkhead(c.Bulkhead))
	}
	policies = append(policies, NewAdaptiveLimit(c.AdaptiveLimit))
	switch {
	case c.adaptive():
		policies = append(policies, NewAdaptiveTimeout(c.AdaptiveTimeout))
	case !c.DisableTimeout:
		policies = append(policies, NewTimeout(c.Timeout))
	}
	return Chain(policies...)
}
