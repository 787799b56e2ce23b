package overload

import (
	"math"
	"time"
)

const (
	// By Markov's inequality, at most 40% of calls take over 2.5 times their mean,
	// however their latencies are distributed. So most of them can only after a change.
	slowFactor = 2.5
	// A call waits several times for a CPU, often for one of the Go scheduler's time slices.
	cpuWaits  = 5
	timeSlice = 10 * time.Millisecond
	noise     = cpuWaits * timeSlice

	longMemory  = 64 // answers
	shortMemory = 8  // answers

	quickWorth = 2 // slow calls
	leastScore = 3
)

// A detector keeps the statistics of answered calls, and notices when most calls
// have become slow. It counts them with a cumulative sum (Page's CUSUM).
type detector struct {
	answers, firstCalls, firstAnswers int
	// usual is the mean latency without a queue. Answers can only lower it, as a
	// queue that grows slowly would drag it along. It takes a probe to raise it.
	usual time.Duration

	mean, spread, last time.Duration // The spread is the moving range, which a trend does not widen.
	recent             sample

	score  int
	streak sample // the sum of the slow calls since the score was zero
}

// A sample is a latency, and the calls that were in flight when it began.
type sample struct {
	latency time.Duration
	load    float64
}

func (s sample) plus(t sample) sample { return sample{s.latency + t.latency, s.load + t.load} }

// throughput is in calls a second, by Little's law.
func (s sample) throughput() float64 { return s.load / max(s.latency, 1).Seconds() }

func (d *detector) answered(s sample) {
	d.answers = min(d.answers+1, longMemory)
	long, short := time.Duration(d.answers), min(d.answers, shortMemory)
	d.mean += (s.latency - d.mean) / long
	d.spread += ((s.latency - d.last).Abs() - d.spread) / long
	d.last = s.latency
	d.recent.latency += (s.latency - d.recent.latency) / time.Duration(short)
	d.recent.load += (s.load - d.recent.load) / float64(short)
}

// admitted reports whether the call is one of the first, which set the usual latency.
// The first answers would not do, as they are the quickest of many.
func (d *detector) admitted() (first bool) {
	d.firstCalls = min(d.firstCalls+1, shortMemory+1)
	return d.firstCalls <= shortMemory
}

// learn updates the usual latency after an answer.
func (d *detector) learn(s sample, first bool) {
	switch {
	case first:
		d.firstAnswers++
		d.usual += (s.latency - d.usual) / time.Duration(d.firstAnswers)
		d.mean = max(d.mean, d.usual)
	case d.firstAnswers == 0 && d.answers < longMemory, d.mean < d.usual:
		d.usual = d.mean
	}
}

// slow returns the latency above which a call is slow.
func (d *detector) slow(timeout time.Duration) time.Duration {
	slow := max(scale(d.usual, slowFactor), d.usual+noise)
	if d.usual < timeout {
		return min(slow, d.usual+(timeout-d.usual)/2)
	}
	return slow
}

func (d *detector) countQuick() { d.score = max(d.score-quickWorth, 0) }

// countSlow reports whether slow calls now outnumber quick ones by more than chance.
func (d *detector) countSlow(s sample, inFlight int) bool {
	if d.score == 0 {
		d.streak = sample{}
	}
	d.score, d.streak = d.score+1, d.streak.plus(s)
	return float64(d.score) >= max(leastScore, math.Sqrt(float64(inFlight)))
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
