package brace

import (
	"cmp"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/circuit"
)

// BreakerConfig configures a [Breaker], which opens when any of its rules says so.
//
// In [New], a rule is on only if it is set, and MinCalls turns on FailureRate unless it
// serves SlowCall. With no rule, the breaker opens only on an outage, so that one failing
// shard does not cost the calls to the rest. An outage is at least 10 requests that fail
// over at least 400 ms, with no success between them. Retries are not further requests.
//
// Through an outage, that breaker lets a sample of first attempts go: one in two at first,
// falling to one in 32, and at least one a second. The first success closes it, and so does
// a Window and a ProbeTimeout with no failure. With a Fleet, or with OpenFor, MaxOpenFor,
// Probes or ProbeShare set, it has a cool-down and probes instead, as after any other rule.
type BreakerConfig struct {
	// Window is how far back the rules look. Default 10 s.
	Window time.Duration `json:"window" yaml:"window"`
	// FailureRate opens at this share of failed calls in the window. Default 0.5.
	FailureRate float64 `json:"failure_rate" yaml:"failure_rate"`
	// MinCalls is how many calls the window needs before a rate counts. Default 10.
	MinCalls int `json:"min_calls" yaml:"min_calls"`
	// ConsecutiveFailures opens at this many failures in a row. Default: 10, or
	// MinCalls if that is more, while traffic is too thin for FailureRate.
	ConsecutiveFailures int `json:"consecutive_failures" yaml:"consecutive_failures"`
	// FailureCount opens at this many failures in the window. Default: off.
	FailureCount int `json:"failure_count" yaml:"failure_count"`
	// SlowCall is the duration from which a call is slow, with any wait in a queue
	// further in. A slow probe has failed. Default: off.
	SlowCall time.Duration `json:"slow_call" yaml:"slow_call"`
	// SlowCallRate opens at this share of slow calls in the window. Default 0.5.
	SlowCallRate float64 `json:"slow_call_rate" yaml:"slow_call_rate"`
	// DisableFailureRate leaves only the rules that you set yourself.
	DisableFailureRate bool `json:"disable_failure_rate" yaml:"disable_failure_rate"`
	// FairTime is how long an attempt must have had for the caller's deadline to
	// count as the dependency's failure. Default 100 ms; in [New], at most half of an
	// attempt's time, or nine tenths of it if no rule is set.
	FairTime time.Duration `json:"fair_time" yaml:"fair_time"`

	// OpenFor is how long the breaker refuses calls before it probes. Default
	// 30 s. In [New], if MaxOpenFor is unset too, it is about 1 s at first, and
	// grows to 30 s as the outage lasts.
	OpenFor time.Duration `json:"open_for" yaml:"open_for"`
	// MaxOpenFor doubles the open time after each failed probe, up to this.
	// Default: no growth.
	MaxOpenFor time.Duration `json:"max_open_for" yaml:"max_open_for"`
	// Probes is how many calls a half-open breaker lets through. All must succeed
	// for it to close. Default 1, or MinCalls with ProbeShare.
	Probes int `json:"probes" yaml:"probes"`
	// ProbeShare draws the probes from this share of the traffic, such as 0.05,
	// and judges them together, by FailureRate. Default: off.
	ProbeShare float64 `json:"probe_share" yaml:"probe_share"`
	// ProbeTimeout is how long a probe keeps its slot; a later result is void.
	// It doubles each time that happens, until the breaker leaves half-open.
	// Default 30 s; in [New], a second more than an attempt can take.
	ProbeTimeout time.Duration `json:"probe_timeout" yaml:"probe_timeout"`

	// Fleet shares openings and the probe with the service's other instances. It
	// rules out Probes above 1, ProbeShare and a [Group]. Default: none.
	Fleet Fleet `json:"-" yaml:"-"`
	// OnStateChange is told of each change, in order, with no lock held. It runs on
	// the goroutine of a call, which delivers two changes at most; if it is so slow
	// that more are waiting, later calls deliver those.
	OnStateChange func(from, to State) `json:"-" yaml:"-"`
	// ObserveOnly changes state and reports as usual, but refuses nothing.
	ObserveOnly bool `json:"observe_only" yaml:"observe_only"`
	// Disabled passes every call straight through.
	Disabled bool `json:"disabled" yaml:"disabled"`
}

// Validate reports each field that is out of range.
func (c BreakerConfig) Validate() error {
	return errors.Join(
		check.Want(c.Window >= 0 && c.Window <= 24*time.Hour, "BreakerConfig.Window", c.Window, "0 (the default) to 24h"),
		check.Share("BreakerConfig.FailureRate", c.FailureRate),
		check.Count("BreakerConfig.MinCalls", c.MinCalls),
		check.Count("BreakerConfig.ConsecutiveFailures", c.ConsecutiveFailures),
		check.Count("BreakerConfig.FailureCount", c.FailureCount),
		check.TimeLimit("BreakerConfig.SlowCall", c.SlowCall),
		check.Share("BreakerConfig.SlowCallRate", c.SlowCallRate),
		check.Want(c.SlowCallRate == 0 || c.SlowCall != 0, "BreakerConfig.SlowCall", c.SlowCall, "more than 0 when SlowCallRate is set"),
		check.Want(!c.DisableFailureRate || c.ConsecutiveFailures != 0 || c.FailureCount != 0 || c.SlowCall != 0,
			"BreakerConfig.DisableFailureRate", true, "ConsecutiveFailures, FailureCount or SlowCall set with it"),
		check.Duration("BreakerConfig.FairTime", c.FairTime),
		check.Duration("BreakerConfig.OpenFor", c.OpenFor),
		check.Duration("BreakerConfig.MaxOpenFor", c.MaxOpenFor),
		check.AtMost("BreakerConfig.OpenFor", c.OpenFor, "MaxOpenFor", c.MaxOpenFor),
		check.Want(c.Probes >= 0 && c.Probes <= maxProbes, "BreakerConfig.Probes", c.Probes, "0 (the default) to 1,000"),
		check.Share("BreakerConfig.ProbeShare", c.ProbeShare),
		check.TimeLimit("BreakerConfig.ProbeTimeout", c.ProbeTimeout),
		c.validateFleet(),
	)
}

const (
	defaultFairTime = 100 * time.Millisecond
	defaultOpenFor  = 30 * time.Second
	defaultStreak   = 10
	maxProbes       = 1000
)

// breakerSettings are a valid config with its defaults filled in.
type breakerSettings struct {
	circuit.Settings
	fairTime      time.Duration
	onStateChange func(from, to State)
}

// settings is for a breaker that is used by itself.
func (c BreakerConfig) settings() *breakerSettings {
	s := circuit.Settings{
		Window:       cmp.Or(c.Window, 10*time.Second),
		MinCalls:     cmp.Or(c.MinCalls, 10),
		Streak:       c.ConsecutiveFailures,
		FailureCount: c.FailureCount,
		SlowCall:     c.SlowCall,
		SlowCallRate: cmp.Or(c.SlowCallRate, 0.5),
		MaxOpenFor:   cmp.Or(c.MaxOpenFor, c.OpenFor, defaultOpenFor),
		Trial: circuit.Rules{
			Probes: cmp.Or(c.Probes, 1), Share: c.ProbeShare,
			FailureRate: cmp.Or(c.FailureRate, 0.5), Lease: cmp.Or(c.ProbeTimeout, 30*time.Second),
		},
		Enforcing: !c.ObserveOnly && !c.Disabled,
		Disabled:  c.Disabled,
	}
	s.OpenFor = cmp.Or(c.OpenFor, min(defaultOpenFor, s.MaxOpenFor))
	if c.ProbeShare > 0 {
		s.Trial.Probes = cmp.Or(c.Probes, min(s.MinCalls, maxProbes))
	}
	if !c.DisableFailureRate {
		s.FailureRate = s.Trial.FailureRate
	}
	if !c.DisableFailureRate && c.ConsecutiveFailures == 0 {
		s.ThinStreak = max(defaultStreak, s.MinCalls)
	}
	return &breakerSettings{s, cmp.Or(c.FairTime, defaultFairTime), c.OnStateChange}
}

// standardSettings is for the breaker of [New], whose attempts are given attemptTime.
func (c BreakerConfig) standardSettings(attemptTime time.Duration) *breakerSettings {
	wantsRate := c.FailureRate != 0 || (c.MinCalls != 0 && c.SlowCall == 0)
	c.DisableFailureRate = c.DisableFailureRate || !wantsRate
	s := c.settings()
	s.Outage = !wantsRate && c.ConsecutiveFailures == 0 && c.FailureCount == 0 && c.SlowCall == 0
	if c.OpenFor == 0 && c.MaxOpenFor == 0 {
		s.OpenFor = 0
		s.Sampling = s.Outage && c.Fleet == nil && c.Probes == 0 && c.ProbeShare == 0
	}
	s.fairTime = cmp.Or(c.FairTime, min(defaultFairTime, attemptTime/2))
	if s.Outage {
		s.fairTime = cmp.Or(c.FairTime, attemptTime-attemptTime/10)
	}
	return s
}
