package overload

import "time"

const (
	leastRound   = 8   // calls
	precision    = 0.1 // of a round's mean, which decides how many more calls it needs
	longestRound = 6   // latencies, after which it takes no more calls

	// Calls are lossy once this many of them are late, and this share.
	leastLate = 3
	lateShare = 0.25
)

// A round estimates the latency at one limit. It is a cohort: it takes the calls
// that are admitted one after another, and ends when they all have. Counting
// answers as they come would favour the quick ones.
type round struct {
	id            uint32
	began, latest time.Duration // its first and last admissions
	full          bool

	ended, counted, slow int
	cohort               tally
	meanwhile            tally // every call that ends during it
	sum                  sample
}

// add takes a call in. The round is full once its mean will be precise enough, and
// the load and the noise have had time to even out. A high load brings more calls in no more time.
func (r *round) add(now, atLeast time.Duration, load int, d *detector) {
	if r.cohort.calls == 0 {
		r.began = now
	}
	r.cohort.calls, r.latest = r.cohort.calls+1, now
	errorOfOne := float64(d.spread) / float64(max(d.mean, 1)) / precision
	enough := float64(r.cohort.calls) >= max(errorOfOne*errorOfOne, float64(min(load, 4*leastRound)), leastRound)
	age := now - r.began
	r.full = age >= max(d.usual, atLeast) && (enough || age > longestRound*max(d.usual, d.recent.latency))
}

func (r *round) count(s sample, slow, late bool) {
	r.counted, r.sum = r.counted+1, r.sum.plus(s)
	if slow {
		r.slow++
	}
	if late {
		r.cohort.late++
	}
}

func (r *round) mostlySlow() bool { return 2*r.slow > r.counted }

func (r *round) nearlyOver() bool { return r.full && 4*r.ended >= 3*r.cohort.calls }

// over does not wait for a call that has run for longer than patience, as it may be stuck.
func (r *round) over(now, patience time.Duration) bool {
	return r.cohort.lossy() || r.full && (r.ended == r.cohort.calls || now-r.latest > patience)
}

func (r *round) mean() sample {
	return sample{r.sum.latency / time.Duration(r.counted), r.sum.load / float64(r.counted)}
}

type tally struct{ calls, late int }

func (t *tally) add(late bool) {
	t.calls++
	if late {
		t.late++
	}
}

func (t tally) lossy() bool {
	return t.late >= leastLate && float64(t.late) > lateShare*float64(t.calls)
}
