package overload

import (
	"math"
	"time"
)

// evidence is how sure the controller is that calls queue inside the dependency.
type evidence uint8

const (
	unproven  evidence = iota // No call is refused.
	suspected                 // Throughput did not rise with the load, so the probe is seen through.
	proven                    // Latency followed the load, or calls were late.
)

const (
	gain     = 1.5  // the limit, over the calls that the dependency serves side by side
	headroom = 0.75 // the share of their time that calls may take, once some were late

	// Two latencies differ if their ratio is under sameLatency. Halving the load halves
	// the latency while there is a queue, which with noise is a ratio under halved.
	sameLatency = 0.8
	halved      = 0.7

	probeEvery = 32 // rounds, in case the dependency has become quicker
	calmRounds = 4  // in which no call waits, before the limit is lifted
)

// An episode is what has been learned since the limit came on.
type episode struct {
	queueing    evidence
	throughput  float64       // what the dependency has lately given, in calls a second
	healthy     time.Duration // the usual latency before it
	beforeProbe time.Duration // the latency
	allowed     time.Duration // how long late calls were given; 0 if there were none
	rounds      int           // since the last probe
	calm        int           // rounds in a row
}

// measure takes a call that has ended into the round.
func (c *Controller) measure(now time.Duration, t Ticket, s sample, o Outcome, slow, late bool) {
	if c.round.meanwhile.add(late); late {
		c.allowed = max(c.allowed, s.latency)
	}
	if c.round.meanwhile.lossy() {
		c.queueing = proven
	}
	if t.round == c.round.id {
		c.round.ended++
		if o == Answered || late {
			c.round.count(s, slow, late)
		}
	}
	if c.round.over(now, max(c.Timeout, c.detector.slow(c.Timeout))) {
		c.conclude()
	}
}

// conclude acts on a round that is over.
func (c *Controller) conclude() {
	if c.round.counted == 0 {
		c.enter(c.state, c.limit)
		return
	}
	switch m := c.round.mean(); {
	case c.round.cohort.lossy(): // Late calls would have taken longer, so m overstates the throughput.
		c.queueing, c.throughput = proven, min(m.throughput(), c.detector.recent.throughput())
		c.probe(sample{scale(c.allowed, headroom), m.load})
	case c.state == Checking:
		c.checked(m)
	case c.state == Probing:
		c.probed(m)
	default:
		c.limited(m)
	}
}

// checked takes the latency at the load that rang the alarm.
func (c *Controller) checked(m sample) {
	if !c.round.mostlySlow() && c.allowed == 0 {
		c.lift()
		return
	}
	c.throughput = m.throughput()
	if c.throughput < gain*c.detector.streak.throughput() {
		c.queueing = max(c.queueing, suspected)
	}
	c.probe(m)
}

// probed takes the latency at half the load, and halves again while that helps.
func (c *Controller) probed(m sample) {
	fell := m.latency < scale(c.beforeProbe, halved)
	if fell {
		c.queueing = proven
	} else if c.queueing == suspected {
		c.queueing = unproven
	}
	c.throughput = max(c.throughput, m.throughput())
	confirms := !differ(m.latency, c.detector.usual)
	spoiled := !fell && c.round.meanwhile.lossy() // The dependency is still working on calls that gave up.
	if m.halvable() && (fell && !confirms || spoiled) {
		c.probe(m)
		return
	}
	c.detector.usual, c.rounds = m.latency, 0
	c.limitTo(0)
}

// limited takes the latency at the limit.
func (c *Controller) limited(m sample) {
	c.rounds, c.calm = c.rounds+1, c.calm+1
	if c.queueing == proven { // One lucky round must not raise the limit for good.
		c.throughput += (m.throughput() - c.throughput) / 3
	} else {
		c.throughput = m.throughput()
	}
	c.detector.usual = min(c.detector.usual, max(m.latency, c.detector.mean))
	if c.detector.usual < scale(m.latency, halved) {
		c.queueing = proven
	}
	if c.backlog.waitedAt >= c.round.began {
		c.calm = 0
	} else {
		c.backlog.growths, c.backlog.lasting = 0, false
	}
	switch {
	case c.calm >= calmRounds:
		c.lift()
	case m.halvable() && (c.round.mostlySlow() || c.rounds >= probeEvery):
		c.throughput = m.throughput()
		c.probe(m)
	default:
		// Were the limit to follow a rise in latency down, a dependency that had only
		// become slower would drive it to one. That is left to a probe.
		c.limitTo(c.limit)
	}
}

// limitTo sets the limit by Little's law.
func (c *Controller) limitTo(atLeast float64) {
	usual := c.detector.usual
	limit := math.Ceil(c.throughput * max(scale(usual, gain), usual+min(timeSlice, c.Timeout/10)).Seconds())
	if c.queueing != proven && limit > leastRound {
		limit *= gain // This catches up with a slower dependency sooner, like a slow start.
	}
	limit = max(limit, atLeast)
	if c.queueing == proven && c.allowed > 0 {
		limit = min(limit, headroom*c.throughput*c.allowed.Seconds())
	}
	c.enter(Limiting, limit)
}

func (c *Controller) probe(m sample) {
	c.beforeProbe = m.latency
	c.enter(Probing, math.Floor(math.Round(m.load)/2))
}

func (s sample) halvable() bool { return math.Round(s.load) > 1 }

func differ(a, b time.Duration) bool { return min(a, b) < scale(max(a, b), sameLatency) }
