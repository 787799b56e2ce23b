package brace

import (
	"cmp"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/brace-go/brace/internal/neterr"
)

// RetryConfig configures a [Retry].
type RetryConfig struct {
	// MaxAttempts counts the first attempt too. Default 3, or 10 after a
	// [Verdict.Conflict], or for a call that is throttled while a [RateLimit] finds
	// that the others take turns at its quota.
	MaxAttempts int `json:"max_attempts" yaml:"max_attempts"`
	// BaseDelay is where the backoff starts. Default 100 ms. With no delay set, a
	// throttled call that was asked for no pause pauses for 1 to 1.5 s.
	BaseDelay time.Duration `json:"base_delay" yaml:"base_delay"`
	// MaxDelay is where it stops growing. Default 5 s.
	MaxDelay time.Duration `json:"max_delay" yaml:"max_delay"`
	// Jitter spreads the delays. Default [FullJitter].
	Jitter Jitter `json:"jitter" yaml:"jitter"`
	// BackOff replaces the three fields above with any cenkalti/backoff
	// strategy. It must return a new one for each call that fails.
	BackOff func() backoff.BackOff `json:"-" yaml:"-"`
	// MaxRetryAfter is the longest pause that a dependency can ask for and still
	// be retried. Default 30 s.
	MaxRetryAfter time.Duration `json:"max_retry_after" yaml:"max_retry_after"`
	// RetryIf picks the errors to retry, among those not marked [NotRetryable].
	// Default: all but unknown hosts, bad certificates and the answers that brace
	// recognises, such as sql.ErrNoRows. If set, it also decides after an unknown
	// outcome. See [IsTransient].
	RetryIf func(error) bool `json:"-" yaml:"-"`
	// Budget limits retries across calls. Default: one of its own, which in [New]
	// [Config.RetryBudget] configures. With neither set, the retry of a throttled
	// attempt costs nothing while a [RateLimit] finds that the calls are no excess.
	Budget *Budget `json:"-" yaml:"-"`
	// Persistent also retries refusals, and errors that an inner Retry gave up
	// on. Attempts then multiply, so keep it for a slow loop around a whole job.
	Persistent bool `json:"persistent" yaml:"persistent"`
	// Disabled passes every call straight through, as one attempt does.
	Disabled bool `json:"disabled" yaml:"disabled"`
}

// Validate reports each field that is out of range.
func (c RetryConfig) Validate() error {
	return errors.Join(
		check.Count("RetryConfig.MaxAttempts", c.MaxAttempts),
		check.Duration("RetryConfig.BaseDelay", c.BaseDelay),
		check.Duration("RetryConfig.MaxDelay", c.MaxDelay),
		check.AtMost("RetryConfig.BaseDelay", c.BaseDelay, "MaxDelay", c.MaxDelay),
		c.Jitter.validate("RetryConfig.Jitter"),
		check.Duration("RetryConfig.MaxRetryAfter", c.MaxRetryAfter),
	)
}

// retrySettings are a valid config with its defaults filled in.
type retrySettings struct {
	RetryConfig
	contendedAttempts int
	defaultDelays     bool
	chosenBudget      bool // The user set the budget, so it binds throttled retries too.
	guardsWrites      bool // An unknown outcome ends the call.
}

func (c RetryConfig) settings() *retrySettings {
	s := &retrySettings{
		contendedAttempts: cmp.Or(c.MaxAttempts, 10),
		defaultDelays:     c.BaseDelay == 0 && c.MaxDelay == 0 && c.BackOff == nil,
		chosenBudget:      c.Budget != nil,
	}
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 3)
	c.Disabled = c.Disabled || c.MaxAttempts == 1
	c.MaxDelay = cmp.Or(c.MaxDelay, max(5*time.Second, c.BaseDelay))
	c.BaseDelay = cmp.Or(c.BaseDelay, min(100*time.Millisecond, c.MaxDelay))
	c.MaxRetryAfter = cmp.Or(c.MaxRetryAfter, 30*time.Second)
	if c.Budget == nil {
		c.Budget = NewBudget(BudgetConfig{})
	}
	s.RetryConfig = c
	return s
}

// wants reports whether err, whose verdict is v, is of a kind to retry. A mark
// that calls it an answer is final, but RetryIf decides on one that brace only
// recognised.
func (c *retrySettings) wants(err error, v Verdict, patient bool) bool {
	if _, marked := findVerdict(err); v.settled() && (marked || c.RetryIf == nil) {
		return false
	}
	if c.RetryIf != nil {
		return c.RetryIf(err)
	}
	return v.Retry == Retryable || !neterr.Futile(err) || (patient && neterr.Curable(err))
}

func (c *retrySettings) newBackOff() backoff.BackOff {
	if c.BackOff == nil {
		return c.Jitter.BackOff(c.BaseDelay, c.MaxDelay)
	}
	b := c.BackOff()
	b.Reset()
	return b
}
