package circuit

import "time"

const (
	// A run is long once this many requests have failed, over at least this time. A
	// shorter one is a blip, such as one connection breaking under many calls.
	longRun     = 10
	longRunTime = 400 * time.Millisecond

	// Every other call is a sample at first, so that a false alarm costs little. The gap
	// grows by one for so many samples that fail, up to widestGap.
	failuresPerGap = 8
	widestGap      = 32
	// However few calls come, one is a sample after a tenth of the run's age, or after this.
	longestSampleGap = time.Second
)

// A Run is failures in a row. It says when there have been too many to be chance, and
// which calls should then go anyway, as samples. A success ends it: the owner sets it
// to its zero value. It has no lock.
type Run struct {
	started, long bool
	failures      int // since it became long, if it has
	since, last   time.Duration
	skipped       int // calls since the latest sample
	sampledAt     time.Duration
}

// Fail takes in a failure. A repeat makes the run last, but its request is counted already.
func (r *Run) Fail(now time.Duration, repeat bool) {
	if !r.started {
		r.started, r.since = true, now
	}
	r.last = now
	if !repeat {
		r.failures++
	}
	if !r.long && r.failures >= longRun && now-r.since >= longRunTime {
		r.long, r.failures, r.sampledAt = true, 0, now
	}
}

// Started reports whether there has been a failure.
func (r *Run) Started() bool { return r.started }

// Long reports whether the run is too long to be chance.
func (r *Run) Long() bool { return r.long }

// Stale reports whether no failure has confirmed the run for memory.
func (r *Run) Stale(now, memory time.Duration) bool { return r.started && (now-r.last).Abs() > memory }

// Sample reports whether a first attempt should go, although the run is long.
func (r *Run) Sample(now time.Duration) bool {
	r.skipped++
	if r.skipped < min(2+r.failures/failuresPerGap, widestGap) && now < r.sampledAt+r.SampleGap(now) {
		return false
	}
	r.skipped, r.sampledAt = 0, now
	return true
}

// SampleGap returns the longest time that should pass without a sample.
func (r *Run) SampleGap(now time.Duration) time.Duration {
	return min((now-r.since)/10, longestSampleGap)
}

// SampledAt returns when the latest sample went, or else when the run became long.
func (r *Run) SampledAt() time.Duration { return r.sampledAt }
