package brace

import (
	"time"

	"github.com/brace-go/brace/internal/window"
)

// cooldown returns how long a breaker stays open. It last stayed open for
// previous, and first opened downFor ago; both are 0 if it was closed.
func (c *BreakerConfig) cooldown(previous, downFor time.Duration) time.Duration {
	if !c.selfTuned {
		return min(max(times(previous, 2), c.OpenFor), c.MaxOpenFor)
	}
	// Doubling can sleep through as much good time as the outage lasted. A
	// sixteenth bounds that loss, and the jitter keeps instances out of step.
	d := min(max(downFor/16, time.Second), defaultOpenFor)
	return between(d*7/10, d)
}

// quietClientSeesOutage opens sooner than the failure rate would, since a short
// open time makes a mistake cheap. A quiet client needs that: its retry budget is
// large beside its traffic, and would multiply the load until the rate caught up.
func (c *BreakerConfig) quietClientSeesOutage(w window.Summary) bool {
	return c.selfTuned && w.Calls <= 500 && c.defaultStreakReached(w) && w.StreakFor >= 400*time.Millisecond
}
