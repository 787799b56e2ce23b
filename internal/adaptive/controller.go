package adaptive

import "math"

// The values were tuned on the failure scenarios.
const (
	targetLatency = 0.75 // of the timeout
	countNoise    = 0.8  // times the root of a count

	// The limit sways, so that the fit sees more than one load.
	sway       = 0.15
	swayPeriod = 6 // timeouts

	sampleGap     = 0.02 // timeouts between the calls that it learns from
	recentMemory  = 8    // calls
	highestRecent = 0.85 // of the timeout; other clients may be what fills the workers
	unanswered    = 1.4  // a guess at the timeouts that such a call would have taken
	slowFailure   = 0.9  // of the timeout

	// The limit is lifted once it has held no call back for this long, and this
	// many calls have passed or Limit's quietTime has.
	calmTimeouts = 3
	calmCalls    = 50
)

// A controller decides which calls pass. It takes the time as an argument, in
// timeouts, and has no lock.
//
// From when its alarm rings it allows the greater of two numbers. By Little's
// law, as many calls as were answered within the target latency will be answered
// that soon again. And as many as the dependency has workers do not queue at all,
// which is what counts when the service time itself is near the target.
type controller struct {
	quietTime float64

	alarm   alarm
	fit     workerFit
	silence silence
	recent  float64 // latency

	admittedAt, sampledAt float64
	newestAnswered        float64 // when that call was admitted

	limiting           bool
	engagedAt, heldAt  float64
	graceUntil         float64
	passed             int32 // since heldAt
	workers            float64
	answers, countedAt float64 // a count that fades over targetLatency
}

// admit decides on a call that would bring the number in flight to load.
func (k *controller) admit(now float64, load int32, repeat bool) (Ticket, bool) {
	if k.calm(now) {
		k.lift()
	}
	if k.alarm.rings(now) {
		k.engage(now)
	}
	if k.limiting && k.holds(now, load, repeat) {
		k.heldAt, k.passed = now, 0
		return Ticket{}, false
	}
	return k.issue(now, load, repeat), true
}

func (k *controller) holds(now float64, load int32, repeat bool) bool {
	return repeat && k.silence.barsRepeats() || int(load) > k.limit(now) && now-k.admittedAt <= 1
}

// issue admits a call, whatever the limit.
func (k *controller) issue(now float64, load int32, repeat bool) Ticket {
	k.admittedAt, k.passed = now, min(k.passed+1, calmCalls)
	k.silence.admitted(repeat)
	// Behind a backlog, load is not what the dependency has to do.
	sample := now-k.sampledAt >= sampleGap && k.silence.timeouts == 0
	if sample {
		k.sampledAt = now
	}
	return Ticket{start: now, cohort: k.alarm.admit(now), load: load, repeat: repeat, sample: sample}
}

func (k *controller) finish(now float64, t Ticket, r Result) {
	took := min(now-t.start, 1)
	switch {
	case r == Answered:
		k.answered(now, t, took)
	case r == TimedOut, r == Failed && t.timed() && took >= slowFailure:
		k.timedOut(now, t)
	case t.timed():
		k.alarm.forget(t.cohort)
	}
}

func (k *controller) answered(now float64, t Ticket, took float64) {
	k.silence, k.newestAnswered = silence{}, max(k.newestAnswered, t.start)
	if k.limiting {
		k.answers, k.countedAt = k.recentAnswers(now)+1, now
	}
	if t.timed() {
		k.alarm.answered(t.cohort, took)
	}
	if t.sample {
		k.learn(t.load, took, false)
		if !k.limiting {
			k.alarm.usual.add(t.load, took)
		}
	}
}

func (k *controller) timedOut(now float64, t Ticket) {
	if t.start >= k.newestAnswered || !t.timed() && k.limiting {
		k.silence.timedOut(t.repeat)
		if k.silence.stalled() {
			k.engage(now)
		}
		k.graceUntil = 0
	}
	if t.sample {
		k.learn(t.load, unanswered, true)
	}
}

func (k *controller) learn(load int32, took float64, timedOut bool) {
	k.fit.add(load, took, timedOut)
	k.recent += (took - k.recent) / recentMemory
	if k.limiting {
		k.workers = k.fit.guess() * min(highestRecent/k.recent, 1)
	}
}

func (k *controller) engage(now float64) {
	if k.limiting {
		return
	}
	k.limiting, k.engagedAt, k.graceUntil = true, now, now+1
	k.heldAt, k.passed, k.answers = now, 0, 0
	k.fit.forgetService()
	k.fit.atLeast(k.alarm.usual.load - 1) // the calls that each one found in flight
	k.workers = k.fit.guess()
}

// lift also forgets the usual latency, since the dependency may have settled at another.
func (k *controller) lift() {
	k.limiting, k.silence, k.alarm.usual, k.alarm.surplus = false, silence{}, baseline{}, 0
	k.fit.forgetService()
}

func (k *controller) calm(now float64) bool {
	unneeded := now - k.heldAt
	return k.limiting && unneeded > calmTimeouts && (k.passed == calmCalls || unneeded > k.quietTime)
}

// inGrace reports whether the limit is new, and nothing has yet timed out under
// it. The dependency may only have paused, or become slower without being full.
func (k *controller) inGrace(now float64) bool { return now < k.graceUntil }

func (k *controller) limit(now float64) int {
	answers := k.recentAnswers(now)
	swayed := answers * (1 + sway*math.Sin(2*math.Pi*(now-k.engagedAt)/swayPeriod))
	allowed := max(swayed-countNoise*math.Sqrt(answers), math.Round(k.workers))
	return int(max(allowed-k.silence.backlog(), 1))
}

func (k *controller) recentAnswers(now float64) float64 {
	return k.answers * math.Exp((k.countedAt-now)/targetLatency)
}
