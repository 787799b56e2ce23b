// Package overload is an adaptive concurrency limit. It keeps a dependency busy
// without letting a queue build up inside it.
//
// A [Controller] makes the decisions. It is a state machine that takes the time as
// an argument. A [Limiter] adds the clock, the lock and the queue of waiting calls.
//
// A queue delays every call, while costly or hanging calls delay only themselves. So,
// like CoDel, the controller watches the quickest call and not the mean. While there is
// no limit, a detector waits for even the quickest to be slow. The limit then moves
// once a round, to bring that round's quickest call to twice the usual latency. If
// halving the load makes no call quicker, there was no queue, and the limit is lifted.
//
// Invariant: the limit is 0, which means none, or at least 1.
package overload

import (
	"math"
	"time"
)

const (
	// A cut has helped if the quickest call takes at most this share of what it took.
	helpedShare = 0.8
	// It has had its chance once the load is down to this share: about half.
	halvedShare = 0.55
	// The limit is lifted after this many rounds in which it held no call back.
	idleRounds = 4
	// In timeouts: how long calls must have run out of time before more are refused
	// early, and how long nothing must have happened before all is forgotten.
	lastingTimeouts = 2
	// A call that is refused early has waited for this many times the target.
	shortWaitTargets = 8
)

// An Outcome is how a call ended.
type Outcome uint8

// The outcomes.
const (
	Unknown    Outcome = iota // It says nothing of the load.
	Answered                  // It took as long as the dependency needed.
	Unanswered                // Its time ran out, so the dependency needed longer.
)

// A Ticket stands for one admitted call.
type Ticket struct {
	start time.Duration
	load  int32 // calls in flight, this one included
	round uint32
}

// A Controller decides how many calls may be in flight. It has no lock. Its zero
// value is ready once Timeout is set.
type Controller struct {
	Timeout time.Duration // how long callers wait for an answer

	detector detector
	round    round
	episode

	activeAt, forgottenAt time.Duration
}

// An episode is what the controller knows while there is a limit.
type episode struct {
	limit  float64
	own    time.Duration // the dependency's latency with no queue
	before level         // what the present run of cuts started from; zero if there is none
	proven bool          // A cut has helped, or calls have timed out in a queue.
	idle   int           // rounds in a row that held no call back

	firstLoss, lastLoss time.Duration // when calls ran out of time waiting; 0 if none has lately
}

// A level is a load, and how long the quickest call took under it.
type level struct {
	load     float64
	quickest time.Duration
}

// Limit returns how many calls may be in flight, or 0 for any number.
func (c *Controller) Limit() int { return int(math.Round(c.limit)) }

// Proven reports whether the limit rests on more than a suspicion.
func (c *Controller) Proven() bool { return c.proven }

// Calm reports whether a sample of the calls is enough to watch.
func (c *Controller) Calm() bool { return c.limit == 0 && c.detector.slowAnswers == 0 }

// NewestFirst reports whether calls have lately run out of time waiting, so that
// serving them in order would only make them all late. This is adaptive LIFO.
func (c *Controller) NewestFirst() bool { return c.firstLoss > 0 }

// ForgetsAt returns when the limit will be lifted, unless a call begins or ends first.
func (c *Controller) ForgetsAt() time.Duration {
	return c.activeAt + lastingTimeouts*min(c.Timeout, math.MaxInt64/(2*lastingTimeouts))
}

// Observe takes in the time. After a long stillness, it forgets the limit and the calls
// in flight: there was no traffic, the process was frozen, or those calls are stuck.
func (c *Controller) Observe(now time.Duration) {
	if now >= c.ForgetsAt() {
		c.lift()
		c.activeAt, c.forgottenAt = now, now
	}
	if now-c.lastLoss > c.Timeout {
		c.firstLoss = 0
	}
}

// Full notes a call that found no room.
func (c *Controller) Full() { c.round.heldBack = true }

// Lost notes a call that has waited all of its time.
func (c *Controller) Lost(now time.Duration) {
	if c.firstLoss == 0 && c.limit > 0 {
		c.firstLoss = now
	}
	c.lastLoss = now
}

// MayWait returns how long a call should wait, if it could wait for most and has
// timeLeft until its deadline. Only the lowest priority is refused early.
func (c *Controller) MayWait(now, most, timeLeft time.Duration, lowestPriority bool) time.Duration {
	if lowestPriority && c.firstLoss > 0 && (now-c.firstLoss)/lastingTimeouts > c.Timeout {
		most = min(most, shortWaitTargets*c.target())
	}
	return min(most, timeLeft-2*c.target())
}

// Admit notes a call that brings the number in flight to load.
func (c *Controller) Admit(now time.Duration, load int) Ticket {
	c.activeAt = now
	c.round.admit(now, load, c.Limit())
	return Ticket{now, int32(load), c.round.id}
}

// End notes how the call with ticket t ended, and how many are still in flight.
func (c *Controller) End(now time.Duration, t Ticket, o Outcome, inFlight int) {
	c.activeAt = now
	if t.start < c.forgottenAt {
		return
	}
	took := now - t.start
	if o == Answered {
		c.detector.learn(t.start, took)
	}
	switch {
	case c.limit > 0:
		c.round.end(t, o, took, c.target())
		c.steer(now, inFlight)
	case o == Answered && c.detector.queueGrows(took, c.Timeout, inFlight):
		c.begin(episode{limit: float64(inFlight)})
	case o == Unanswered && c.detector.timedOutInQueue(t.start, took, c.Timeout):
		c.begin(episode{limit: max(float64(t.load)/2, 1), proven: true})
	}
}

// target is what the quickest call of a round should take. It leaves most of the
// way to the timeout for the slower ones.
func (c *Controller) target() time.Duration { return min(2*c.own, c.own+(c.Timeout-c.own)/4) }

// steer moves the limit if the round is over.
func (c *Controller) steer(now time.Duration, inFlight int) {
	r := c.round
	if !r.over(now, c.Limit()) {
		return
	}
	c.round = round{id: r.id + 1}
	switch {
	case r.quickest == 0:
		c.limit, c.before, c.proven = max(min(c.limit, r.load)/2, 1), level{}, true
	case r.quickest > c.target():
		c.cut(r.level)
	case r.heldBack || inFlight+1 >= c.Limit():
		c.proven = c.proven || c.before.helpedTo(r.level)
		c.limit, c.before, c.idle = c.limit*c.step(r.level), level{}, 0
	default:
		c.idle++
		if c.idle == idleRounds {
			c.lift()
		}
	}
}

// cut lowers the limit, unless that has been tried in vain.
func (c *Controller) cut(now level) {
	switch {
	case c.before.helpedTo(now):
		c.before, c.proven = now, true
	case c.before == level{}:
		c.before = now
	case now.load <= halvedShare*c.before.load || c.limit == 1:
		c.acceptLatency(now.quickest)
		return
	}
	c.limit = max(c.limit*c.step(now), 1)
}

// acceptLatency undoes cuts that did not help, since the dependency is simply slower.
func (c *Controller) acceptLatency(own time.Duration) {
	c.limit, c.before, c.own, c.detector.usual = c.before.load, level{}, own, own
	if !c.proven || own >= c.Timeout {
		c.lift()
	}
}

// step goes half of the way to the target, since one round is a small sample. It is
// bounded, because a coarse clock can make the quickest call take no time.
func (c *Controller) step(now level) float64 {
	return min(math.Sqrt(float64(c.target())/float64(now.quickest)), 2)
}

func (l level) helpedTo(now level) bool {
	return float64(now.quickest) <= helpedShare*float64(l.quickest)
}

func (c *Controller) begin(e episode) {
	c.episode, c.round = e, round{id: c.round.id + 1}
	c.own = max(c.detector.usual, 1)
}

func (c *Controller) lift() {
	c.episode = episode{}
	c.detector.forget()
}
