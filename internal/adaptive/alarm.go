package adaptive

import "math"

const (
	// A call is slow if it takes longer than each of these.
	leastAlarm      = 0.25 // of the time that callers allow
	alarmFactor     = 1.15 // times the usual latency
	alarmDeviations = 1.3  // above the usual latency
	earlyLeniency   = 2    // of the time allowed, over the calls seen: the quick ones come back first

	usualMemory = 128 // calls

	cohortSpan = 1.0 / 12
	maxCohorts = 16 // a power of two, so that their numbers can wrap

	quickCallWorth = 2 // slow calls
	leastSurplus   = 2 // of slow calls; a large cohort needs more
)

// An alarm rings when most calls have become slow. A queue does that, and a long
// tail does not.
//
// It sorts calls into cohorts by when they were admitted, and judges a cohort as
// soon as all of it has had the time to be quick. So it need not wait for slow
// calls to end, and a surge or a lull, which changes no cohort's fate, looks
// like nothing.
type alarm struct {
	usual baseline

	cohorts        [maxCohorts]cohort
	oldest, newest uint32
	openedAt       float64
	surplus        float64
}

type cohort struct {
	calls, quick int32
	last         float64 // its latest admission
}

// A baseline is how answered calls fare while there is no limit.
type baseline struct{ calls, latency, deviation float64 }

func (b *baseline) add(took float64) {
	b.calls = min(b.calls+1, usualMemory)
	b.latency += (took - b.latency) / b.calls
	b.deviation += (math.Abs(took-b.latency) - b.deviation) / b.calls
}

// slow returns the latency from which a call is slow.
func (b *baseline) slow(allowed float64) float64 {
	unusual := max(b.latency*alarmFactor, b.latency+b.deviation*alarmDeviations) + earlyLeniency*allowed/(b.calls+1)
	return min(max(unusual, leastAlarm*allowed), oneTimeout)
}

func (a *alarm) cohort(n uint32) *cohort { return &a.cohorts[n%maxCohorts] }
func (a *alarm) open() *cohort           { return a.cohort(a.newest) }

// advance judges the cohorts that are due, and reports whether the alarm rings.
func (a *alarm) advance(now, slow float64) (ringing bool) {
	if a.open().calls > 0 && now-a.openedAt >= cohortSpan && a.newest-a.oldest < maxCohorts-1 {
		a.newest++
		*a.open() = cohort{}
	}
	for ; a.oldest != a.newest && now-a.cohort(a.oldest).last >= slow; a.oldest++ {
		c := a.cohort(a.oldest)
		a.surplus = max(a.surplus+float64(c.calls-c.quick)-quickCallWorth*float64(c.quick), 0)
		if a.surplus >= leastSurplus+math.Sqrt(float64(c.calls)) {
			ringing, a.surplus = true, 0
		}
	}
	return ringing
}

// admit returns the number of the call's cohort.
func (a *alarm) admit(now float64) uint32 {
	c := a.open()
	if c.calls == 0 {
		a.openedAt = now
	}
	c.calls++
	c.last = now
	return a.newest
}

func (a *alarm) answered(n uint32, quick bool) {
	if quick && a.unjudged(n) {
		a.cohort(n).quick++
	}
}

// forget takes back a call that ended without saying anything of the load.
func (a *alarm) forget(n uint32) {
	if a.unjudged(n) {
		a.cohort(n).calls--
	}
}

// reset drops the cohorts unjudged.
func (a *alarm) reset() {
	a.newest++
	a.oldest, a.surplus, *a.open() = a.newest, 0, cohort{}
}

func (a *alarm) unjudged(n uint32) bool { return n-a.oldest <= a.newest-a.oldest }
