package circuit

import (
	"math"
	"time"

	"github.com/brace-go/brace/internal/random"
	"github.com/brace-go/brace/internal/window"
)

// Settings are a breaker's rules, with every default filled in. A rule that is 0 is off.
type Settings struct {
	Window       time.Duration
	MinCalls     int
	FailureRate  float64
	Streak       int
	ThinStreak   int // opens while the window has too few calls for a rate
	FailureCount int
	SlowCall     time.Duration
	SlowCallRate float64

	// Outage opens on an outage, in place of the rules above.
	Outage bool
	// Sampling lets samples through an outage, in place of a cool-down and a trial.
	Sampling bool

	OpenFor, MaxOpenFor time.Duration // If OpenFor is 0, the cool-down grows with the outage.
	Trial               Rules

	Enforcing bool // It does more than observe.
	Disabled  bool
}

// The reasons for which a breaker is not closed, or is forced.
const (
	reasonOutage       = "outage"
	reasonFailureRate  = "failure_rate"
	reasonStreak       = "consecutive_failures"
	reasonFailureCount = "failure_count"
	reasonSlowCalls    = "slow_calls"
	reasonProbeFailed  = "probe_failed"
	reasonForced       = "forced"
	reasonFleet        = "fleet"
)

// trips returns the rule by which a closed breaker with this window opens, or "".
func (s *Settings) trips(w window.Summary) string {
	enough := w.Calls >= int64(s.MinCalls)
	reachesRate := func(part int64, rate float64) bool {
		return enough && rate > 0 && float64(part)/float64(w.Calls) >= rate
	}
	reaches := func(n int64, limit int) bool { return limit > 0 && n >= int64(limit) }
	switch {
	case reaches(w.Streak, s.Streak):
		return reasonStreak
	case reaches(w.Failed, s.FailureCount):
		return reasonFailureCount
	case reachesRate(w.Slow, s.SlowCallRate):
		return reasonSlowCalls
	case reachesRate(w.Failed, s.FailureRate):
		return reasonFailureRate
	case !enough && reaches(w.Streak, s.ThinStreak):
		return reasonStreak
	default:
		return ""
	}
}

// cooldown returns how long a breaker stays open. It last stayed open for
// previous, and first opened downFor ago; both are 0 if it was closed.
func (s *Settings) cooldown(previous, downFor time.Duration) time.Duration {
	if s.OpenFor > 0 {
		return min(max(2*min(previous, math.MaxInt64/2), s.OpenFor), s.MaxOpenFor)
	}
	// Doubling can sleep through as much good time as the outage lasted. A small
	// share of it bounds that loss, and the jitter keeps instances out of step.
	d := min(max(downFor/24, time.Second), s.MaxOpenFor)
	return random.Between(d*7/10, d)
}

// memory returns how long a run of failures is kept with no further one. An attempt
// that hangs takes up to a probe's lease to fail.
func (s *Settings) memory() time.Duration { return max(s.Window+s.Trial.Lease, s.Trial.Lease) }
