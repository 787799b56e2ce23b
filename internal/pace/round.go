package pace

import (
	"math"
	"time"
)

const (
	// A round needs this many throttled attempts, so that a stray one slows nothing.
	minThrottled = 5
	// It needs this many unless a retry was accepted, which one account's would not be.
	manyThrottled = 20
	// few attempts are too few to measure by in a short round, or to matter in a long one.
	few = 3
	// A round ends when accepted times throttled attempts reach enough: the more the
	// measuring costs, the rougher a figure will do. Or it ends after longRound.
	enough     = 200
	shortRound = 50 * time.Millisecond
	longRound  = time.Second
	// A round in which nothing is sent for this long measures the callers, not the quota.
	maxSilence = 3 * time.Second
)

// A sample counts attempts.
type sample struct{ sent, throttled float64 }

func (s sample) accepted() float64    { return s.sent - s.throttled }
func (s sample) share() float64       { return s.throttled / max(s.sent, 1) }
func (s sample) plus(t sample) sample { return sample{s.sent + t.sent, s.throttled + t.throttled} }

// exceeds reports whether s has a higher throttled share than t by more than four
// standard errors: a two-proportion z-test.
func (s sample) exceeds(t sample) bool {
	pooled := s.plus(t).share()
	return s.share()-t.share() > 4*math.Sqrt(pooled*(1-pooled)*(1/s.sent+1/t.sent))
}

// A round measures the quota, from one throttled answer to a later one. The quota
// was used up at both ends, so what was accepted in between is what it grants in
// that time, whether it is a token bucket or a fixed window. BBR measures a traffic
// policer in this way. An attempt counts as accepted unless it is throttled, since
// a refusal comes quickly and real work may not.
type round struct {
	began      time.Time // zero if no round is under way
	quietUntil time.Time // until then, the dependency asked for silence
	after      int64     // the serial number of the last attempt before the round
	last       Permit    // the latest attempt that was throttled; answers come in any order

	answered, throttled, unsent float64 // answered counts those known to be accepted
	alive                       bool    // Some attempt, perhaps an earlier one, has been accepted since it began.
	retries                     sample
}

func (r *round) send(now time.Time, retry bool) {
	if now.Sub(r.quietUntil) > maxSilence {
		*r = round{}
	}
	r.quietUntil = later(r.quietUntil, now)
	if retry {
		r.retries.sent++
	}
}

func (r *round) accepted(p Permit) {
	if r.alive = true; p.serial > r.after {
		r.answered++
	}
}

// add counts a throttled attempt. If that ends the round, it returns all the
// round's attempts and the rate at which they were accepted.
func (r *round) add(p Permit, disorder float64) (all sample, perSecond float64, ended bool) {
	if p.serial <= r.after {
		return sample{}, 0, false
	}
	r.throttled++
	if p.retry {
		r.retries.throttled++
	}
	if p.serial > r.last.serial {
		r.last = p
	}
	all, lasted := sample{float64(r.last.serial-r.after) - r.unsent, r.throttled}, r.last.sentAt.Sub(r.began)
	measured := all.accepted() >= few && all.accepted()*all.throttled >= enough && lasted >= shortRound ||
		all.accepted() >= 1 && lasted >= longRound
	// An attempt that has no answer yet may be a throttled one that was overtaken.
	doubtful := min(all.accepted()-r.answered, disorder)
	certain := r.alive && (doubtful <= all.accepted()/8 || doubtful <= few && lasted >= longRound)
	if !measured || !certain || all.throttled < minThrottled || all.throttled < manyThrottled && r.retries.accepted() < 1 {
		return sample{}, 0, false
	}
	return all, all.accepted() / lasted.Seconds(), true
}

// firstAttemptShare returns the throttled share without the retries, since one
// account's would swell it. It is smoothed by Laplace's rule of succession.
func (r *round) firstAttemptShare(all sample) float64 {
	throttled := all.throttled - r.retries.throttled
	return (throttled + 1) / (max(all.sent-r.retries.sent, throttled) + 2)
}
