package dedup

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"
)

// MemoryConfig configures a [MemoryStore]. A record stays for [Config.TTL], so
// size the store for all the keys that arrive in that time. With the defaults it
// keeps up with 1 new key a second if results have 2 KB, and 6 if they are empty.
type MemoryConfig struct {
	// MaxRecords is the most keys held at once. Unlike MaxBytes, it can be used up
	// by one scope. Default: as many as fit in MaxBytes.
	MaxRecords int `json:"max_records" yaml:"max_records"`
	// MaxBytes bounds the memory held, counting 400 bytes for each record plus
	// its result. Once seven eighths are in use, a scope gets a new key only while
	// it holds less than is still free, so one busy scope cannot shut out the
	// others. Default 256 MiB.
	MaxBytes int `json:"max_bytes" yaml:"max_bytes"`
}

// Validate reports each field that is out of range.
func (c MemoryConfig) Validate() error {
	return errors.Join(
		notNegative("MemoryConfig.MaxRecords", c.MaxRecords),
		want(c.MaxBytes == 0 || c.MaxBytes >= 1024, "MemoryConfig.MaxBytes", c.MaxBytes, "0 (the default), or 1024 or more"),
	)
}

// sweepBatch is how many expired records a claim frees when it has room already.
const sweepBatch = 16

var errLateClaim = fmt.Errorf("dedup: the claim is past its deadline: %w", context.DeadlineExceeded)

// MemoryStore is a [Store] for a single process; a restart forgets every key.
//
// It never evicts a record before it expires, since that key could then run
// again. When it is full it refuses new keys with [ErrStoreFull], and goes on
// answering for the ones it has. Claims free expired records as they go, so
// there is no goroutine and nothing to close.
type MemoryStore struct {
	maxRecords int

	mu       sync.Mutex
	records  map[string]*memoryRecord
	byExpiry expiryHeap
	room     memoryRoom
}

type memoryRecord struct {
	id, fingerprint, owner string
	leaseEnd, expiry       time.Time
	result                 []byte // nil until finished, then never changed
	heapIndex              int
	account                *scopeAccount
}

// NewMemoryStore returns an empty store. It panics if cfg is invalid.
func NewMemoryStore(cfg MemoryConfig) *MemoryStore {
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	return &MemoryStore{
		maxRecords: cmp.Or(cfg.MaxRecords, math.MaxInt),
		room:       memoryRoom{maxBytes: cmp.Or(cfg.MaxBytes, 256<<20), scopes: make(map[string]*scopeAccount)},
		records:    make(map[string]*memoryRecord),
	}
}

// Claim implements [Store].
func (s *MemoryStore) Claim(_ context.Context, c Claim) (Record, error) {
	record, err := s.claim(c)
	record.Result = bytes.Clone(record.Result) // outside the lock
	return record, err
}

func (s *MemoryStore) claim(c Claim) (Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if !c.Deadline.IsZero() && now.After(c.Deadline) {
		return Record{}, errLateClaim
	}
	for n := 0; n < sweepBatch || s.fullFor(c.Scope); n++ {
		if !s.freeExpired(now) {
			break
		}
	}
	r := s.find(c.ID, now)
	switch {
	case r == nil && s.fullFor(c.Scope):
		return Record{}, s.errFull(c.Scope)
	case r == nil:
		r = &memoryRecord{id: c.ID, fingerprint: c.Fingerprint, account: s.room.account(c.Scope)}
		s.records[c.ID] = r
		s.room.charge(r.account, recordBytes)
		heap.Push(&s.byExpiry, r)
	case r.fingerprint != c.Fingerprint:
		return Record{State: StateMismatch}, nil
	case r.result != nil:
		return Record{State: StateDone, Result: r.result}, nil
	case r.owner == c.Owner:
	case now.Before(r.leaseEnd):
		return Record{State: StateRunning}, nil
	case !c.TakeOver:
		return Record{State: StateAbandoned}, nil
	}
	s.lease(r, c, now)
	return Record{State: StateAcquired}, nil
}

// Renew implements [Store].
func (s *MemoryStore) Renew(_ context.Context, c Claim) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	r := s.find(c.ID, now)
	if r == nil || r.owner != c.Owner || r.result != nil {
		return ErrLeaseLost
	}
	s.lease(r, c, now)
	return nil
}

// Complete implements [Store].
func (s *MemoryStore) Complete(_ context.Context, c Claim, result []byte) error {
	result = append([]byte{}, result...)
	size := resultBytes(result)
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	r := s.find(c.ID, now)
	if r == nil || r.owner != c.Owner {
		return ErrLeaseLost
	}
	if r.result != nil {
		return nil
	}
	for !s.room.fitsResult(r.account.scope, size) {
		if !s.freeExpired(now) {
			return s.errFull(r.account.scope)
		}
	}
	s.room.charge(r.account, size)
	r.result, r.expiry = result, now.Add(c.TTL)
	heap.Fix(&s.byExpiry, r.heapIndex)
	return nil
}

// Release implements [Store].
func (s *MemoryStore) Release(_ context.Context, c Claim) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.find(c.ID, time.Now())
	if r == nil {
		return nil
	}
	if r.owner != c.Owner || r.result != nil {
		return ErrLeaseLost
	}
	s.remove(r)
	return nil
}

func (s *MemoryStore) fullFor(scope string) bool {
	return len(s.records) >= s.maxRecords || !s.room.fitsRecord(scope)
}

func (s *MemoryStore) errFull(scope string) error {
	return fmt.Errorf("%w: it has %d records in %d of %d bytes, and this scope holds %d bytes",
		ErrStoreFull, len(s.records), s.room.used(), s.room.maxBytes, s.room.heldBy(scope))
}

func (s *MemoryStore) find(id string, now time.Time) *memoryRecord {
	r := s.records[id]
	if r != nil && !now.Before(r.expiry) {
		s.remove(r)
		return nil
	}
	return r
}

func (s *MemoryStore) lease(r *memoryRecord, c Claim, now time.Time) {
	r.owner, r.leaseEnd = c.Owner, now.Add(c.Lease)
	r.expiry = r.leaseEnd.Add(c.TTL)
	heap.Fix(&s.byExpiry, r.heapIndex)
}

// freeExpired removes one expired record, and reports whether there was one.
func (s *MemoryStore) freeExpired(now time.Time) bool {
	if len(s.byExpiry) == 0 || now.Before(s.byExpiry[0].expiry) {
		return false
	}
	s.remove(s.byExpiry[0])
	return true
}

func (s *MemoryStore) remove(r *memoryRecord) {
	heap.Remove(&s.byExpiry, r.heapIndex)
	delete(s.records, r.id)
	s.room.charge(r.account, -recordBytes-resultBytes(r.result))
}

// expiryHeap is a [heap.Interface] with the next record to expire on top.
type expiryHeap []*memoryRecord

func (h *expiryHeap) Len() int           { return len(*h) }
func (h *expiryHeap) Less(i, j int) bool { return (*h)[i].expiry.Before((*h)[j].expiry) }

func (h *expiryHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].heapIndex, s[j].heapIndex = i, j
}

func (h *expiryHeap) Push(x any) {
	r := x.(*memoryRecord)
	r.heapIndex = len(*h)
	*h = append(*h, r)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return r
}
