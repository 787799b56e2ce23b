// Package overload is an adaptive concurrency limit. It keeps a dependency busy
// without letting a queue build up inside it.
//
// A [Controller] makes the decisions. It is a state machine that takes the time as
// an argument. A [Limiter] adds the clock, the lock and the queue of waiting calls.
//
// The method is that of TCP's BBR. Calls that have become slow may be queueing, or
// the dependency may simply be slower, and only an experiment can tell: halve the
// calls in flight, and see whether the latency falls. Once it stops falling, that is
// the dependency's own latency. By Little's law, throughput times that latency is
// how many calls it serves side by side, and the limit is a little more.
package overload

import (
	"cmp"
	"math"
	"time"
)

// A State is what a [Controller] is doing.
type State uint8

// The states.
const (
	Unlimited State = iota // Calls are about as quick as usual.
	Checking               // They seem slow. It holds the load steady, and measures.
	Probing                // They are slow. It has halved the load, and measures again.
	Limiting               // It keeps the load a little above the dependency's capacity.
	Stalled                // Calls time out and none is answered. It sends one at a time.
)

// An Outcome is how a call ended.
type Outcome uint8

// The outcomes.
const (
	Abandoned Outcome = iota // It says nothing of the load.
	Answered
	Failed // quickly
	TimedOut
)

// What was learned in trouble is out of date after this long without a call.
const forgetAfter = 5 * time.Second

// A Ticket stands for one admitted call.
type Ticket struct {
	start         time.Duration
	load          int32  // calls in flight, this one included
	round         uint32 // 0 if it belongs to none
	repeat, first bool
}

// A Controller decides how many calls may be in flight. It has no lock. Its zero
// value is ready once Timeout is set.
type Controller struct {
	Timeout time.Duration // how long callers wait for an answer

	state State
	limit float64

	detector detector
	round    round
	backlog  backlog
	silence  silence
	lag      lag

	activeAt time.Duration

	episode
}

// State returns what the controller is doing.
func (c *Controller) State() State { return c.state }

// Limit returns how many calls may be in flight, or 0 for any number.
func (c *Controller) Limit() int {
	limit := c.limit
	switch {
	case c.state == Unlimited:
		return 0
	case c.state == Stalled:
		return 1
	case c.state == Probing && c.round.nearlyOver(): // Its stragglers need no low load.
		limit *= 2
	}
	return int(max(math.Round(limit), 1))
}

// HoldsRepeats reports whether retries and hedges should wait for the next answer.
func (c *Controller) HoldsRepeats() bool { return c.silence.holdsRepeats() }

// Latency returns how long calls have taken lately.
func (c *Controller) Latency() time.Duration { return c.detector.recent.latency }

// NewestFirst reports whether calls keep coming faster than they can be served, so
// that serving them in order would only make them all late. This is adaptive LIFO.
func (c *Controller) NewestFirst() bool { return c.queueing == proven && c.backlog.standing() }

// Shedding reports whether that has gone on for so long that calls should not wait
// for more than ShortWait, as in CoDel.
func (c *Controller) Shedding() bool { return c.queueing == proven && c.backlog.lasting }

// ShortWait returns how long a call may wait while the controller is shedding.
func (c *Controller) ShortWait() time.Duration { return max(shortWait*c.detector.usual, noise) }

// untroubled reports whether a sample of the calls is enough to watch.
func (c *Controller) untroubled() bool {
	return c.state == Unlimited && c.detector.score == 0 && c.silence.timeouts == 0
}

// Observe takes in the time, and how many calls are in flight and waiting.
func (c *Controller) Observe(now time.Duration, inFlight, waiting int) {
	switch frozen := c.silence.frozenFor(now); {
	case now-c.activeAt-forgetAfter > c.Timeout:
		c.lift()
	case frozen > c.Timeout && c.state != Stalled: // Nothing enforces the timeout.
		c.stall(now, frozen)
	}
	if c.state != Unlimited && c.state != Stalled {
		c.backlog.observe(now, c.ShortWait(), c.Timeout, inFlight, waiting)
	}
}

// Admit notes a call that brings the number in flight to load. A repeat is a retry or a hedge.
func (c *Controller) Admit(now time.Duration, load int, repeat bool) Ticket {
	c.activeAt = now
	c.silence.admitted(now, repeat)
	t := Ticket{start: now, load: int32(load), repeat: repeat, first: c.detector.admitted()}
	if c.state == Unlimited || c.state == Stalled || c.round.full {
		return t
	}
	atLeast := min(noise, c.Timeout)
	if c.state == Probing { // Calls are piling up meanwhile.
		atLeast = 0
	}
	c.round.add(now, atLeast, load, &c.detector)
	t.round = c.round.id
	return t
}

// Overflow is for a call over the limit that can wait no longer. It reports whether
// the call may go all the same, which it may until there is evidence of a queue.
func (c *Controller) Overflow(waited time.Duration) bool {
	c.backlog.waitedAt = c.activeAt // The limit is needed, even if no call has time to wait.
	if c.queueing == proven && waited > c.Latency() {
		c.backlog.growths = standingGrowths // It has stopped growing only because calls give up.
	}
	if c.queueing != unproven || c.state == Stalled {
		return false
	}
	if c.state == Probing { // The experiment is not worth a call.
		c.detector.usual = c.beforeProbe
		c.enter(Limiting, 2*c.limit)
	}
	c.limit++
	return true
}

// End notes how the call with ticket t ended, and how many are still in flight.
// It reports whether the answer was slow before allowing for lag, which is when the
// lag is worth measuring.
func (c *Controller) End(now time.Duration, t Ticket, o Outcome, inFlight int) (seemedSlow bool) {
	s := sample{now - t.start, float64(t.load)}
	c.activeAt, c.silence.pending = now, 0
	late := false
	switch {
	case o == Answered:
		c.answered(now, s, t.first)
	case o == Failed:
		c.silence.end(now, false)
	case o == TimedOut && s.latency > c.detector.usual: // An impatient caller shows nothing.
		late = c.late(s.latency)
		if c.silence.timedOut(t) {
			c.stall(now, s.latency)
		}
	}

	seemedSlow = o == Answered && s.latency > c.detector.slow(c.Timeout)
	slow := late || seemedSlow && !c.lagExplains(now, s.latency)
	switch {
	case c.state != Unlimited:
		c.measure(now, t, s, o, slow, late)
	case slow && c.detector.countSlow(s, inFlight):
		c.check(now, float64(inFlight))
	case !slow && o == Answered:
		c.detector.countQuick()
	}
	return seemedSlow
}

func (c *Controller) answered(now time.Duration, s sample, first bool) {
	c.silence.end(now, s.latency > c.detector.slow(c.Timeout))
	c.detector.answered(s)
	switch {
	case c.state == Unlimited:
		c.detector.learn(s, first)
	case c.state == Stalled && c.queueing == proven:
		c.enter(Probing, c.limit)
	case c.state == Stalled:
		c.enter(Checking, c.limit)
	}
}

// late reports whether a timeout was a queue's doing, which it was if answers come
// near to timing out too. Calls that hang while others are as quick as ever are no queue.
// The last answer counts beside the average, which stops moving once calls time out.
func (c *Controller) late(took time.Duration) bool {
	return max(c.detector.last, c.detector.recent.latency) > max(took/3, scale(cmp.Or(c.healthy, c.detector.usual), gain))
}

func (c *Controller) stall(now, took time.Duration) {
	recent := c.detector.recent
	if c.state == Unlimited {
		c.begin(now, Stalled, gain*recent.load) // It may only have paused.
		return
	}
	c.queueing, c.throughput, c.beforeProbe = proven, recent.throughput(), scale(took, headroom)
	c.allowed = max(c.allowed, took)
	c.enter(Stalled, min(c.limit, recent.load)/2)
}

func (c *Controller) check(now time.Duration, load float64) {
	if load > c.Timeout.Seconds()*c.detector.streak.throughput() {
		load /= 2 // If this is a queue, more calls at this load would only time out.
	}
	c.begin(now, Checking, max(load, c.detector.recent.load))
}

func (c *Controller) begin(now time.Duration, s State, limit float64) {
	c.healthy = c.detector.usual
	c.backlog = backlog{emptyAt: now, waitedAt: now, checkedAt: now, record: int(limit)}
	c.enter(s, math.Ceil(limit))
}

func (c *Controller) lift() {
	c.episode, c.silence = episode{}, silence{since: c.silence.since, chance: c.silence.chance}
	c.detector.score, c.detector.mean = 0, max(c.detector.mean, c.detector.usual)
	c.enter(Unlimited, 0)
}

// enter starts a round.
func (c *Controller) enter(s State, limit float64) {
	c.state, c.limit, c.round = s, limit, round{id: max(c.round.id+1, 1)}
}
