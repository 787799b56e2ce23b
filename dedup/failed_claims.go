package dedup

import (
	"slices"
	"sync"
	"time"
)

const (
	maxFailedClaims = 4096
	// withdrawBatch is how many claims of other requests one request withdraws.
	withdrawBatch = 16
)

// failedClaims remembers the claims that failed, whose work therefore never
// ran. Any of them may hold its key in the store all the same.
type failedClaims struct {
	mu sync.Mutex
	// pending claims are still to be withdrawn, oldest first.
	pending []Claim
	// settled claims were withdrawn after their deadlines. They can come back only
	// in a store that ignores [Claim.Deadline].
	settled []Claim
}

// add keeps the oldest claims when there are too many. Those were under way as
// the outage began, so they are the likeliest to have landed.
func (f *failedClaims) add(c Claim) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending)+len(f.settled) == maxFailedClaims {
		if len(f.settled) == 0 {
			return
		}
		f.settled = f.settled[1:]
	}
	f.pending = append(f.pending, c)
}

// settle ends the attempts to withdraw c.
func (f *failedClaims) settle(c Claim) { f.moveTo(&f.settled, c) }

// postpone puts c last, so that a claim that the store will never release does
// not block the others. A claim that has just failed is last already.
func (f *failedClaims) postpone(c Claim) { f.moveTo(&f.pending, c) }

func (f *failedClaims) moveTo(list *[]Claim, c Claim) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.Index(f.pending, c); i >= 0 {
		f.pending = slices.Delete(f.pending, i, i+1)
		*list = append(*list, c)
	}
}

// forKey returns the claims for the record with this ID.
func (f *failedClaims) forKey(id string) (found []Claim) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, list := range [][]Claim{f.pending, f.settled} {
		for i := range list {
			if list[i].ID == id {
				found = append(found, list[i])
			}
		}
	}
	return found
}

// overdue returns the next batch of pending claims that can no longer land.
func (f *failedClaims) overdue(now time.Time) (found []Claim) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.pending[:min(len(f.pending), withdrawBatch)] {
		if !now.Before(c.Deadline) {
			found = append(found, c)
		}
	}
	return found
}
