package adaptive

const (
	sampleGap   = 0.01 // between the calls that it learns from
	unanswered  = 1.35 // a guess at how long a call that timed out would have taken
	slowFailure = 0.9  // a failure this late counts as a timeout

	healthyLatency = 0.5 // at most

	// The limit is lifted once it has held no call back for calmTime, and either
	// calmCalls or the quiet time have passed.
	calmTime  = 3
	calmCalls = 50
)

// A controller decides which calls pass. From when its alarm rings or the
// dependency stalls, it limits them to the capacity, until that is no longer
// needed. It takes the time as an argument, and has no lock.
type controller struct {
	quietTime float64

	alarm    alarm
	capacity capacity
	silence  silence

	admittedAt, sampledAt float64
	newestAnswered        float64 // when that call was admitted

	limiting bool
	// A limit is in its grace until it proves to be needed. The dependency may only
	// have paused, become slower without being full, or recovered.
	grace  bool
	passed int32 // since heldAt
	heldAt float64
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

func (k *controller) limit(now float64) int {
	return int(max(k.capacity.size(now)-k.silence.backlog(), 1))
}

// issue admits a call, whatever the limit.
func (k *controller) issue(now float64, load int32, repeat bool) Ticket {
	k.admittedAt, k.passed = now, min(k.passed+1, calmCalls)
	k.silence.admitted(repeat)
	// Behind a backlog, load is not all that the dependency has to do.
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
	if t.timed() {
		k.alarm.answered(t.cohort, took)
	}
	if t.sample {
		k.capacity.learn(t.load, took, false)
	}
	if k.limiting {
		k.capacity.countAnswer(now)
		if t.sample && k.capacity.latency < min(k.alarm.usual.slow(), healthyLatency) {
			k.grace = true
		}
	} else if t.sample {
		k.alarm.usual.add(took)
	}
}

func (k *controller) timedOut(now float64, t Ticket) {
	if t.sample {
		k.capacity.learn(t.load, unanswered, true)
	}
	// An overtaken call is part of a tail. An untimed one is from before any limit.
	if t.start >= k.newestAnswered || !t.timed() && k.limiting {
		k.silence.timedOut(t.repeat)
		if k.silence.stalled() {
			k.engage(now)
		}
	}
	k.grace = false
}

func (k *controller) engage(now float64) {
	if !k.limiting {
		k.limiting, k.grace, k.heldAt, k.passed = true, true, now, 0
		k.capacity.restart()
	}
}

func (k *controller) calm(now float64) bool {
	unneeded := now - k.heldAt
	return k.limiting && unneeded > calmTime && (k.passed == calmCalls || unneeded > k.quietTime)
}

// lift also forgets the usual latency, since the dependency may have settled at another.
func (k *controller) lift() {
	k.limiting, k.silence, k.alarm.usual, k.alarm.surplus = false, silence{}, baseline{}, 0
	k.capacity.restart()
}
