package pace

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/lru"
)

// MaxQuotas is how many quotas a [Table] keeps. It forgets the one that was used longest ago.
const MaxQuotas = 4096

// A Table has the quotas that have lately been throttled. It keeps only a hash of each key,
// which may hold a credential. It is safe for concurrent use.
type Table struct {
	born           time.Time
	seed           maphash.Seed
	size           atomic.Int32
	waiting, paced atomic.Int32
	reported       atomic.Bool // whether News last told of a pace

	mu     sync.Mutex // It is taken before a quota's.
	quotas lru.List[uint64, *Quota]
	// demand is that of all calls. Keys can split one real quota so finely that none of
	// them ever shows a pool of workers, whose retries would then drain the budget.
	demand demand
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{born: time.Now(), seed: maphash.MakeSeed()}
}

func (t *Table) now() time.Duration { return time.Since(t.born) }

// Idle reports whether the table is empty, and has no news. t may be nil.
func (t *Table) Idle() bool { return t == nil || (t.size.Load() == 0 && !t.reported.Load()) }

// Arrive takes in an attempt that is about to go. It returns key's quota, or nil if there is none.
func (t *Table) Arrive(key string, a Attempt) *Quota {
	hash := maphash.String(t.seed, key)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.demand.arrive(t.now(), a)
	return t.find(hash)
}

// Answered takes in an attempt that was not throttled. sentAt is zero if it went before
// its quota was throttled.
func (t *Table) Answered(key string, a Attempt, sentAt time.Time, accepted bool) {
	hash := maphash.String(t.seed, key)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.demand.answer(a, accepted)
	if q := t.find(hash); q != nil {
		q.answered(a, sentAt, accepted)
	}
}

// Throttled takes in a throttled answer, and the pause that it asked for, if any.
func (t *Table) Throttled(key string, a Attempt, pause time.Duration) Advice {
	hash := maphash.String(t.seed, key)
	t.mu.Lock()
	defer t.mu.Unlock()
	q, now := t.find(hash), t.now()
	if q == nil {
		t.evict(func(*Quota, time.Duration) bool { return t.quotas.Len() >= MaxQuotas })
		q = &Quota{table: t, learner: learner{round: round{since: now}, throttledAt: now}}
		t.quotas.Put(hash, q)
		t.size.Add(1)
	}
	overall, _ := t.demand.throttle(now)
	return q.throttled(a, pause, overall)
}

func (t *Table) find(hash uint64) *Quota {
	t.evict((*Quota).stale)
	q, _ := t.quotas.Get(hash)
	return q
}

// Clear forgets every quota, and lets their calls go.
func (t *Table) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict(func(*Quota, time.Duration) bool { return true })
}

// evict removes the oldest quotas for as long as they are due.
func (t *Table) evict(due func(q *Quota, now time.Duration) bool) {
	for gone := true; gone && t.quotas.Len() > 0; {
		hash, q := t.quotas.Oldest()
		q.change(func(now time.Duration) {
			if gone = due(q, now); gone {
				q.forget(now)
				t.quotas.Delete(hash)
				t.size.Add(-1)
			}
		})
	}
	if t.quotas.Len() == 0 {
		t.demand = demand{}
	}
}

func (t *Table) countPace(started bool) {
	if started {
		t.paced.Add(1)
	} else {
		t.paced.Add(-1)
	}
}

// News reports, once, that the first pace has started or the last has ended.
func (t *Table) News() bool {
	paced := t.paced.Load() > 0
	return t.reported.CompareAndSwap(!paced, paced)
}

// A Status is a snapshot of a [Table].
type Status struct {
	PerSecond float64       // the slowest pace; 0 if there is none
	PausedFor time.Duration // what is left of the longest pause that holds calls back
	Waiting   int
}

// Status returns the present state. t may be nil.
func (t *Table) Status() (s Status) {
	if t == nil {
		return s
	}
	t.mu.Lock()
	quotas := t.quotas.Values()
	t.mu.Unlock()
	for _, q := range quotas {
		q.change(func(now time.Duration) {
			s.PerSecond = Slower(s.PerSecond, q.learner.perSecond)
			if q.run.Long() {
				s.PausedFor = max(s.PausedFor, q.pauseUntil-now)
			}
		})
	}
	s.Waiting = int(t.waiting.Load())
	return s
}

// Slower returns the lower of two rates, of which 0 means none.
func Slower(a, b float64) float64 {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
