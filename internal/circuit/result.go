package circuit

import (
	"context"
	"sync/atomic"
)

// A Watch is for a result that is read after its attempt has passed.
type Watch interface {
	// ResultEnded is called once. err is nil unless the result failed.
	ResultEnded(ctx context.Context, err error)
}

// A counted result has counted as a success already, and an uncounted one will as it ends.
type (
	counted   struct{ *phase }
	uncounted struct{ *phase }
)

func (r counted) ResultEnded(ctx context.Context, err error) {
	b := r.breaker
	if err == nil {
		b.doubt.clear()
		return
	}
	b.doubt.raise()
	r.failed(ctx, b.outage.successes.Load(), Ending{})
}

func (r uncounted) ResultEnded(ctx context.Context, err error) {
	counted(r).ResultEnded(ctx, err)
	if err == nil {
		r.passed(ctx, false)
	}
}

const maxDoubt = 64

// doubt decides when an answer whose result is still being read counts as a
// success. Usually that is at once, so that a long stream counts while it lasts.
// But while results keep failing after their answers, counting both would hide an
// outage behind a success for each failure, so only their end counts.
//
// Invariant: each late failure puts off two answers, up to maxDoubt, so the doubt
// lasts only while at least half of the results fail.
type doubt struct{ answers atomic.Int32 }

// raise takes in a result that failed after its answer.
func (d *doubt) raise() {
	if d.answers.Load() < maxDoubt {
		d.answers.Add(2)
	}
}

// clear takes in a result that was complete.
func (d *doubt) clear() {
	if d.answers.Load() != 0 {
		d.answers.Store(0)
	}
}

// putsOff reports whether a new answer is to be counted only when its result ends.
func (d *doubt) putsOff() bool {
	for n := d.answers.Load(); n > 0; n = d.answers.Load() {
		if d.answers.CompareAndSwap(n, n-1) {
			return true
		}
	}
	return false
}
