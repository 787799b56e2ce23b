// Package pace decides when the next attempt may go to a dependency that has a
// quota. A [Bucket] keeps to a quota that is known. A [Learner] finds one that is
// not, from three kinds of evidence: the rate that is accepted between throttled
// answers (round.go, rate.go), a run of answers that are all throttled (pause.go), and
// the dependency's own count of what is left (countdown.go).
//
// Any of these might be about one account only, so each gives way to answers that
// contradict it. A pace is tentative, and may delay a first attempt but not refuse it,
// until slowing down has cut the throttled share (trial.go) or retries fare as well as
// other attempts (retries.go).
//
// Both are state machines that are given the time. A [Limiter] puts a lock, the
// clock and a queue around them.
package pace

import (
	"math"
	"time"
)

const (
	// MaxPause caps the pauses that are passed on to other calls.
	MaxPause = 24 * time.Hour
	// ProbeEvery is the longest that no attempt at all is allowed, in case the
	// dependency has changed its mind or spoke of one account only.
	ProbeEvery = 30 * time.Second

	// forgetAfter is how long what was learned outlasts the last sign of a quota.
	forgetAfter = time.Minute
	// firstRetrial is the least time from a pace that did no good to the next one.
	firstRetrial = 5 * time.Second
	// disorderDecay is how much of the disorder is left after each throttled answer.
	disorderDecay = 0.99
	// tolerance is the throttled share that is not worth slowing down for.
	tolerance = 0.05
)

// A Permit identifies an attempt when its answer comes. The zero Permit stands
// for an attempt that was sent while the Learner was idle.
type Permit struct {
	serial int64
	sentAt time.Time
	retry  bool
}

// A Learner paces attempts by the answers to earlier ones. The zero value is ready.
type Learner struct {
	sent            int64 // the serial number of the last Permit
	inFlight        int64 // Permits that have not come back
	retriesInFlight int   // among them
	countdown       countdown
	episode
}

// An episode is what has been learned since throttling began.
type episode struct {
	keepUntil time.Time // zero if there is no episode
	after     int64     // the serial number of the last attempt before it

	pause pause
	round round // while there is no pace
	rate  rate
	trial trial // while there is one, or it has yielded

	yielded float64 // the pace to resume at the next throttled answer, or 0

	retries retryTest
	// throttleTime is the longest that a throttled answer has lately taken.
	throttleTime time.Duration

	// foreign is the attempts whose throttled share is taken for one account's, and
	// left alone, until retryAt.
	foreign      sample
	retryAt      time.Time
	failedTrials int

	// lastThrottled is the serial number of the latest throttled attempt, and unsent
	// counts the later ones that went nowhere.
	lastThrottled, unsent int64
	// disorder is by how many attempts throttled answers have lately overtaken each other.
	disorder float64
}

// Idle reports that l delays nothing, and need not be told of attempts or answers
// until one is throttled or comes with a [Quota].
func (l *Learner) Idle() bool { return l.keepUntil.IsZero() && l.countdown.absent }

// Delay returns how long the next attempt must wait, unless an answer changes that.
func (l *Learner) Delay(now time.Time) time.Duration {
	l.forget(now)
	delay := max(l.pause.delay(now), l.countdown.delay(now, l.inFlight))
	if l.paced() {
		return max(delay, l.rate.delay(now))
	}
	return delay
}

// Asked returns what is left of the pause that holds attempts back, as the
// dependency stated it, or 0. It can be longer than Delay, which allows probes.
func (l *Learner) Asked(now time.Time) time.Duration {
	return max(l.pause.asked(now), l.countdown.asked(now, l.inFlight))
}

// PerSecond returns the learned pace, or 0 if there is none.
func (l *Learner) PerSecond(now time.Time) float64 {
	l.forget(now)
	return l.rate.perSecond
}

// Tentative reports whether all that holds attempts back is a guess, which might be
// about one account. A call may be delayed for a guess, but not refused.
func (l *Learner) Tentative(now time.Time) bool {
	if l.forget(now); l.paced() {
		l.trial.check(l.acceptedUpTo(l.sent)-l.pending(), l.rate)
	}
	return (l.paced() || l.pause.gap > 0) && !l.proven() && !l.pause.binding && l.countdown.delay(now, l.inFlight) == 0
}

// proven reports whether the quota has been shown to be ours.
func (l *Learner) proven() bool {
	byRetries := l.retries.odds >= sureOdds || l.retries.odds > 0 && l.trial.holds(l.rate)
	// A trial can pass by luck, so it does not count if every retry is throttled again.
	return byRetries || l.trial.passed && l.trial.against < 0 && (l.retries.through || l.retries.stubborn == 0)
}

// Yield suspends what is tentative, for a call that can wait no longer, and reports
// whether there was any.
func (l *Learner) Yield(now time.Time) bool {
	if !l.Tentative(now) {
		return false
	}
	switch {
	case !l.paced():
	case l.trial.holds(l.rate):
		l.trial.weigh(l.acceptedUpTo(l.sent))
		l.yielded, l.rate = l.rate.perSecond, rate{}
	default: // It could never pass, so the quota is measured again.
		l.rate, l.round, l.trial = rate{}, round{}, trial{}
	}
	l.pause.gap, l.pause.next = 0, time.Time{}
	return true
}

// pending returns how many of the latest attempts may yet be throttled.
func (l *Learner) pending() int64 {
	return int64(math.Ceil(l.rate.perSecond * l.throttleTime.Seconds()))
}

// acceptedUpTo counts the attempts of the trial since the last throttled one.
func (l *Learner) acceptedUpTo(serial int64) int64 {
	return serial - max(l.lastThrottled, l.trial.after) - l.unsent
}

// InCharge reports whether l slows down in answer to throttling. It does not
// while it takes the throttled answers for one account's.
func (l *Learner) InCharge() bool {
	if l.failedTrials > 0 && !l.retries.through {
		return false
	}
	return l.keptPace() > 0 || l.foreign.sent == 0 && !l.retries.failed(l.retriesInFlight)
}

// RetriesHelp reports whether l is in charge, and retries get through.
func (l *Learner) RetriesHelp() bool {
	return l.InCharge() && (l.retries.through || l.retriesInFlight > 1)
}

// Send records an attempt that Delay allows.
func (l *Learner) Send(now time.Time, retry bool) Permit {
	if l.paced() {
		l.rate.send(now)
	}
	l.round.send(now, retry)
	l.pause.send(now)
	l.countdown.send(now, l.sent)
	l.sent++
	if l.inFlight++; retry {
		l.retriesInFlight++
	}
	return Permit{l.sent, now, retry}
}

// Unsent records that the attempt did not reach the dependency after all.
func (l *Learner) Unsent(p Permit) {
	if p.serial > l.round.after {
		l.round.unsent++
	}
	if p.serial > l.lastThrottled {
		l.unsent++
	}
	l.Unanswered(p)
}

// Unanswered records that the attempt ended with no word on the quota. Each Permit
// must come back once: here, or to Unsent, Accepted or Throttled.
func (l *Learner) Unanswered(p Permit) {
	if p.serial > 0 {
		l.inFlight--
	}
	if p.retry {
		l.retriesInFlight--
	}
}

// Accepted records an answer that was not throttled, and what it said of the quota.
func (l *Learner) Accepted(now time.Time, p Permit, q Quota) {
	l.Unanswered(p)
	l.countdown.accepted(now, p, q, l.sent, l.inFlight)
	if l.keepUntil.IsZero() {
		return
	}
	l.pause.accepted(p.serial > l.after)
	l.retries.accepted(p.retry)
	l.round.accepted(p)
	if l.paced() {
		l.rate.accepted()
	}
}

// Throttled records a throttled answer, and the pause that it asked for, if any.
func (l *Learner) Throttled(now time.Time, p Permit, asked time.Duration) {
	l.Unanswered(p)
	if l.forget(now); l.keepUntil.IsZero() {
		l.after, l.lastThrottled, l.unsent = l.sent, l.sent, 0
	}
	asked = min(max(asked, 0), MaxPause)
	l.keepUntil = later(l.keepUntil, now.Add(min(asked, ProbeEvery)+forgetAfter))
	l.pause.throttled(now, asked, p.retry)
	if p.serial > 0 {
		l.throttleTime = max(l.throttleTime*9/10, now.Sub(p.sentAt))
	}

	accepted := l.acceptedUpTo(p.serial - 1)
	l.retries.throttled(p.retry, accepted > 0)
	l.disorder = max(l.disorder*disorderDecay, float64(min(l.lastThrottled-p.serial, p.serial)))
	l.lastThrottled, l.unsent = max(l.lastThrottled, p.serial), 0
	switch {
	case l.paced():
		l.slowDown(now, p, accepted)
	case l.yielded > 0:
		l.rate, l.yielded = newRate(now, l.yielded), 0
		l.trial.began, l.trial.after, l.trial.runs = now, l.sent, 0
	default:
		l.measure(now, p)
	}
	l.round.quietUntil = later(l.round.quietUntil, later(now.Add(asked), l.pause.next))
}

// measure starts a pace if a round ends with more throttling than is one account's.
func (l *Learner) measure(now time.Time, p Permit) {
	if l.round.began.IsZero() {
		l.round = round{began: now, after: l.sent}
	}
	all, perSecond, ended := l.round.add(p, l.disorder)
	if !ended {
		return
	}
	share := trialShare(min(all.share(), l.round.firstAttemptShare(all)), all.sent-l.round.retries.sent)
	l.round = round{began: now, after: l.sent}
	if now.After(l.retryAt) || l.retries.odds >= mostOdds {
		l.foreign = sample{}
	}
	switch {
	case all.share() <= tolerance:
	case l.foreign.sent > 0 && !all.exceeds(l.foreign):
		l.foreign = l.foreign.plus(all)
	default:
		l.rate = newRate(now, perSecond)
		l.trial = trial{began: now, after: l.sent, before: all, share: share, pace: l.rate.perSecond}
		l.retries.pardon()
	}
}

// slowDown lowers the pace, or ends it if it does no good.
func (l *Learner) slowDown(now time.Time, p Permit, accepted int64) {
	if p.serial <= l.trial.after {
		return
	}
	if accepted > 0 {
		l.trial.check(accepted-l.pending(), l.rate)
		l.trial.add(accepted)
	} else if p.serial < l.lastThrottled {
		l.trial.retract()
	}
	if l.trial.runs == 0 {
		return // Until an attempt is accepted, this is owed to what was sent earlier.
	}
	l.rate.throttled()
	if !l.trial.failed(l.rate, l.retries.through) && !l.retries.failed(l.retriesInFlight) {
		return
	}
	if !l.trial.passed { // Otherwise the quota has changed, and is measured again.
		l.foreign = l.trial.before
		// Trials back off exponentially, and take at most a thirtieth of the time.
		l.retryAt = now.Add(min(max(firstRetrial<<min(l.failedTrials, 4), 30*now.Sub(l.trial.began)), forgetAfter))
		l.failedTrials++
	}
	l.rate, l.round, l.trial = rate{}, round{}, trial{}
	l.retries.odds = min(l.retries.odds, 0)
}

func (l *Learner) paced() bool { return l.rate.perSecond > 0 }

// keptPace returns the pace even while it has yielded.
func (l *Learner) keptPace() float64 { return max(l.rate.perSecond, l.yielded) }

func (l *Learner) forget(now time.Time) {
	if !l.keepUntil.IsZero() && now.After(l.keepUntil) {
		l.episode = episode{}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func until(t, now time.Time) time.Duration { return max(t.Sub(now), 0) }
