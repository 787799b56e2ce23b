package pace

import "time"

const (
	// minRate is the slowest pace, in attempts a second. Below it, pauses do the work.
	minRate = 0.5
	// maxStep is the largest share of the pace that one throttled answer takes off.
	maxStep = 0.1
	// A settled pace is throttled about creepShare of the time, and creepRate times a
	// second besides. The second part favours the slower of two instances that share
	// a quota, so that they converge, as under additive increase in TCP.
	creepShare = 0.015
	creepRate  = 0.15
	// answersPerBurst is how many accepted answers in a row earn one attempt of burst.
	answersPerBurst = 20
)

// A rate is a pace that follows the quota. Each throttled answer takes one attempt
// a second off it, so that it settles on the accepted rate within about a second.
// Accepted answers raise it: slowly at first and then ever faster, like the convex
// part of CUBIC (RFC 9438), until an answer is throttled again.
type rate struct {
	perSecond float64 // 0 if there is no pace
	peak      float64
	streak    float64 // accepted answers since the last throttled one
	tested    bool    // It has been throttled, so it is not far under the quota.
	bucket    Bucket
}

func newRate(now time.Time, perSecond float64) rate {
	perSecond = max(perSecond, minRate)
	return rate{perSecond: perSecond, peak: perSecond, bucket: Bucket{1, now}}
}

// delay allows a burst only as it is earned, since the dependency may allow none.
func (r *rate) delay(now time.Time) time.Duration {
	return r.bucket.Delay(now, r.perSecond, 1+min(r.streak/answersPerBurst, r.perSecond))
}

func (r *rate) send(now time.Time) { r.bucket.Take(now, r.perSecond) }

func (r *rate) step() float64 { return min(1, maxStep*r.perSecond) }

func (r *rate) accepted() {
	r.streak++
	// The curve's unit of time is about a second, or longer for a slow pace.
	unit := max(r.perSecond, 20)
	if !r.tested { // The first figure may be far too low.
		unit = max(r.perSecond/2, 5)
	}
	t := r.streak / unit
	r.perSecond += r.step() * (creepShare + creepRate/r.perSecond) * (1 + t*t)
	r.peak = max(r.peak, r.perSecond)
}

func (r *rate) throttled() {
	r.perSecond, r.streak, r.tested = max(r.perSecond-r.step(), minRate), 0, true
	r.bucket.Shrink(1)
}
