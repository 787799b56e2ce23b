package pace

import "time"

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
	absent bool // the last answer had no count

	// The count from the latest attempt to be answered.
	serial, remaining int64
	resetAt           time.Time
	lastSend          time.Time

	// An earlier count, which all attempts after the serial number sentBy must be under.
	earlier struct {
		remaining, sentBy int64
		resetAt           time.Time
	}
	doubtUntil time.Time
}

func (c *countdown) asked(now time.Time, sent int64) time.Duration {
	if c.absent || sent-c.serial < c.remaining || now.Before(c.doubtUntil) {
		return 0
	}
	return until(c.resetAt, now)
}

func (c *countdown) delay(now time.Time, sent int64) time.Duration {
	return min(c.asked(now, sent), until(c.lastSend.Add(ProbeEvery), now))
}

func (c *countdown) send(now time.Time) { c.lastSend = now }

func (c *countdown) unsent(p Permit) {
	if p.serial > c.serial {
		c.remaining++
	}
}

func (c *countdown) accepted(now time.Time, p Permit, q Quota, sent int64) {
	if q.Reset <= 0 {
		c.absent, c.doubtUntil = true, later(c.doubtUntil, c.resetAt)
		return
	}
	q.Remaining = min(max(q.Remaining, 0), 1<<53)
	resetAt := now.Add(min(q.Reset, MaxPause))
	if c.contradicts(now, p, q, sent) {
		c.doubtUntil = later(c.doubtUntil, later(resetAt, c.resetAt))
	}
	if p.serial > c.earlier.sentBy {
		c.earlier.remaining, c.earlier.sentBy, c.earlier.resetAt = q.Remaining, sent, resetAt
	}
	if p.serial > c.serial {
		c.serial, c.remaining, c.resetAt = p.serial, q.Remaining, resetAt
	}
	c.absent = false
}

func (c *countdown) contradicts(now time.Time, p Permit, q Quota, sent int64) bool {
	if c.absent {
		return q.Remaining == 0 // some servers begin to count only near the end
	}
	sameWindow := now.Before(c.earlier.resetAt.Add(-resetRounding))
	rose := p.serial > c.earlier.sentBy && q.Remaining >= c.earlier.remaining
	jumped := now.Before(c.resetAt) && c.remaining-q.Remaining > maxJump+sent-min(p.serial, c.serial)
	return sameWindow && rose || jumped
}
