package discovery

import (
	"cmp"
	"context"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	refreshEvery = 10 * time.Second
	// A connection that cannot be made brings the next lookup forward, since a deploy
	// can replace every address sooner than that.
	refreshAfterFailure = 500 * time.Millisecond
	lookupTimeout       = 10 * time.Second

	never   = math.MinInt64 / 2
	looking = math.MaxInt64
)

// A name is one that stands for all of its addresses.
type name struct {
	host     string
	lookedAt atomic.Int64 // when the latest lookup ended, or never, or looking
	// The set's lock guards these. Their order is random but lasting, so that a subset stays the same.
	addresses []netip.Addr
}

func (n *name) orNew(host string) *name {
	if n == nil {
		n = &name{host: host}
		n.lookedAt.Store(never)
	}
	return n
}

// Unreachable takes in that no connection could be made to m.
func (s *Set) Unreachable(m Member) {
	if m.name != nil {
		s.refreshIfOlder(m.name, s.Now(), refreshAfterFailure)
	}
}

// refreshIfOlder starts at most one lookup of a name at a time, and does not wait for it.
func (s *Set) refreshIfOlder(n *name, now, age time.Duration) {
	if at := n.lookedAt.Load(); at <= int64(now-age) && n.lookedAt.CompareAndSwap(at, looking) {
		go s.lookUp(n)
	}
}

// lookUp keeps the last list if the lookup fails or finds nothing.
func (s *Set) lookUp(n *name) {
	defer func() { n.lookedAt.Store(int64(s.Now())) }()
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", n.host)
	if err != nil || len(found) == 0 {
		return
	}
	for i, ip := range found {
		found[i] = ip.Unmap()
	}
	slices.SortFunc(found, func(a, b netip.Addr) int { return cmp.Compare(s.Hash(a.String()), s.Hash(b.String())) })
	found = slices.Compact(found)

	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(found, n.addresses) {
		n.addresses = found
		s.rebuild()
	}
}
