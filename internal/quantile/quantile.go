// Package quantile estimates one quantile of recent durations in about 1 KB.
//
// Durations are counted in buckets, eight to each doubling, and all counts are
// halved whenever they add up to the horizon, so that old samples fade. The
// estimate is a bucket's upper edge: never below the quantile of the counted
// samples, and at most an eighth above it.
package quantile

import (
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

const (
	perDoubling = 8
	buckets     = 30 * perDoubling // from 1 µs to over an hour
	horizon     = 2048
	minSamples  = 100
	refresh     = 16 // samples between estimates, while they stay below it
)

// Estimator is safe for concurrent use.
type Estimator struct {
	q        float64
	estimate atomic.Int64 // 0 until there are enough samples

	mu     sync.Mutex
	counts [buckets]float32
	total  float64
	stale  int
}

// New returns an estimator of the quantile q, between 0 and 1.
func New(q float64) *Estimator { return &Estimator{q: q} }

// Value returns the estimate, once there have been 100 samples.
func (e *Estimator) Value() (d time.Duration, ok bool) {
	d = time.Duration(e.estimate.Load())
	return d, d > 0
}

// Add counts d as weight samples.
func (e *Estimator) Add(d time.Duration, weight int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.counts[bucket(d)] += float32(weight)
	e.total += float64(weight)
	e.stale += weight
	if e.total >= horizon {
		for i := range e.counts {
			e.counts[i] /= 2
		}
		e.total /= 2
	}
	if e.total >= minSamples && (e.stale >= refresh || int64(d) > e.estimate.Load()) {
		e.stale = 0
		e.estimate.Store(int64(e.compute()))
	}
}

func (e *Estimator) compute() time.Duration {
	above, i := e.total*(1-e.q), buckets-1
	for ; i > 0 && float64(e.counts[i]) <= above; i-- {
		above -= float64(e.counts[i])
	}
	if i == buckets-1 {
		return math.MaxInt64 // the last bucket has no upper edge
	}
	return lowerEdge(i + 1)
}

// bucket reads d in microseconds as a tiny floating-point number: an exponent,
// then the three bits after the leading one.
func bucket(d time.Duration) int {
	us := uint64(max(d.Microseconds(), 0))
	shift := max(bits.Len64(us)-4, 0)
	return min(shift*perDoubling+int(us>>shift), buckets-1)
}

func lowerEdge(i int) time.Duration {
	shift := max(i/perDoubling-1, 0)
	return time.Duration(i-shift*perDoubling) << shift * time.Microsecond
}
