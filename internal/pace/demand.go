package pace

import "time"

const (
	// Calls are in excess once the surplus has grown in this many seconds, until it has
	// not grown for excessMemory.
	excessGrowths = 2
	excessMemory  = 10 * time.Second
	// After this many throttled answers, the retry budget's reserve is no longer enough.
	manyThrottled = 10
)

// Advice is what is known about retrying a throttled attempt.
type Advice struct {
	Free     bool // The calls are no excess, so their retries are no storm.
	Persists bool // Others are being accepted too, so this one's turn will come.
	Wasted   bool // It would only take the turn of another call, of which there are too many.
}

// A demand tells calls that keep coming too fast from a burst or a pool of workers. The
// surplus of calls over answers grows once for those, and then no more. It has no lock.
type demand struct {
	surplus, record, growths int
	checkedAt, grewAt        time.Duration

	throttled int
	accepting bool
}

func (d *demand) arrive(now time.Duration, a Attempt) {
	if !a.ordinary() {
		return
	}
	d.surplus++
	if now-d.checkedAt < roundTime {
		return
	}
	d.checkedAt = now
	if d.surplus <= d.record+1 {
		return
	}
	if now-d.grewAt > excessMemory {
		d.growths = 0
	}
	d.record, d.grewAt = d.surplus, now
	d.growths++
}

func (d *demand) answer(a Attempt, accepted bool) {
	if !a.Patient {
		d.surplus--
	}
	d.accepting = d.accepting || accepted
}

// throttle takes in a throttled answer, and says whether there have been enough to go by.
func (d *demand) throttle(now time.Duration) (advice Advice, known bool) {
	d.throttled++
	known = d.throttled >= manyThrottled
	free := known && !d.inExcess(now)
	return Advice{Free: free, Persists: free && d.accepting}, known
}

func (d *demand) inExcess(now time.Duration) bool {
	return d.growths >= excessGrowths && now-d.grewAt < excessMemory
}
