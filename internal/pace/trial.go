package pace

import (
	"math"
	"time"
)

// A trial fails when the logarithm of the odds against it reaches one of these. The
// bar is higher once a retry has been accepted, which one account's would not be:
// the pace may only be waiting for other instances to slow down too.
const (
	verdict        = 5
	patientVerdict = 15
)

// maxSlowdown ends a pace that throttling follows however far it falls.
const maxSlowdown = 10

// A trial checks that a pace does some good. It is Wald's sequential probability
// ratio test, kept running as a CUSUM, of two hypotheses: that the throttled share
// is what it was without the pace, or that it is a third of that.
//
// It counts a run of throttled attempts as one, because a fixed window that is
// spent turns everything away until it ends, at any pace.
type trial struct {
	began  time.Time
	before sample // the round that led to the pace

	runs          int
	against       float64 // the logarithm of the odds that the pace is in vain
	retryAccepted bool
}

// add weighs some accepted attempts, and the run of throttled ones that follows them.
func (t *trial) add(accepted int64) {
	share := t.before.share()
	// The first accepted attempt only ends the run before.
	t.against = max(t.against+float64(accepted-1)*math.Log((1-share)/(1-share/3)), -verdict) + math.Log(3)
	t.runs++
}

// failed judges a pace that keeps falling on less evidence, since a slow one is slow
// to gather more.
func (t *trial) failed(r rate) bool {
	slowdown := r.peak / r.perSecond
	switch {
	case slowdown > maxSlowdown, r.perSecond <= minRate:
		return true
	case t.retryAccepted:
		return t.against >= patientVerdict || slowdown > 3 && t.against > verdict
	default:
		return t.against >= verdict || slowdown > 2 && t.against > 0
	}
}
