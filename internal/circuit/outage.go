package circuit

import (
	"sync"
	"sync/atomic"
	"time"
)

// An outage is a long [Run] of failures with no success at all. So a dependency that
// fails only some calls has none.
//
// Invariant: run holds the failures since successes was last seen to change. A success
// only counts itself, and takes no lock.
type outage struct {
	successes atomic.Uint64

	mu        sync.Mutex
	seen      uint64
	run       Run
	patientAt time.Duration // when a patient call last went as a sample
}

// fail takes in the failure of an attempt that began after so many successes, and reports
// whether the dependency is down.
func (o *outage) fail(now time.Duration, successes uint64, repeat bool, memory time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if successes != o.successes.Load() {
		return false // Timeouts come back late, after the answers to the calls beside them.
	}
	if successes != o.seen || o.run.Stale(now, memory) {
		o.seen, o.run = successes, Run{}
	}
	o.run.Fail(now, repeat)
	return o.run.Long()
}

// over reports whether a success has ended the outage, or nothing has confirmed it lately.
func (o *outage) over(now, memory time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen != o.successes.Load() || o.run.Stale(now, memory)
}

// sample reports whether an attempt may go during the outage. A patient call goes only
// while ordinary ones are too few, and never takes the turn of one.
func (o *outage) sample(now time.Duration, r Request) (retryAfter time.Duration, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case r.Patient && now-max(o.patientAt, o.run.SampledAt()) >= o.run.SampleGap(now):
		o.patientAt = now
		return 0, true
	case !r.Patient && !r.Repeat && o.run.Sample(now):
		return 0, true
	default:
		return longestSampleGap, false
	}
}

// reset voids the run, and the failures of the attempts in flight.
func (o *outage) reset() { o.successes.Add(1) }
