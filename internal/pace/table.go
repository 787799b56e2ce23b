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
}

// NewTable returns an empty table.
func NewTable() *Table {
	return &Table{born: time.Now(), seed: maphash.MakeSeed()}
}

func (t *Table) now() time.Duration { return time.Since(t.born) }

// Idle reports whether the table is empty, and has no news. t may be nil.
func (t *Table) Idle() bool { return t == nil || (t.size.Load() == 0 && !t.reported.Load()) }

// Find returns key's quota. If there is none, it returns a new one if add is set, or else nil.
func (t *Table) Find(key string, add bool) *Quota {
	hash := maphash.String(t.seed, key)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evict(func(q *Quota, now time.Duration) bool { return q.stale(now) })
	q, ok := t.quotas.Get(hash)
	if !ok && add {
		t.evict(func(*Quota, time.Duration) bool { return t.quotas.Len() >= MaxQuotas })
		now := t.now()
		q = &Quota{table: t, learner: learner{round: round{since: now}, throttledAt: now}}
		t.quotas.Put(hash, q)
		t.size.Add(1)
	}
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
