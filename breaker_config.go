package brace

import (
	"cmp"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/circuit"
	"github.com/brace-go/brace/internal/window"
)

// BreakerConfig configures a [Breaker], which opens when any of its rules says so.
//
// In [New], while no rule and no MinCalls is set, it has one other rule instead:
// it opens only on an outage, so that one failing shard does not cost the calls to
// the rest. An outage is at least 10 requests that fail with no success between
// them, over at least 400 ms; and ten times as many as have lately been failing in
// a row. Retries do not count as further requests. Setting any rule also turns on
// the default FailureRate, unless DisableFailureRate is set.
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
	// OnStateChange is told of each change, in order, with no lock held. It runs on
	// the goroutine of a call, which delivers two changes at most; if it is so slow
	// that more are waiting, later calls deliver those.
	OnStateChange func(from, to State) `json:"-" yaml:"-"`
	// ObserveOnly changes state and reports as usual, but refuses nothing.
	ObserveOnly bool `json:"observe_only" yaml:"observe_only"`
	// Disabled passes every call straight through.
	Disabled bool `json:"disabled" yaml:"disabled"`

	// New sets these.
	selfTuned, outageOnly bool
	attemptTime           time.Duration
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

func (c BreakerConfig) withDefaults() *BreakerConfig {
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
	return &c
}

func (c *BreakerConfig) hasRule() bool {
	return c.FailureRate != 0 || c.MinCalls != 0 || c.ConsecutiveFailures != 0 || c.FailureCount != 0 || c.SlowCall != 0
}

// trips returns the rule by which a closed breaker with this window opens, or "".
func (c *BreakerConfig) trips(w window.Summary) string {
	enough := w.Calls >= int64(c.MinCalls)
	switch {
	case c.ConsecutiveFailures > 0 && w.Streak >= int64(c.ConsecutiveFailures):
		return reasonStreak
	case c.FailureCount > 0 && w.Failed >= int64(c.FailureCount):
		return reasonFailureCount
	case enough && reaches(w.Slow, w.Calls, c.SlowCallRate):
		return reasonSlowCalls
	case c.DisableFailureRate:
	case enough && reaches(w.Failed, w.Calls, c.FailureRate):
		return reasonFailureRate
	case !enough && c.ConsecutiveFailures == 0 && w.Streak >= int64(max(defaultStreak, c.MinCalls)):
		return reasonStreak
	}
	return ""
}

func (c *BreakerConfig) trialRules() circuit.Rules {
	return circuit.Rules{Probes: c.Probes, Share: c.ProbeShare, FailureRate: c.FailureRate, Lease: c.ProbeTimeout}
}

// cooldown returns how long a breaker stays open. It last stayed open for
// previous, and first opened downFor ago; both are 0 if it was closed.
func (c *BreakerConfig) cooldown(previous, downFor time.Duration) time.Duration {
	if !c.selfTuned {
		return min(max(times(previous, 2), c.OpenFor), c.MaxOpenFor)
	}
	// Doubling can sleep through as much good time as the outage lasted. A small
	// share of it bounds that loss, and the jitter keeps instances out of step.
	d := min(max(downFor/24, time.Second), defaultOpenFor)
	return between(d*7/10, d)
}

// fairTimeOf returns the default FairTime for attempts that take at most attempt.
func fairTimeOf(attempt time.Duration) time.Duration { return min(defaultFairTime, attempt/2) }

func reaches(part, whole int64, rate float64) bool {
	return float64(part)/float64(whole) >= rate
}
