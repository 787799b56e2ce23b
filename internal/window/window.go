// Package window counts outcomes over a sliding span of time, in ten buckets.
// Times are offsets from any instant that the caller chooses.
//
// Invariant: every call is counted exactly once, either in a bucket or in
// quick, which the next locked operation moves into the newest bucket. Quick
// counts only good calls, only while the window holds nothing bad, and only
// until the newest bucket ends; one that races with that end lands in the next.
package window

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const buckets = 10

// Counts are the calls in a span. A call can be both failed and slow.
type Counts struct{ Calls, Failed, Slow int64 }

func (c *Counts) add(o Counts, sign int64) {
	c.Calls += sign * o.Calls
	c.Failed += sign * o.Failed
	c.Slow += sign * o.Slow
}

// Summary is the window just after a call was added.
type Summary struct {
	Counts
	Streak int64 // failures in a row, however old
}

// Window is safe for concurrent use.
type Window struct {
	quickUntil atomic.Int64
	quick      atomic.Int64

	mu     sync.Mutex
	width  time.Duration // of a bucket
	end    time.Duration // of the newest bucket
	newest int
	ring   [buckets]Counts
	total  Counts
	streak int64
}

// New returns an empty window. It forgets a call after 90% to 100% of span.
func New(span time.Duration) *Window {
	w := &Window{width: max(span/buckets, 1), end: math.MinInt64 / 2}
	w.quickUntil.Store(math.MinInt64)
	return w
}

// AddQuickly counts a good call without locking, and reports whether it could.
// If so, the window holds no bad call, and there is nothing to decide.
func (w *Window) AddQuickly(now time.Duration) bool {
	if int64(now) >= w.quickUntil.Load() {
		return false
	}
	w.quick.Add(1)
	return true
}

// Add counts one call.
func (w *Window) Add(now time.Duration, failed, slow bool) Summary {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count(Counts{Calls: w.quick.Swap(0)})
	w.advance(now)

	call := Counts{Calls: 1}
	if slow {
		call.Slow = 1
	}
	if !failed {
		w.streak = 0
	} else {
		call.Failed = 1
		w.streak++
	}
	w.count(call)

	if w.total.Failed == 0 && w.total.Slow == 0 {
		w.quickUntil.Store(int64(w.end))
	} else {
		w.quickUntil.Store(math.MinInt64)
	}
	return Summary{w.total, w.streak}
}

func (w *Window) count(c Counts) {
	w.ring[w.newest].add(c, 1)
	w.total.add(c, 1)
}

func (w *Window) advance(now time.Duration) {
	// Time runs far backwards when a test enters a new synctest bubble.
	if span := buckets * w.width; now-w.end >= span || w.end-now > 2*span {
		w.ring, w.total, w.end = [buckets]Counts{}, Counts{}, now+w.width
	}
	for ; now >= w.end; w.end += w.width {
		w.newest = (w.newest + 1) % buckets
		w.total.add(w.ring[w.newest], -1)
		w.ring[w.newest] = Counts{}
	}
}
