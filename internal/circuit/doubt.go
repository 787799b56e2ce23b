package circuit

import "sync/atomic"

const maxDoubt = 64

// Doubt decides when an answer whose result is still being read counts as a
// success. Usually that is at once, so that a long stream counts while it lasts.
// But while results keep failing after their answers, counting both would hide an
// outage behind a success for each failure, so only their end counts.
//
// Invariant: each late failure puts off two answers, up to maxDoubt, so the doubt
// lasts only while at least half of the results fail.
type Doubt struct{ answers atomic.Int32 }

// Raise takes in a result that failed after its answer.
func (d *Doubt) Raise() {
	if d.answers.Load() < maxDoubt {
		d.answers.Add(2)
	}
}

// Clear takes in a result that was complete.
func (d *Doubt) Clear() {
	if d.answers.Load() != 0 {
		d.answers.Store(0)
	}
}

// PutsOff reports whether a new answer is to be counted only when its result ends.
func (d *Doubt) PutsOff() bool {
	for n := d.answers.Load(); n > 0; n = d.answers.Load() {
		if d.answers.CompareAndSwap(n, n-1) {
			return true
		}
	}
	return false
}
