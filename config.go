package brace

import (
	"cmp"
	"errors"
	"reflect"
	"strconv"
	"time"
)

// Config configures the standard chain. Name is required, Timeout is worth
// setting, and the rest has safe defaults.
type Config struct {
	// Name stands for the dependency in errors, events and metrics. Required.
	Name string `json:"name" yaml:"name"`

	// Timeout bounds one attempt; at least 100 µs. Default 5 s.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// AdaptiveTimeout, if its Floor is set, shortens Timeout to follow the p99.
	AdaptiveTimeout AdaptiveTimeoutConfig `json:"adaptive_timeout" yaml:"adaptive_timeout"`
	// DisableTimeout leaves attempts bounded only by their context. The adaptive
	// limit is then off too, unless Deadline or its own Timeout says what is late.
	DisableTimeout bool `json:"disable_timeout" yaml:"disable_timeout"`

	// Deadline bounds the whole call; at least 100 µs. Default: only the caller's context does.
	Deadline time.Duration `json:"deadline" yaml:"deadline"`
	// Reserve ends a call this long before the caller's own deadline, to leave
	// time for a fallback. Default 0.
	Reserve time.Duration `json:"reserve" yaml:"reserve"`
	// MinTimeLeft refuses a call that has less time than this. Default 0.
	MinTimeLeft time.Duration `json:"min_time_left" yaml:"min_time_left"`

	// Idempotent says that every call is safe to repeat, as [Idempotent] does for one.
	// Default: after a timeout or a broken connection, only a read or a call with an
	// idempotency key is repeated.
	Idempotent bool `json:"idempotent" yaml:"idempotent"`
	// SendKeys gives every call an idempotency key, which lets the adapters
	// repeat a write. Set it only if the dependency honours keys. Default: a call
	// has a key only if its caller offers one.
	SendKeys bool `json:"send_keys" yaml:"send_keys"`
	// RequireKey refuses a call whose caller offers no key.
	RequireKey bool `json:"require_key" yaml:"require_key"`

	// Endpoints are the addresses of replicas that share their state, idempotency
	// keys included. Each attempt goes to one that is well and not busy: fn asks
	// [Endpoint] which, and bracehttp needs no help. They may be base URLs, host:port
	// or whatever fn's client takes; at most 1,000 with Standby. bracehttp balances
	// the requests whose host is Name, as in http://search/items, and those for an
	// address that is or was among them.
	//
	// dns+http://name:port, dns+https://name and dns+name:port each stand for every
	// address of that name, or a random subset if there is no room for all. A call that
	// finds the list 10 s old starts a lookup and does not wait for it. A lookup that
	// fails or finds nothing keeps the last list. Default: none.
	Endpoints []string `json:"endpoints,omitempty" yaml:"endpoints,omitempty"`
	// Standby are addresses that get the reads while none of Endpoints is well.
	// Writes still go to Endpoints then, as many at a time as there are of those,
	// and more are refused with an error that matches [ErrBreakerOpen]. Default: none.
	Standby []string `json:"standby,omitempty" yaml:"standby,omitempty"`

	// Classify sees each error from fn before the policies do, and returns it,
	// marked where needed with [Permanent], [NoRetry] or [Mark]. Returning nil
	// leaves the error as it was.
	Classify func(error) error `json:"-" yaml:"-"`
	// Observers are told of every [Event]. Default: none, which costs nothing.
	Observers []Observer `json:"-" yaml:"-"`

	Retry         RetryConfig         `json:"retry" yaml:"retry"`
	RetryBudget   BudgetConfig        `json:"retry_budget" yaml:"retry_budget"` // unless Retry.Budget is set
	Breaker       BreakerConfig       `json:"breaker" yaml:"breaker"`
	RateLimit     RateLimitConfig     `json:"rate_limit" yaml:"rate_limit"` // default: only a learned pace
	Bulkhead      BulkheadConfig      `json:"bulkhead" yaml:"bulkhead"`     // default: no fixed cap
	AdaptiveLimit AdaptiveLimitConfig `json:"adaptive_limit" yaml:"adaptive_limit"`
}

// Validate reports each field that is out of range, or at odds with another layer.
func (c Config) Validate() error {
	errs := []error{
		validateObserved("Config.Name", c.Name, "Config.Observers", c.Observers),
		check.TimeLimit("Config.Timeout", c.Timeout),
		check.TimeLimit("Config.Deadline", c.Deadline),
		check.Duration("Config.Reserve", c.Reserve),
		check.Duration("Config.MinTimeLeft", c.MinTimeLeft),
		validateEndpoints(c.Endpoints, c.Standby),
		c.Retry.Validate(),
		c.RetryBudget.Validate(),
		c.Breaker.Validate(),
		c.RateLimit.Validate(),
		c.AdaptiveLimit.Validate(),

		check.Want(!c.DisableTimeout || (c.Timeout == 0 && !c.adaptive()), "Config.DisableTimeout", true, "false when a timeout is set"),
		check.Want(c.Retry.Budget == nil || c.RetryBudget == BudgetConfig{}, "Config.RetryBudget", "set", "it left out when Retry.Budget is set in code"),
		check.AtMost("Config.Timeout", c.Timeout, "Deadline", c.Deadline),
		check.AtMost("Config.MinTimeLeft", c.MinTimeLeft, "Deadline", c.Deadline),
		check.AtMost("Config.AdaptiveTimeout.Ceiling", c.AdaptiveTimeout.Ceiling, "Timeout", c.Timeout),
		check.Below("Config.Retry.BaseDelay", c.Retry.BaseDelay, "Deadline", c.Deadline),
		check.Below("Config.RateLimit.MaxWait", c.RateLimit.MaxWait, "Deadline", c.Deadline),
		check.Below("Config.Bulkhead.MaxWait", c.Bulkhead.MaxWait, "Deadline", c.Deadline),
		check.Below("Config.Breaker.SlowCall", c.Breaker.SlowCall, "an attempt's time", c.attemptTime()),
		check.AtMost("Config.Timeout", c.Timeout, "Breaker.ProbeTimeout", c.Breaker.ProbeTimeout),
	}
	if c.adaptive() {
		errs = append(errs, c.withDefaults().AdaptiveTimeout.Validate())
	}
	if c.capped() {
		errs = append(errs, c.Bulkhead.Validate())
	}
	return errors.Join(errs...)
}

func (c *Config) adaptive() bool { return c.AdaptiveTimeout != AdaptiveTimeoutConfig{} }
func (c *Config) capped() bool   { return c.Bulkhead != BulkheadConfig{} }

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
	if attempt := c.attemptTime(); attempt > 0 {
		c.AdaptiveLimit.Timeout = cmp.Or(c.AdaptiveLimit.Timeout, attempt)
		// A sum that overflows leaves the breaker's own default.
		c.Breaker.ProbeTimeout = cmp.Or(c.Breaker.ProbeTimeout, max(attempt+c.RateLimit.MaxWait+c.Bulkhead.MaxWait+time.Second, 0))
	}
	c.AdaptiveLimit.Disabled = c.AdaptiveLimit.Disabled || c.AdaptiveLimit.Timeout == 0
	return c
}

// retrySettings takes the budget to use if the config has none.
func (c *Config) retrySettings(budget *Budget) *retrySettings {
	retry := c.Retry
	retry.Budget = cmp.Or(retry.Budget, budget)
	s := retry.settings()
	s.guardsWrites, s.chosenBudget = true, c.Retry.Budget != nil || c.RetryBudget != BudgetConfig{}
	return s
}

func (c *Config) breakerSettings() *breakerSettings {
	return c.withDefaults().Breaker.standardSettings(cmp.Or(c.attemptTime(), defaultTimeout))
}

// named gives c the name that it must have.
func (c *Config) named(name string) error {
	c.Name = cmp.Or(c.Name, name)
	return check.Want(c.Name == name, "Config.Name", strconv.Quote(c.Name), strconv.Quote(name)+", or none")
}

// succeeding returns c with what only code can set taken over from old, where c
// leaves it out. The ledger does the same for Observers.
func (c Config) succeeding(old *Config) (Config, error) {
	err := errors.Join(
		c.named(old.Name),
		check.Want(c.Breaker.Fleet == nil || sameFleet(c.Breaker.Fleet, old.Breaker.Fleet),
			"BreakerConfig.Fleet", "another fleet", "the one that the dependency was made with"),
	)
	c.Breaker.Fleet = old.Breaker.Fleet
	c.Retry.Budget = cmp.Or(c.Retry.Budget, old.Retry.Budget)
	if c.RateLimit.Limiter == nil {
		c.RateLimit.Limiter = old.RateLimit.Limiter
	}
	if c.Classify == nil {
		c.Classify = old.Classify
	}
	if c.Retry.RetryIf == nil {
		c.Retry.RetryIf = old.Retry.RetryIf
	}
	if c.Retry.BackOff == nil {
		c.Retry.BackOff = old.Retry.BackOff
	}
	if c.Breaker.OnStateChange == nil {
		c.Breaker.OnStateChange = old.Breaker.OnStateChange
	}
	return c, err
}

// sameFleet gives a fleet whose type cannot be compared the benefit of the doubt.
func sameFleet(a, b Fleet) bool {
	return b != nil && (!reflect.ValueOf(a).Comparable() || a == b)
}
