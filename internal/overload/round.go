package overload

import "time"

// roundCalls is how many calls a round needs. A small limit makes do with fewer.
const roundCalls = 6

// A round is the calls that were admitted under one limit.
type round struct {
	id uint32
	level

	admitted   int
	fullAt     time.Duration // when it had enough calls
	unanswered time.Duration // how long a call has waited for an answer in vain
	heldBack   bool          // A call has found no room.
}

func callsNeeded(limit int) int { return min(roundCalls, 2*limit) }

func (r *round) admit(now time.Duration, load, limit int) {
	if r.admitted < callsNeeded(limit) {
		r.admitted++
		r.fullAt = now
		r.load += (float64(load) - r.load) / float64(r.admitted)
	}
}

// end takes in a call. One that was given up sooner than target shows nothing.
func (r *round) end(t Ticket, o Outcome, took, target time.Duration) {
	switch {
	case t.round != r.id:
	case o == Answered && (r.quickest == 0 || took < r.quickest):
		r.quickest = max(took, 1)
	case o == Unanswered && took > target:
		r.unanswered = took
	}
}

// over reports whether none of the round's first calls could still be the quickest.
// So it waits for no straggler.
func (r *round) over(now time.Duration, limit int) bool {
	shortest := r.quickest
	if shortest == 0 {
		shortest = r.unanswered
	}
	return r.admitted >= callsNeeded(limit) && shortest > 0 && now-r.fullAt >= shortest
}
