package bracedebug

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/brace-go/brace"
)

const (
	slotLength  = 10 * time.Second
	chartSlots  = 30 // The chart shows five minutes,
	recentSlots = 6  // and the figures the last of them.
)

// traffic is two sliding windows. Slot number n is the nth slotLength since the
// watcher started, and takes the place of the slot that is one window older.
type traffic struct {
	calls   [chartSlots]slot[outcomes]
	details [recentSlots]slot[details]
}

type slot[T any] struct {
	number int
	counts T
}

// at returns the counts of slot number n, which start from zero.
func at[T any](window []slot[T], n int) *T {
	s := &window[n%len(window)]
	if s.number != n {
		*s = slot[T]{number: n}
	}
	return &s.counts
}

// outcomes counts calls by how they ended. It leaves out those whose caller left early.
type outcomes struct {
	Succeeded  int `json:"succeeded"`
	Failed     int `json:"failed"`
	Refused    int `json:"refused"`    // by a policy, or by the dependency's throttling
	Unanswered int `json:"unanswered"` // when their caller gave up
}

func (o outcomes) Total() int { return o.Succeeded + o.Failed + o.Refused + o.Unanswered }

// share returns n as a part of all calls, and 0 if there were none.
func (o outcomes) share(n int) float64 { return float64(n) / float64(max(o.Total(), 1)) }

func (o outcomes) lostShare() float64 { return o.share(o.Total() - o.Succeeded) }

// setbacks counts what went wrong on the way, even if the call then succeeded.
type setbacks struct {
	Retries     int `json:"retries"`
	Timeouts    int `json:"timeouts"`
	Throttled   int `json:"throttled"`
	WouldRefuse int `json:"would_refuse"`
	Saved       int `json:"saved"`     // calls, as in brace.Stats
	Cancelled   int `json:"cancelled"` // calls whose caller left before an answer was due
}

type details struct {
	setbacks
	reasons map[string]int // of calls that did not succeed; Event.Reason is from a small set
	latency histogram
	queued  int
	waited  time.Duration
}

func (t *traffic) countCall(now moment, f fate, reason string) {
	calls, d := at(t.calls[:], now.slot), at(t.details[:], now.slot)
	switch f {
	case succeeded:
		calls.Succeeded++
	case failed:
		calls.Failed++
	case refused:
		calls.Refused++
	case unanswered:
		calls.Unanswered++
	case cancelled:
		d.Cancelled++
	}
	if f.lost() {
		d.blame(reason)
	}
}

// retractSuccess takes back the minute's latest success, since no event says when a result began.
func (t *traffic) retractSuccess(now moment) {
	for n := now.slot; n >= max(now.slot-recentSlots+1, 0); n-- {
		if calls := at(t.calls[:], n); calls.Succeeded > 0 {
			calls.Succeeded--
			return
		}
	}
}

func (t *traffic) countDetails(now moment, e brace.Event) {
	d := at(t.details[:], now.slot)
	switch e.Kind {
	case brace.EventCall:
		if e.Saved {
			d.Saved++
		}
	case brace.EventAttempt:
		if e.Outcome != brace.Neutral {
			d.latency.add(e.Duration)
		}
	case brace.EventQueued:
		d.queued++
		d.waited += e.Duration
	case brace.EventRetry:
		d.Retries++
	case brace.EventTimeout:
		d.Timeouts++
	case brace.EventThrottled:
		d.Throttled++
	case brace.EventWouldRefuse:
		d.WouldRefuse++
	}
}

func (d *details) blame(reason string) {
	if d.reasons == nil {
		d.reasons = make(map[string]int)
	}
	d.reasons[reason]++
}

// recent is the traffic of the last 50 to 60 seconds.
type recent struct {
	outcomes
	setbacks
	PerSecond float64        `json:"calls_per_second"`
	Reasons   map[string]int `json:"reasons"`
	P50       time.Duration  `json:"attempt_p50"` // 0 if there was no attempt
	P99       time.Duration  `json:"attempt_p99"`
	MeanWait  time.Duration  `json:"mean_wait"` // of the attempts that queued
	Timeline  []outcomes     `json:"timeline"`  // a slot each, oldest first
}

func (t *traffic) minute(now moment) (sum outcomes) {
	for n := max(now.slot-recentSlots+1, 0); n <= now.slot; n++ {
		calls := at(t.calls[:], n)
		sum.Succeeded += calls.Succeeded
		sum.Failed += calls.Failed
		sum.Refused += calls.Refused
		sum.Unanswered += calls.Unanswered
	}
	return sum
}

func (t *traffic) summarize(now moment) recent {
	last := now.slot
	r := recent{outcomes: t.minute(now), Reasons: make(map[string]int), Timeline: make([]outcomes, chartSlots)}
	for n := max(last-chartSlots+1, 0); n <= last; n++ {
		r.Timeline[chartSlots-1-(last-n)] = *at(t.calls[:], n)
	}

	var all details
	first := max(last-recentSlots+1, 0)
	for n := first; n <= last; n++ {
		d := at(t.details[:], n)
		r.Saved += d.Saved
		r.Cancelled += d.Cancelled
		r.Retries += d.Retries
		r.Timeouts += d.Timeouts
		r.Throttled += d.Throttled
		r.WouldRefuse += d.WouldRefuse
		for reason, calls := range d.reasons {
			r.Reasons[reason] += calls
		}
		all.latency.merge(&d.latency)
		all.queued += d.queued
		all.waited += d.waited
	}
	r.PerSecond = float64(r.Total()) / max(now.uptime-time.Duration(first)*slotLength, time.Second).Seconds()
	r.P50, r.P99 = all.latency.quantile(0.5), all.latency.quantile(0.99)
	r.MeanWait = all.waited / time.Duration(max(all.queued, 1))
	return r
}

// CommonReasons returns the keys of Reasons, the commonest first.
func (r recent) CommonReasons() []string {
	return slices.SortedFunc(maps.Keys(r.Reasons), func(a, b string) int {
		return cmp.Or(cmp.Compare(r.Reasons[b], r.Reasons[a]), cmp.Compare(a, b))
	})
}

// A histogram counts durations from 1 µs to an hour in exponential buckets, so
// that a quantile is within 5% of the truth.
type histogram [32 * perDoubling]uint32

const perDoubling = 8

func (h *histogram) add(d time.Duration) {
	bucket := math.Round(perDoubling * math.Log2(max(float64(d)/float64(time.Microsecond), 1)))
	h[min(int(bucket), len(h)-1)]++
}

func (h *histogram) merge(other *histogram) {
	for i, n := range other {
		h[i] += n
	}
}

func (h *histogram) quantile(q float64) time.Duration {
	var total, seen float64
	for _, n := range h {
		total += float64(n)
	}
	for i, n := range h {
		if seen += float64(n); n > 0 && seen >= q*total {
			return time.Duration(math.Exp2(float64(i)/perDoubling) * float64(time.Microsecond))
		}
	}
	return 0
}
