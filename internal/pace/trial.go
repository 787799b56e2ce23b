package pace

import (
	"math"
	"time"
)

// A trial passes when the logarithm of the odds for it reaches verdict, and fails when
// that of the odds against it reaches one of these. The bar is higher once a retry has
// been accepted: the pace may only be waiting for other instances to slow down too.
const (
	verdict        = 5
	patientVerdict = 15
)

// trialShare returns the throttled share that a trial expects, given the one that was
// seen in so many attempts. A high one counts only as far as it is certain, or two
// attempts that are accepted by chance would vindicate the pace.
func trialShare(seen, attempts float64) float64 {
	const high, highest = 0.6, 0.85
	certain := seen - 2*math.Sqrt(seen*(1-seen)/max(attempts, 1))
	return min(seen, max(high, certain), highest)
}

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
	after  int64   // the serial number of the last attempt before it
	pace   float64 // as it began
	before sample  // the round that led to the pace
	share  float64 // of its first attempts that were throttled

	runs    int
	against float64 // the logarithm of the odds that the pace is in vain
	passed  bool    // at some time
}

// add weighs some accepted attempts, and the run of throttled ones that follows them.
func (t *trial) add(accepted int64) {
	t.weigh(accepted)
	t.against += math.Log(3)
	t.runs++
}

// retract takes back an attempt that was weighed as accepted, and whose throttled
// answer came late.
func (t *trial) retract() { t.against -= t.perAccepted() }

func (t *trial) perAccepted() float64 { return math.Log((1 - t.share) / (1 - t.share/3)) }

func (t *trial) weigh(accepted int64) { t.against = t.with(accepted) }

// with returns what against would be after so many accepted attempts. The first of
// them only ends the run before.
func (t *trial) with(accepted int64) float64 {
	return max(t.against+float64(max(accepted-1, 0))*t.perAccepted(), -verdict)
}

// check passes the trial if so many more accepted attempts show that the pace does good.
func (t *trial) check(accepted int64, r rate) {
	if t.with(accepted) <= -verdict && t.holds(r) {
		t.passed, t.against = true, -verdict
	}
}

// holds reports whether the pace is still near the rate that was accepted without it.
// One that had to fall far shows nothing: slow enough, it meets one account's quota too.
func (t *trial) holds(r rate) bool { return r.perSecond >= t.pace*2/3 }

// failed judges a pace that keeps falling on less evidence, since a slow one is slow
// to gather more.
func (t *trial) failed(r rate, retryAccepted bool) bool {
	slowdown := r.peak / r.perSecond
	switch {
	case slowdown > maxSlowdown, r.perSecond <= minRate:
		return true
	case retryAccepted:
		return t.against >= patientVerdict || slowdown > 3 && t.against > verdict
	default:
		return t.against >= verdict || t.against > 0 && slowdown > 2
	}
}
