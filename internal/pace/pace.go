// Package pace keeps attempts within quotas: one that is known, and those that are
// learned from throttled answers.
//
// A learned pace sends a little more than its quota is accepting. If the throttling is
// about the rate, as much gets through as before. If it is about something else, such
// as one account among many, less does, and the pace ends.
//
// Invariant: no call is held back for what was learned from another quota.
package pace

import "time"

const (
	// A round needs this long, this many answers, and a few that were accepted. Under a
	// pace, a few of each kind are enough, so that a bad pace is soon over.
	roundTime    = time.Second
	roundAnswers = 50
	few          = 5
	// Refusals come back sooner than answers, which may so belong to another round. A round
	// goes on until the accepted answers and the unrefused attempts agree within this factor.
	agreement = 1.5

	// With over these shares throttled, a pace starts, and one that lets less through ends.
	startShare = 0.3
	endShare   = 0.2
	// A pace is this many times the accepted rate, so that it finds any more that there is.
	headroom = 1.05
	// It has let less through if under this share of the rate without it is accepted, and it
	// never sinks below that. While it has cost no call, it must have let much less through.
	lessShare     = 0.9
	muchLessShare = 0.75

	// A quota that is not throttled for this long is forgotten. A pace is measured afresh
	// after as long and this many calls, and one that did harm is not tried for twice as long.
	memory    = time.Minute
	paceCalls = 600

	// After this many accepted answers in a row, over a round's time, each further one raises
	// a pace that holds calls back. That is a quarter more in each second.
	cleanAnswers = 20
	raisePerCall = 0.25

	// If this many retries are throttled and none is accepted, the requests are the cause.
	futileRetries = 5
)

// A learner finds the pace of one quota. It has no lock.
type learner struct {
	bucket // with no rate while there is no pace
	round  round

	startedAt time.Duration
	unpaced   float64       // the accepted rate before the pace
	costly    bool          // The pace has cost a call.
	retryAt   time.Duration // No pace starts before this.

	throttledAt      time.Duration
	acceptedInARow   int
	throttledRetries int
	acceptedRetry    bool
}

// A round runs from one moment at which the quota ran out to another. So it measures the
// quota's own rate, whether that is kept by a bucket or in fixed windows.
type round struct {
	since                     time.Duration
	stage                     stage
	sent, accepted, throttled float64
}

type stage uint8

const (
	draining  stage = iota // Answers still come to attempts from before the change.
	ready                  // The round starts when the quota next runs out.
	measuring              // It has started.
)

func (l *learner) accept(now, sentAt time.Duration, retry, holdsBack bool) {
	l.round.accepted++
	l.acceptedInARow++
	l.acceptedRetry = l.acceptedRetry || retry
	if l.round.stage == draining && sentAt > l.round.since {
		l.round.stage = ready
	}
	if l.perSecond > 0 && holdsBack && l.acceptedInARow > cleanAnswers && now-l.throttledAt > roundTime {
		l.perSecond += raisePerCall
	}
}

func (l *learner) throttle(now time.Duration, retry bool) {
	switch r := l.round; {
	case l.acceptedInARow == 0:
	case r.stage == ready:
		l.round = round{since: now, stage: measuring}
	case r.stage == measuring && r.complete(now, l.perSecond > 0):
		l.round = round{since: now, stage: measuring}
		l.conclude(now, r)
	}
	l.round.throttled++
	l.acceptedInARow, l.throttledAt = 0, now
	if retry {
		l.throttledRetries++
	}
}

func (r round) complete(now time.Duration, paced bool) bool {
	enough := r.accepted+r.throttled >= roundAnswers || (paced && r.throttled >= few)
	agreed := r.through() >= few && max(r.accepted, r.sent-r.throttled) <= agreement*r.through()
	return enough && agreed && now-r.since >= roundTime
}

// through is how many attempts the quota has let through.
func (r round) through() float64 { return min(r.accepted, r.sent-r.throttled) }

func (l *learner) conclude(now time.Duration, r round) {
	accepted, share := r.through()/(now-r.since).Seconds(), r.throttled/(r.accepted+r.throttled)
	switch {
	case l.perSecond == 0:
		if share > startShare && now >= l.retryAt && (l.acceptedRetry || l.throttledRetries < futileRetries) {
			// The bucket starts empty, and can save up as much as the round has seen accepted.
			l.bucket = bucket{perSecond: headroom * accepted, size: r.accepted, missing: r.accepted - 1, asOf: now}
			l.startedAt, l.unpaced, l.costly, l.round.stage = now, accepted, false, draining
		}
	case share > endShare && (accepted < muchLessShare*l.unpaced || (l.costly && accepted < lessShare*l.unpaced)):
		l.perSecond, l.retryAt = 0, now+2*memory
	case now-l.startedAt > max(memory, seconds(paceCalls/l.unpaced)):
		l.perSecond = 0
	default:
		l.perSecond = headroom * max(accepted, lessShare*l.unpaced)
	}
}
