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

// maxTrialShare caps the share that a trial expects. Were it to expect nearly all
// attempts to be throttled, two that are accepted by chance would vindicate the pace.
const maxTrialShare = 0.6

// longTrial is how long a pace has to show that it does some good.
const longTrial = 1500 * time.Millisecond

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
	before sample  // the round that led to the pace
	share  float64 // of its first attempts that were throttled

	runs          int
	against       float64 // the logarithm of the odds that the pace is in vain
	retryAccepted bool
}

// add weighs some accepted attempts, and the run of throttled ones that follows them.
func (t *trial) add(accepted int64) {
	// The first accepted attempt only ends the run before.
	t.against = max(t.against+float64(accepted-1)*math.Log((1-t.share)/(1-t.share/3)), -verdict) + math.Log(3)
	t.runs++
}

// failed judges a pace that keeps falling on less evidence, since a slow one is slow
// to gather more.
func (t *trial) failed(now time.Time, r rate) bool {
	slowdown := r.peak / r.perSecond
	switch {
	case slowdown > maxSlowdown, r.perSecond <= minRate:
		return true
	case t.retryAccepted:
		return t.against >= patientVerdict || slowdown > 3 && t.against > verdict
	default:
		return t.against >= verdict || t.against > 0 && (slowdown > 2 || now.Sub(t.began) > longTrial)
	}
}
