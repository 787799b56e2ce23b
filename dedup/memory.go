package dedup

import (
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// MemoryConfig configures a [MemoryStore]. A record stays for [Config.TTL], so
// size the store for all the keys that arrive in that time.
type MemoryConfig struct {
	// MaxRecords is the most keys held at once. Default 500,000.
	MaxRecords int `json:"max_records" yaml:"max_records"`
	// MaxBytes bounds the memory held, counting 400 bytes for each record plus
	// its result. New keys are refused once seven eighths are in use; the rest
	// is for the results of work that is running. Default 256 MiB.
	MaxBytes int `json:"max_bytes" yaml:"max_bytes"`
}

// Validate reports each field that is out of range.
func (c MemoryConfig) Validate() error {
	return errors.Join(
		notNegative("MemoryConfig.MaxRecords", c.MaxRecords),
		want(c.MaxBytes == 0 || c.MaxBytes >= 1024, "MemoryConfig.MaxBytes", c.MaxBytes, "0 (the default), or 1024 or more"),
	)
}

const (
	// recordBytes covers a record, its strings, its map and heap slots, and a
	// result of up to freeResultBytes. So "done" can always be recorded.
	recordBytes     = 400
	freeResultBytes = 8
	// sweepBatch is how many expired records a claim frees when it has room already.
	sweepBatch = 16
)

// MemoryStore is a [Store] for a single process; a restart forgets every key.
//
// It never evicts a record before it expires, since that key could then run
// again. When it is full it refuses new keys with [ErrStoreFull], and goes on
// answering for the ones it has. Claims free expired records as they go, so
// there is no goroutine and nothing to close.
type MemoryStore struct {
	maxRecords, maxBytes int

	mu       sync.Mutex
	records  map[string]*memoryRecord
	byExpiry expiryHeap
	bytes    int
}

type memoryRecord struct {
	id, fingerprint, owner string
	leaseEnd, expiry       time.Time
	result                 []byte // nil until finished, then never changed
	heapIndex              int
}

// NewMemoryStore returns an empty store. It panics if cfg is invalid.
func NewMemoryStore(cfg MemoryConfig) *MemoryStore {
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	return &MemoryStore{
		maxRecords: cmp.Or(cfg.MaxRecords, 500_000),
		maxBytes:   cmp.Or(cfg.MaxBytes, 256<<20),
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
	for n := 0; n < sweepBatch || s.full(); n++ {
		if !s.freeExpired(now) {
			break
		}
	}
	r := s.find(c.ID, now)
	switch {
	case r == nil && s.full():
		return Record{}, fmt.Errorf("%w: %d of %d records, %d of %d bytes",
			ErrStoreFull, len(s.records), s.maxRecords, s.bytes, s.maxBytes)
	case r == nil:
		r = &memoryRecord{id: c.ID, fingerprint: c.Fingerprint}
		s.records[c.ID] = r
		s.bytes += recordBytes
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
	for s.bytes+size > s.maxBytes {
		if !s.freeExpired(now) {
			return fmt.Errorf("%w: no room for %d bytes with %d of %d in use", ErrStoreFull, size, s.bytes, s.maxBytes)
		}
	}
	s.bytes += size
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

func (s *MemoryStore) full() bool {
	return len(s.records) >= s.maxRecords || s.bytes+recordBytes > s.maxBytes-s.maxBytes/8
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
	s.bytes -= recordBytes + resultBytes(r.result)
}

// resultBytes counts capacity, which includes the allocator's rounding.
func resultBytes(result []byte) int { return max(0, cap(result)-freeResultBytes) }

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
