package adaptive

import "math"

const (
	targetLatency = 0.8 // of the time that callers allow
	countNoise    = 0.7 // times the root of a count

	recentMemory = 20   // calls
	leastInTime  = 0.87 // of the recent calls
)

// A capacity is how many calls the dependency can have in flight: the greater of
// two numbers.
//
// By Little's law, as many calls as were answered within the target latency will
// be answered that soon again. And as many as it has workers do not queue at all,
// which is what counts when the service time itself is near the target.
type capacity struct {
	answers, countedAt float64 // a count that fades over the target latency

	fit     workerFit
	workers float64 // its latest guess

	latency, timedOut float64 // the mean, and the share, of the recent calls
}

func (c *capacity) size(now, allowed float64) float64 {
	answers := c.recentAnswers(now, allowed)
	// The fit sees only our load, and other clients may be filling the workers.
	ours := c.workers * min((1-c.timedOut)/leastInTime, 1)
	return max(answers-countNoise*math.Sqrt(answers), math.Round(ours))
}

func (c *capacity) countAnswer(now, allowed float64) {
	c.answers, c.countedAt = c.recentAnswers(now, allowed)+1, now
}

func (c *capacity) recentAnswers(now, allowed float64) float64 {
	return c.answers * math.Exp((c.countedAt-now)/(targetLatency*allowed))
}

func (c *capacity) learn(load int32, took float64, timedOut bool) {
	c.fit.add(load, took, timedOut)
	c.workers = c.fit.guess()
	c.latency += (took - c.latency) / recentMemory
	c.timedOut -= c.timedOut / recentMemory
	if timedOut {
		c.timedOut += 1.0 / recentMemory
	}
}

// restart is for when the dependency has changed speed.
func (c *capacity) restart() {
	c.answers = 0
	c.fit.forgetService()
}
