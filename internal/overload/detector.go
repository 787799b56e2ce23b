package overload

import (
	"cmp"
	"time"
)

const (
	// The mean latency is a moving average over about this many answers. The first few are
	// too few for a low mean to be more than luck.
	meanAnswers = 256
	fewAnswers  = 32
	// An answer is slow if it took this share of the timeout, and this many times the usual.
	slowShare = 1.0 / 8
	slowTimes = 2.5
	// After this many slow answers in a row, a queue shows in further growth by half: of the
	// quickest of as many answers, and of the calls in flight.
	runAnswers  = 6
	growthTimes = 1.5
)

// A detector learns the usual latency, and finds the start of a queue.
type detector struct {
	answers     int
	mean, usual time.Duration // usual is the lowest mean since the dependency was last found to be slower

	latest      time.Duration // how long the latest answer took
	newestStart time.Duration // when the newest call began that has been answered

	slowRun
}

// A slowRun is slow answers in a row. Its first few set the marks that growth must pass.
type slowRun struct {
	slowAnswers, slowerAnswers int
	quickest                   time.Duration
	ceiling                    int // of the calls in flight
}

func (d *detector) learn(start, took time.Duration) {
	d.latest, d.newestStart = took, max(d.newestStart, start)
	d.answers = min(d.answers+1, meanAnswers)
	d.mean += (took - d.mean) / time.Duration(d.answers)
	if d.answers < fewAnswers || d.mean < d.usual {
		d.usual = d.mean
	}
}

// slow never lies past halfway from the usual latency to the timeout.
func (d *detector) slow(timeout time.Duration) time.Duration {
	slow := max(slowShare*float64(timeout), slowTimes*float64(d.usual))
	return time.Duration(min(slow, float64(timeout/2+d.usual/2)))
}

// queueGrows takes in an answer, and reports whether answers keep getting slower as calls
// pile up. A dependency that is merely slower has more in flight too, but not more and more.
func (d *detector) queueGrows(took, timeout time.Duration, inFlight int) bool {
	switch {
	case took <= d.slow(timeout):
		d.slowRun = slowRun{}
	case d.slowAnswers < runAnswers:
		d.slowAnswers++
		d.quickest = min(cmp.Or(d.quickest, took), took)
		d.ceiling = max(d.ceiling, int(growthTimes*float64(inFlight)))
	case float64(took) < growthTimes*float64(d.quickest):
		d.slowerAnswers = 0
	default:
		d.slowerAnswers++
	}
	return d.slowerAnswers >= runAnswers && inFlight >= d.ceiling
}

// timedOutInQueue reports whether a call timed out as the last in a line would: the call
// before it was only just in time, and no later one has overtaken it.
func (d *detector) timedOutInQueue(start, took, timeout time.Duration) bool {
	return took > d.slow(timeout) && d.latest > timeout/2 && start >= d.newestStart
}

// forget keeps only the usual latency.
func (d *detector) forget() { d.slowRun, d.latest = slowRun{}, 0 }
