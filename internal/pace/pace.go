// Package pace decides when the next attempt may go to a dependency that has a
// quota. A [Bucket] keeps to a quota that is known. A [Learner] finds one that is
// not, from three kinds of evidence: the rate that is accepted between throttled
// answers (round.go, rate.go, trial.go), a run of answers that are all throttled (pause.go), and the
// dependency's own count of what is left (countdown.go).
//
// The invariant is that evidence against one account never holds the others back
// for long: each of the three gives way to answers that contradict it.
//
// Both are state machines that are given the time. A [Limiter] puts a lock, the
// clock and a queue around them.
package pace

import "time"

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

	// Retries that are throttled again while other attempts are accepted point to one
	// account. A few are enough to rule out a pace, unless a retry has been accepted.
	stubbornDoubt = 2
	stubbornProof = 8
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
	trial trial // while there is one

	// foreign is the attempts whose throttled share is taken for one account's, and
	// left alone, until retryAt.
	foreign      sample
	retryAt      time.Time
	failedTrials int

	// lastThrottled is the serial number of the latest throttled attempt, and unsent
	// counts the later ones that went nowhere.
	lastThrottled, unsent int64
	// stubborn counts the retries that were throttled again right after another
	// attempt was accepted. An accepted retry clears it, and more take it below 0.
	stubborn      int
	retryAccepted bool
	otherAccepted bool // The last accepted answer was to a first attempt, and is not counted yet.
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

// InCharge reports whether l slows down in answer to throttling. It does not
// while it takes the throttled answers for one account's.
func (l *Learner) InCharge() bool {
	return l.paced() || l.foreign.sent == 0 && !l.suspectsOneAccount()
}

// RetriesHelp reports whether l is in charge, and retries get through.
func (l *Learner) RetriesHelp() bool {
	return l.InCharge() && (l.retryAccepted || l.retriesInFlight > 1)
}

// suspectsOneAccount discounts stubborn retries while next to nothing is accepted,
// since under any quota they would then be throttled again.
func (l *Learner) suspectsOneAccount() bool {
	enough := stubbornDoubt
	if l.retryAccepted {
		enough = stubbornProof
	}
	// Retries in flight may have been accepted, and not yet answered.
	return l.stubborn-stubbornDoubt*l.retriesInFlight >= enough && l.pause.meanRun < 1/tolerance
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
	if p.retry {
		l.stubborn = max(min(l.stubborn, 1)-1, -stubbornProof)
		l.retryAccepted, l.trial.retryAccepted = true, true
	}
	l.otherAccepted = !p.retry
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

	accepted := p.serial - l.lastThrottled - 1 - l.unsent // since the last throttled attempt
	l.disorder = max(l.disorder*disorderDecay, float64(min(l.lastThrottled-p.serial, p.serial)))
	l.lastThrottled, l.unsent = max(l.lastThrottled, p.serial), 0
	if p.retry && accepted > 0 && l.otherAccepted {
		l.stubborn, l.otherAccepted = l.stubborn+1, false
	}
	if l.paced() {
		l.slowDown(now, p, accepted)
	} else {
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
	share := min(maxTrialShare, all.share(), l.round.firstAttemptShare(all))
	l.round = round{began: now, after: l.sent}
	if now.After(l.retryAt) {
		l.foreign = sample{}
	}
	switch {
	case l.suspectsOneAccount(), all.share() <= tolerance:
	case l.foreign.sent > 0 && !all.exceeds(l.foreign):
		l.foreign = l.foreign.plus(all)
	default:
		l.rate, l.trial = newRate(now, perSecond), trial{began: now, before: all, share: share}
		l.stubborn = min(l.stubborn, 0)
	}
}

// slowDown lowers the pace, or ends it if it does no good.
func (l *Learner) slowDown(now time.Time, p Permit, accepted int64) {
	if p.sentAt.Before(l.trial.began) {
		return
	}
	if accepted > 0 {
		l.trial.add(accepted)
	}
	if l.trial.runs == 0 {
		return // Until an attempt is accepted, this is owed to what was sent earlier.
	}
	l.rate.throttled()
	switch {
	case l.trial.failed(now, l.rate):
		l.foreign = l.trial.before
		// Trials back off exponentially, and take at most a thirtieth of the time.
		l.retryAt = now.Add(min(max(firstRetrial<<min(l.failedTrials, 4), 30*now.Sub(l.trial.began)), forgetAfter))
		l.failedTrials++
	case !l.suspectsOneAccount():
		return
	}
	l.rate, l.round = rate{}, round{}
}

func (l *Learner) paced() bool { return l.rate.perSecond > 0 }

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
