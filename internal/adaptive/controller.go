package adaptive

const (
	oneTimeout = 1.0

	sampleGap = 0.01 // between the calls that it learns from, unless the load doubles

	// Shares of the time that callers allow.
	healthyLatency = 0.5  // at most
	slowFailure    = 0.9  // a failure this late counts as a timeout
	unanswered     = 1.35 // a guess at how long a call that timed out would have taken

	// The limit is lifted once it has held no call back for calmTime, and either
	// calmCalls or the quiet time have passed.
	calmTime  = 3
	calmCalls = 50
)

// A controller decides which calls pass. From when its alarm rings or the
// dependency stalls, it limits them to the capacity, until that is no longer
// needed. It takes the time as an argument, and has no lock.
type controller struct {
	quietTime float64 // after which what it has seen is out of date
	fairTime  float64 // the least that allowed can be, so that impatient callers make no stall
	allowed   float64 // the time that callers' deadlines leave, on average, up to a timeout

	alarm    alarm
	capacity capacity
	silence  silence
	grace    grace

	admittedAt, sampledAt float64
	newestAnswered        float64 // when that call was admitted
	sampledLoad           int32

	limiting bool
	passed   int32 // since heldAt
	heldAt   float64
}

func newController(quietTime, fairTime float64) controller {
	return controller{quietTime: quietTime, fairTime: fairTime, allowed: oneTimeout, newestAnswered: -1}
}

// admit decides on a call that would bring the number in flight to load.
func (k *controller) admit(now float64, load int32, repeat bool) (Ticket, bool) {
	k.catchUp(now)
	if k.limiting && k.holds(now, load, repeat) {
		k.heldAt, k.passed = now, 0
		return Ticket{}, false
	}
	return k.issue(now, load, repeat), true
}

// catchUp draws the conclusions from the time that has passed.
func (k *controller) catchUp(now float64) {
	if idle := now - k.admittedAt; idle > 2*oneTimeout {
		k.grace.begin() // nothing has been in flight for a timeout, so nothing is known
		if idle > k.quietTime {
			k.alarm.reset()
		}
	}
	if k.calm(now) {
		k.lift()
	}
	if k.alarm.advance(now, k.slow()) {
		k.engage(now)
	}
}

func (k *controller) holds(now float64, load int32, repeat bool) bool {
	return k.bars(repeat) || (int(load) > k.limit(now) && now-k.admittedAt <= oneTimeout)
}

// bars reports whether a call is held whatever the load.
func (k *controller) bars(repeat bool) bool { return repeat && k.silence.barsRepeats() }

// mayPass reports whether a call that is held, and cannot wait, goes over the limit.
func (k *controller) mayPass(repeat bool) bool {
	return k.grace.on && !k.grace.full && !k.bars(repeat)
}

func (k *controller) limit(now float64) int {
	return int(max(k.capacity.size(now, k.allowed)-k.silence.backlog(), 1))
}

func (k *controller) slow() float64 { return k.alarm.usual.slow(k.allowed) }

// issue admits a call, whatever the limit.
func (k *controller) issue(now float64, load int32, repeat bool) Ticket {
	k.admittedAt, k.passed = now, min(k.passed+1, calmCalls)
	k.silence.admitted(repeat)
	// Behind a backlog, load is not all that the dependency has to do.
	sample := k.silence.timeouts == 0 && (now-k.sampledAt >= sampleGap || load/2 > k.sampledLoad)
	if sample {
		k.sampledAt, k.sampledLoad = now, load
	}
	return Ticket{start: now, cohort: k.alarm.admit(now), load: load, marks: marks{k.limiting, repeat, sample}}
}

// noteAllowed takes in the time that a caller's deadline left for its call.
func (k *controller) noteAllowed(allowed float64) {
	k.allowed += (min(max(allowed, k.fairTime), oneTimeout) - k.allowed) / recentMemory
}

func (k *controller) finish(now float64, t Ticket, r Result) {
	took := min(now-t.start, oneTimeout)
	switch {
	case r == Answered:
		k.answered(now, t, took)
	case r == TimedOut, r != Abandoned && took >= slowFailure*k.allowed:
		k.timedOut(now, t)
	default:
		k.alarm.forget(t.cohort)
		if r == Failed {
			k.silence = silence{}
		}
	}
}

// finishUntimed is finish for a call that was admitted without the clock, and so
// before any limit. It still tells how a backlog is faring.
func (k *controller) finishUntimed(now float64, r Result) {
	switch {
	case r == Answered:
		k.silence = silence{}
		k.capacity.countAnswer(now, k.allowed)
	case r == TimedOut && k.limiting && k.newestAnswered < now-oneTimeout: // not overtaken
		k.silence.timedOut(false)
		k.grace.end()
	}
}

func (k *controller) answered(now float64, t Ticket, took float64) {
	k.alarm.answered(t.cohort, took < k.slow())
	if t.sample {
		k.capacity.learn(t.load, took, false)
	}
	if k.limiting {
		k.capacity.countAnswer(now, k.allowed)
		healthy := min(k.slow(), healthyLatency*k.allowed)
		if k.capacity.latency < healthy || (k.silence.stalled() && took < healthy) {
			k.grace.begin()
		} else if k.capacity.fit.bounded() {
			k.grace.full = true
		}
	} else if t.sample {
		k.alarm.usual.add(took)
	}
	k.silence, k.newestAnswered = silence{}, max(k.newestAnswered, t.start)
}

func (k *controller) timedOut(now float64, t Ticket) {
	if t.sample {
		k.capacity.learn(t.load, unanswered*k.allowed, true)
	}
	if t.start <= k.newestAnswered {
		return // others have overtaken it, so it is part of a tail
	}
	k.silence.timedOut(t.repeat)
	if k.silence.stalled() {
		k.engage(now)
	}
	k.grace.end()
}

func (k *controller) engage(now float64) {
	if !k.limiting {
		k.limiting, k.heldAt, k.passed = true, now, 0
		k.grace.begin()
		k.capacity.restart()
	}
}

func (k *controller) calm(now float64) bool {
	unneeded := now - k.heldAt
	return k.limiting && unneeded > calmTime && (k.passed == calmCalls || unneeded > k.quietTime)
}

// lift also forgets the usual latency, since the dependency may have settled at another.
func (k *controller) lift() {
	k.limiting, k.silence, k.alarm.usual = false, silence{}, baseline{}
	k.alarm.reset()
	k.capacity.restart()
}
