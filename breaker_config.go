package brace

import (
	"cmp"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/window"
)

// BreakerConfig configures a [Breaker], which opens when any of its rules says so.
type BreakerConfig struct {
	// Window is how far back the rules look. Default 10 s.
	Window time.Duration `json:"window" yaml:"window"`
	// FailureRate opens at this share of failed calls in the window. Default 0.5.
	FailureRate float64 `json:"failure_rate" yaml:"failure_rate"`
	// MinCalls is how many calls the window needs before a rate counts. Default 10.
	MinCalls int `json:"min_calls" yaml:"min_calls"`
	// ConsecutiveFailures opens at this many failures in a row. Default: 10, or
	// MinCalls if that is more, while traffic is too thin for FailureRate. With
	// [New]'s own open times, also if they span 400 ms and the window has at most
	// 500 calls.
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
	// count as the dependency's failure. Default 100 ms; in [New], at most half
	// of Config.Timeout and Config.Deadline, and the adaptive limit follows it too.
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
	// OnStateChange is told of each change, in order, with no lock held.
	OnStateChange func(from, to State) `json:"-" yaml:"-"`
	// ObserveOnly changes state and reports as usual, but refuses nothing.
	ObserveOnly bool `json:"observe_only" yaml:"observe_only"`
	// Disabled passes every call straight through.
	Disabled bool `json:"disabled" yaml:"disabled"`

	selfTuned bool // New's open times: see cooldown.go
}

// Validate reports each field that is out of range.
func (c BreakerConfig) Validate() error {
	return errors.Join(
		want(c.Window >= 0 && c.Window <= 24*time.Hour, "BreakerConfig.Window", c.Window, "0 (the default) to 24h"),
		share("BreakerConfig.FailureRate", c.FailureRate),
		notNegative("BreakerConfig.MinCalls", c.MinCalls),
		notNegative("BreakerConfig.ConsecutiveFailures", c.ConsecutiveFailures),
		notNegative("BreakerConfig.FailureCount", c.FailureCount),
		notNegative("BreakerConfig.SlowCall", c.SlowCall),
		share("BreakerConfig.SlowCallRate", c.SlowCallRate),
		want(c.SlowCallRate == 0 || c.SlowCall != 0, "BreakerConfig.SlowCall", c.SlowCall, "more than 0 when SlowCallRate is set"),
		want(!c.DisableFailureRate || c.ConsecutiveFailures != 0 || c.FailureCount != 0 || c.SlowCall != 0,
			"BreakerConfig.DisableFailureRate", true, "ConsecutiveFailures, FailureCount or SlowCall set with it"),
		notNegative("BreakerConfig.FairTime", c.FairTime),
		notNegative("BreakerConfig.OpenFor", c.OpenFor),
		notNegative("BreakerConfig.MaxOpenFor", c.MaxOpenFor),
		atMost("BreakerConfig.OpenFor", c.OpenFor, "MaxOpenFor", c.MaxOpenFor),
		want(c.Probes >= 0 && c.Probes <= maxProbes, "BreakerConfig.Probes", c.Probes, "0 (the default) to 1,000"),
		share("BreakerConfig.ProbeShare", c.ProbeShare),
		notNegative("BreakerConfig.ProbeTimeout", c.ProbeTimeout),
		c.validateFleet(),
	)
}

const (
	defaultFairTime = 100 * time.Millisecond
	defaultOpenFor  = 30 * time.Second
	defaultStreak   = 10
	maxProbes       = 1000
)

func (c BreakerConfig) withDefaults() BreakerConfig {
	c.Window = cmp.Or(c.Window, 10*time.Second)
	c.FailureRate = cmp.Or(c.FailureRate, 0.5)
	c.MinCalls = cmp.Or(c.MinCalls, 10)
	c.SlowCallRate = cmp.Or(c.SlowCallRate, 0.5)
	c.FairTime = cmp.Or(c.FairTime, defaultFairTime)
	c.MaxOpenFor = cmp.Or(c.MaxOpenFor, c.OpenFor, defaultOpenFor)
	c.OpenFor = cmp.Or(c.OpenFor, min(defaultOpenFor, c.MaxOpenFor))
	if c.ProbeShare > 0 {
		c.Probes = cmp.Or(c.Probes, min(c.MinCalls, maxProbes))
	}
	c.Probes = cmp.Or(c.Probes, 1)
	c.ProbeTimeout = cmp.Or(c.ProbeTimeout, 30*time.Second)
	return c
}

// trips reports whether a closed breaker with this window should open.
func (c *BreakerConfig) trips(w window.Summary) bool {
	enough := w.Calls >= int64(c.MinCalls)
	switch {
	case c.ConsecutiveFailures > 0 && w.Streak >= int64(c.ConsecutiveFailures),
		c.FailureCount > 0 && w.Failed >= int64(c.FailureCount),
		enough && reaches(w.Slow, w.Calls, c.SlowCallRate):
		return true
	case c.DisableFailureRate:
		return false
	case enough:
		return reaches(w.Failed, w.Calls, c.FailureRate) || c.quietClientSeesOutage(w)
	default:
		return c.defaultStreakReached(w)
	}
}

func (c *BreakerConfig) defaultStreakReached(w window.Summary) bool {
	return c.ConsecutiveFailures == 0 && w.Streak >= int64(max(defaultStreak, c.MinCalls))
}

// fairTimeOf returns the default FairTime for attempts that take at most attempt.
func fairTimeOf(attempt time.Duration) time.Duration { return min(defaultFairTime, attempt/2) }

func reaches[N int | int64](part, whole N, rate float64) bool {
	return float64(part)/float64(whole) >= rate
}
