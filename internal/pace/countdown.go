package pace

import (
	"math"
	"time"
)

// A Quota is what an answer says is left. The zero value says nothing.
type Quota struct {
	Remaining int64         // requests that will still be accepted
	Reset     time.Duration // until there are more
}

const (
	// maxJump is how far a count may fall beyond our own attempts, as other
	// instances use the quota too, and still be taken for the same count.
	maxJump = 16
	// resetRounding is how much too late a reset in whole seconds can be.
	resetRounding = time.Second
)

// A countdown stops attempts when they have used what the dependency said was
// left. It does so only while all answers tell of one count that runs down: counts
// that rise or jump, or answers with none, mean that there are several accounts.
type countdown struct {
	absent  bool // The last answer had no count.
	guessed bool // No answer has come since the last reset.

	remaining, most int64
	resetAt         time.Time // zero if there is no count
	// These are the serial numbers of the last attempts that were sent before the
	// count came, and before the last reset.
	beforeCount, beforeReset int64

	lastSeen   time.Time // when an attempt was last sent or answered
	doubtUntil time.Time
}

// asked takes every attempt in flight off the count, though some may be in it already.
func (c *countdown) asked(now time.Time, inFlight int64) time.Duration {
	if inFlight < c.remaining || now.Before(c.doubtUntil) {
		return 0
	}
	return until(c.resetAt, now)
}

func (c *countdown) delay(now time.Time, inFlight int64) time.Duration {
	return min(c.asked(now, inFlight), until(c.lastSeen.Add(ProbeEvery), now))
}

// send guesses that a reset grants as much as ever, until an answer tells. Otherwise
// all the calls that waited for it would go at once.
func (c *countdown) send(now time.Time, sent int64) {
	if c.lastSeen = now; c.resetAt.IsZero() || now.Before(c.resetAt) {
		return
	}
	if !c.guessed {
		c.beforeReset = sent
	}
	c.remaining, c.resetAt, c.guessed = c.most+1, now.Add(probeWait), true
}

func (c *countdown) accepted(now time.Time, p Permit, q Quota, sent, inFlight int64) {
	if q.Reset <= 0 {
		*c = countdown{absent: true, doubtUntil: later(c.doubtUntil, c.resetAt)}
		return
	}
	if c.beforeReset > 0 && p.serial <= c.beforeReset {
		return
	}
	q.Remaining = min(max(q.Remaining, 0), math.MaxInt32)
	resetAt := now.Add(min(q.Reset, MaxPause))
	// Answers come in any order, so only an attempt sent after the count can outdate it.
	first, newer := c.resetAt.IsZero() || c.guessed, p.serial > c.beforeCount
	rose := newer && q.Remaining >= c.remaining && now.Before(c.resetAt.Add(-resetRounding))
	jumped := c.remaining-q.Remaining > maxJump+inFlight && now.Before(c.resetAt)
	// Some servers begin to count only near the end, but not at the very end.
	if c.absent && q.Remaining == 0 || !first && (rose || jumped) {
		c.doubtUntil = later(c.doubtUntil, later(resetAt, c.resetAt))
	}
	if first || newer || q.Remaining < c.remaining {
		c.remaining, c.resetAt, c.beforeCount = q.Remaining, resetAt, sent
	}
	c.absent, c.guessed, c.most, c.lastSeen = false, false, max(c.most, q.Remaining), now
}
