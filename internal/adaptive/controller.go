package adaptive

import "math"

// Latencies are in timeouts. The values were tuned on the failure scenarios.
const (
	// The limit comes on at a latency above both of these,
	alarmLatency = 0.25
	alarmFactor  = 1.15 // times the usual latency
	// unless about this share of the calls is as quick as usual.
	quickShare  = 0.4
	quickFactor = 1.05

	// It then steers for the greater of these.
	targetLatency = 0.7
	targetFactor  = 1.05 // times the latency without a queue

	maxBaseGuess = 0.9
	baseDecay    = 0.99 // for each cohort that fills the limit, to find a queue that is left

	// The load must fall by loadChange to show whether latency follows it.
	loadChange      = 1.2
	latencyChange   = 1.1
	hopelessLatency = 1.1 // most calls time out, which hides any change

	// Small samples get a margin of these many times 1/sqrt(calls).
	alarmNoise = 0.8
	baseNoise  = 0.5

	maxShrink    = 0.7 // for each cohort
	quickGrowth  = 1.25
	spare        = 0.1 // of a call, so that a small limit can grow
	calmCohorts  = 8
	usualCohorts = 32
	recentCalls  = 9
)

// A controller turns the fate of cohorts into a limit. By Little's law, calls in
// flight are throughput times latency. So it measures the throughput, and allows
// as many calls as give the target latency.
type controller struct {
	limiting bool
	stalled  bool  // nothing is being answered
	calm     uint8 // cohorts in a row that did not need the limit
	learned  uint8 // cohorts behind usual

	usual float64 // the latency while there is no limit
	base  float64 // while there is one, a guess at the latency without a queue
	size  float64

	recent average
	peak   point // the highest recent load
}

type point struct{ load, latency float64 }

// An average pools small cohorts. A large one replaces it.
type average struct {
	point
	calls float64
}

func (a *average) add(c *cohort) {
	calls := float64(c.calls)
	a.calls = a.calls*math.Exp(-calls/recentCalls) + calls
	a.load += (c.load() - a.load) * calls / a.calls
	a.latency += (c.latency() - a.latency) * calls / a.calls
}

// limit returns 0 for none.
func (k *controller) limit() int {
	switch {
	case k.stalled:
		return 1
	case k.limiting:
		return int(min(max(math.Round(k.size), 1), math.MaxInt32))
	default:
		return 0
	}
}

func (k *controller) target() float64 { return max(targetLatency, k.base*targetFactor) }

// quick reports whether a call that took so long cannot have queued for long.
func (k *controller) quick(took float64) bool {
	if k.limiting {
		return took < targetLatency/2
	}
	return took < max(alarmLatency, k.usual*quickFactor)
}

func (k *controller) judge(c *cohort) {
	if k.limiting {
		k.steer(c)
	} else {
		k.watch(c)
	}
}

// watch looks for a queue. It delays every call, which a long tail does not.
func (k *controller) watch(c *cohort) {
	calls := float64(c.calls)
	allDelayed := c.quick == 0 || float64(c.quick) < calls*quickShare-math.Sqrt(calls)
	if k.learned > 0 && allDelayed && c.latency() > max(alarmLatency, k.usual*alarmFactor*margin(alarmNoise, calls)) {
		k.engage(c)
		return
	}
	k.learned = min(k.learned+1, usualCohorts)
	k.usual += (c.latency() - k.usual) / float64(k.learned)
}

func (k *controller) engage(c *cohort) {
	k.limiting, k.calm, k.recent, k.peak = true, 0, average{}, point{}
	k.recent.add(c)
	k.base = min(k.recent.highLatency(), max(maxBaseGuess, k.usual))
	k.size = c.load()*k.target()/c.latency() + spare
}

func (k *controller) steer(c *cohort) {
	if c.behind && c.latency() > k.target() {
		return
	}
	k.recent.add(c)
	k.base = min(k.base, k.recent.highLatency())
	least := k.size * maxShrink
	if before := k.peak; k.cutInVain() {
		k.base, k.recent.load, least = k.recent.highLatency(), before.load, before.load
	}

	room := k.target() / k.recent.latency
	if c.quick*2 >= c.calls {
		room = max(room, quickGrowth)
	}
	size := k.recent.load*room + spare
	if c.answered*2 < c.calls {
		size = min(size, k.size)
	}
	k.size = max(size, least)

	if c.full {
		k.base *= baseDecay
	}
	if c.full || room < 1 {
		k.calm = 0
	} else if k.calm++; k.calm >= calmCohorts {
		k.usual = k.base
		k.lift()
	}
}

// cutInVain reports whether the load has fallen and the latency has not. The
// dependency is then just slow, and a lower limit only leaves it idle.
func (k *controller) cutInVain() bool {
	now, peak := k.recent.point, k.peak
	switch {
	case now.load >= peak.load, now.latency > peak.latency*latencyChange*latencyChange:
		k.peak = now
	case now.load*loadChange < peak.load:
		k.peak = now
		return now.latency*latencyChange > peak.latency && now.latency < hopelessLatency
	}
	return false
}

// backOff handles a cohort with next to no answers, and so no throughput to go by.
func (k *controller) backOff(c *cohort) {
	if !k.limiting {
		k.engage(c)
	} else if !c.behind {
		k.size *= maxShrink
	}
	k.calm, k.recent, k.peak = 0, average{}, point{}
}

func (k *controller) lift() { k.limiting, k.stalled = false, false }

// highLatency errs on the high side, as too low a base starves the dependency.
func (a *average) highLatency() float64 { return a.latency * margin(baseNoise, a.calls) }

func margin(noise, calls float64) float64 { return 1 + noise/math.Sqrt(calls) }
