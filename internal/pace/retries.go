package pace

import "math"

const (
	// These are logarithms of the odds that a quota is ours. The evidence stays between
	// them, so that it follows a change, and from sure upwards it needs no other.
	leastOdds, sureOdds, mostOdds = -3, 3, 4
	// shareMemory is how many first attempts their accepted share is taken over.
	shareMemory = 32
	// stubbornRetries point to one account if no retry has ever been accepted.
	stubbornRetries = 2
)

// A retryTest tells whose quota it is from how retries fare. Under a quota that all
// calls share, a retry is accepted as often as a first attempt. Under one account's,
// every retry is that account's and fares much worse. It is a sequential probability
// ratio test of the same share against a third of it.
//
// It works where a trial cannot: when other instances take up what a pace leaves.
type retryTest struct {
	firsts int     // first attempts in the share
	share  float64 // of them that were accepted
	run    float64 // throttled attempts in a row

	odds     float64 // their logarithm, that the quota is ours
	through  bool    // A retry has been accepted.
	stubborn int     // retries that were throttled right after an attempt was accepted
}

func (t *retryTest) accepted(retry bool) {
	if !retry {
		t.addFirst(1)
		return
	}
	t.odds, t.through = min(t.odds+math.Log(3), mostOdds), true
}

// throttled gives less weight to each further attempt of a run, because a fixed
// window that is spent turns everything away.
func (t *retryTest) throttled(retry, startsRun bool) {
	if t.run++; startsRun {
		t.run = 1
	}
	if !retry {
		t.addFirst(0)
		return
	}
	if startsRun {
		t.stubborn++
	}
	share := min(t.share, 0.8) // No one answer may decide it.
	t.odds = max(t.odds+math.Log((1-share)/(1-share/3))/t.run, leastOdds)
}

func (t *retryTest) addFirst(accepted float64) {
	t.firsts = min(t.firsts+1, shareMemory)
	t.share += (accepted - t.share) / float64(t.firsts)
}

// failed allows for the retries in flight, which may have been accepted.
func (t *retryTest) failed(inFlight int) bool {
	return t.odds <= leastOdds || !t.through && t.stubborn >= stubbornRetries*(1+inFlight)
}

// pardon forgets the evidence for one account, so that a new trial gets its chance.
func (t *retryTest) pardon() { t.odds, t.stubborn = max(t.odds, 0), 0 }
