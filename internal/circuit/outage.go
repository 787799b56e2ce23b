// Package circuit holds the state machines of the circuit breaker. They take the
// time as an argument, as an offset from any instant that the caller chooses.
package circuit

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Failures that strike independently come in runs of geometric length, so a run
	// this many times the mean comes by chance about once in e^10.
	unlikelyRun = 10
	// A shorter silence is a blip, such as one connection breaking under many calls.
	leastSilence = 400 * time.Millisecond
	// The mean length of runs is a moving average over about this many of them.
	runMemory = 4
	// An attempt that has taken this many times the recent latency is not about to succeed.
	overdue = 3
)

// Outage tells a dependency that is down from one that fails only some calls. It
// is a run-length test: an outage is a run of failed requests, with no success
// between them, that lasts and is far longer than recent runs.
//
// Invariant: running is true exactly while run holds a run, so a success takes
// the lock only to end one.
type Outage struct {
	lastAnswer, lastEnd atomic.Int64 // when an attempt last succeeded, and when a result was last complete
	running, sampled    atomic.Bool  // While sampled is set, the latency is fresh.
	latency             atomic.Int64 // a peak of recent answers, with exponential decay; 0 if not known

	mu        sync.Mutex
	run       run
	runs      Witness // numbers the runs
	extra     float64 // the mean length of recent runs, less one
	learnedAt time.Duration
}

type run struct {
	failures    int
	since       time.Duration
	witnesses   int // that are still in flight
	lastWitness time.Duration
}

// A Witness is an attempt that began early in a run. Failures often come back
// sooner than answers, so a run proves nothing until its witnesses have failed
// too. Zero is an attempt that is no witness.
type Witness uint32

// A Failure is a failed attempt.
type Failure struct {
	Witness  Witness
	Repeat   bool          // It is a retry or a hedge, so its request is counted already.
	TimedOut time.Duration // If it timed out, this is how long it went unanswered.
	ByCaller bool          // The time was the caller's deadline, and not the attempt's timeout.
	Late     bool          // It had been answered, and its result failed afterwards.
}

// Suspected reports whether there is a run, so that [Outage.Begin] is needed.
func (o *Outage) Suspected() bool { return o.running.Load() }

// Begin takes in an attempt that is starting.
func (o *Outage) Begin(now time.Duration) Witness {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.running.Load() || o.longEnough() && now-o.run.since >= leastSilence/2 {
		return 0
	}
	o.run.witnesses++
	o.run.lastWitness = now
	return o.runs
}

// Abandoned takes in an attempt that said nothing of the dependency.
func (o *Outage) Abandoned(w Witness) {
	if w != 0 {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.dismiss(w)
	}
}

// Succeeded takes in an answer. It is not complete if its result can still fail.
func (o *Outage) Succeeded(now time.Duration, complete bool) {
	if advance(&o.lastAnswer, now) && o.sampled.Load() {
		o.sampled.Store(false)
	}
	if complete {
		advance(&o.lastEnd, now)
	}
	if o.running.Load() {
		o.endRun(now)
	}
}

// advance writes at most once in a millisecond, so that cores do not contend.
func advance(last *atomic.Int64, now time.Duration) (written bool) {
	if written = (now - time.Duration(last.Load())).Abs() >= time.Millisecond; written {
		last.Store(int64(now))
	}
	return written
}

// WantsLatency reports whether the attempt that is starting should be timed. That
// is so for one in a millisecond at most.
func (o *Outage) WantsLatency() bool { return !o.sampled.Load() && !o.sampled.Swap(true) }

// Answered takes in how long a successful attempt took.
func (o *Outage) Answered(took time.Duration) {
	peak := o.latency.Load()
	// The floor keeps very quick answers from writing at all.
	if next := max(int64(took), peak-peak/8, int64(time.Millisecond)); next != peak {
		o.latency.Store(next)
	}
}

func (o *Outage) endRun(now time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.running.Swap(false) && o.run.failures > 0 {
		// The cap keeps one blip from hiding the next outage.
		o.extra += (min(float64(o.run.failures), o.needed()) - 1 - o.extra) / runMemory
		o.learnedAt = now
	}
}

// Failed takes in a failure, and reports whether the dependency is down. Runs
// older than memory are forgotten, and no attempt takes longer than longest.
func (o *Outage) Failed(now time.Duration, f Failure, memory, longest time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dismiss(f.Witness)
	latency, lastAnswer := time.Duration(o.latency.Load()), time.Duration(o.lastAnswer.Load())
	if f.Late {
		lastAnswer = time.Duration(o.lastEnd.Load())
	}
	if f.ByCaller && f.TimedOut < latency {
		return false // A healthy answer could not have come in time.
	}
	if !o.running.Swap(true) {
		o.runs, o.run = max(o.runs+1, 1), run{since: now}
		if now-o.learnedAt > memory {
			o.extra = 0
		}
	}
	// Timeouts come back together, after the answers to the calls beside them. One
	// that began before the last answer is no part of a run.
	if !f.Repeat && (f.TimedOut == 0 || f.Late || now-f.TimedOut >= lastAnswer) {
		o.run.failures++
	}

	silentSince := o.run.since
	if latency > 0 {
		longest = min(longest, overdue*latency)
	}
	if f.TimedOut > 0 {
		// No answer takes longer than a timeout, so there is no need to wait for witnesses.
		silentSince = min(silentSince, max(now-f.TimedOut, lastAnswer))
	} else if o.run.witnesses > 0 && now-o.run.lastWitness < longest {
		return false
	}
	return o.longEnough() && now-silentSince >= leastSilence
}

// Reset drops the run without learning from it.
func (o *Outage) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.running.Store(false)
}

func (o *Outage) needed() float64  { return unlikelyRun * (1 + o.extra) }
func (o *Outage) longEnough() bool { return float64(o.run.failures)+0.5 >= o.needed() }

func (o *Outage) dismiss(w Witness) {
	if w != 0 && w == o.runs {
		o.run.witnesses--
	}
}
