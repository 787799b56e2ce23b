// Package discovery keeps a balancer's endpoints in step with a config and with DNS, and
// knows which URLs are meant for them.
//
// Invariant: under the lock, members has exactly the addresses that the balancer has.
package discovery

import (
	"hash/maphash"
	"net/url"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/address"
	"github.com/brace-go/brace/internal/balance"
	"github.com/brace-go/brace/internal/lru"
	"github.com/brace-go/brace/internal/random"
)

// maxRemoved is how many removed addresses still lead to the endpoints. The one that was
// used or removed longest ago makes room.
const maxRemoved = 4096

// A Set is one dependency's endpoints. It is safe for concurrent use.
type Set struct {
	*balance.Balancer
	born   time.Time
	seed   maphash.Seed
	byName address.Index

	mu               sync.RWMutex
	entries          []entry
	names            map[string]*name
	members          map[string]Member
	current, removed address.Index

	removedMu    sync.Mutex
	removedByAge lru.List[string, address.Address]
}

// An entry is one address of the config.
type entry struct {
	address.Address
	standby bool
}

// A Member is where an attempt can go.
type Member struct {
	address.Address
	Shown   string // for events and statistics
	Alias   string // the name and port that DNS gave this address for, if it did
	Standby bool
	name    *name
}

// New returns an empty set for the dependency of that name.
func New(dependency string) *Set {
	s := &Set{Balancer: balance.New(random.New()), born: time.Now(), seed: maphash.MakeSeed(), byName: address.Index{}}
	s.byName.Add(address.Named(dependency))
	return s
}

// Now returns the time for the balancer.
func (s *Set) Now() time.Duration { return time.Since(s.born) }

// Hash stands for a key that must not be kept.
func (s *Set) Hash(key string) uint64 { return maphash.String(s.seed, key) }

// Configure takes valid addresses.
func (s *Set) Configure(primary, standby []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, names := s.entries, map[string]*name{}
	s.entries, s.current = nil, address.Index{}
	for i, list := range [][]string{primary, standby} {
		for _, text := range list {
			a, _ := address.Parse(text)
			s.entries = append(s.entries, entry{a, i == 1})
			s.current.Add(a)
			if a.DNS && names[a.Name()] == nil {
				names[a.Name()] = s.names[a.Name()].orNew(a.Name())
			}
		}
	}
	s.names = names
	s.remember(before)
	s.rebuild()
}

// remember lets URLs go on naming the addresses that were there before.
func (s *Set) remember(before []entry) {
	s.removedMu.Lock()
	defer s.removedMu.Unlock()
	for _, e := range before {
		s.removedByAge.Put(e.Canonical(), e.Address)
	}
	for _, e := range s.entries {
		s.removedByAge.Delete(e.Canonical())
	}
	for s.removedByAge.Len() > maxRemoved {
		oldest, _ := s.removedByAge.Oldest()
		s.removedByAge.Delete(oldest)
	}
	s.removed = address.Index{}
	for _, a := range s.removedByAge.Values() {
		s.removed.Add(a)
	}
}

// rebuild gives the balancer the config's addresses, with each name's in its place.
func (s *Set) rebuild() {
	named := 0
	for _, e := range s.entries {
		if e.DNS {
			named++
		}
	}
	share := (balance.MaxEndpoints - len(s.entries) + named) / max(named, 1)

	s.members = map[string]Member{}
	keys := map[bool][]string{}
	add := func(key string, m Member) {
		m.Shown = address.Show(m.Text)
		s.members[key], keys[m.Standby] = m, append(keys[m.Standby], key)
	}
	for _, e := range s.entries {
		n := s.names[e.Name()]
		switch {
		case !e.DNS:
			add(e.Text, Member{Address: e.Address, Standby: e.standby})
		case len(n.addresses) == 0: // Until it has been looked up, the name is its own address.
			add(e.Text, Member{Address: e.Address, Standby: e.standby, name: n})
		default:
			for _, ip := range n.addresses[:min(share, len(n.addresses))] {
				add(e.Text+" "+ip.String(), Member{Address: e.At(ip), Alias: e.Host(), Standby: e.standby, name: n})
			}
		}
	}
	s.Replace(s.Now(), keys[false], keys[true])
}

// Find returns the address that u is under: one of the config's, the dependency's name, or one
// that has been removed. direct says that u can be reached as it is.
func (s *Set) Find(u *url.URL) (from address.Address, direct, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if from, found = s.current.Find(u); found {
		return from, true, true
	}
	if from, found = s.byName.Find(u); found {
		return from, false, true
	}
	if from, found = s.removed.Find(u); found {
		s.removedMu.Lock()
		defer s.removedMu.Unlock()
		s.removedByAge.Get(from.Canonical())
	}
	return from, false, found
}

// Choose picks among the endpoints that can serve u, or all if that is nil. The member is
// the zero value if there is none.
func (s *Set) Choose(r balance.Request, u *url.URL) (balance.Lease, Member) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	now := s.Now()
	for _, n := range s.names {
		s.refreshIfOlder(n, now, refreshEvery)
	}
	lease, _ := s.Pick(now, s.serving(r, u))
	return lease, s.members[lease.Address()]
}

// Pause is [balance.Balancer.Rest], for a retry that must be able to serve u.
func (s *Set) Pause(l balance.Lease, pause time.Duration, r balance.Request, u *url.URL) time.Duration {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.Rest(s.Now(), l, pause, s.serving(r, u))
}

func (s *Set) serving(r balance.Request, u *url.URL) balance.Request {
	if u != nil {
		r.Allow = func(key string) bool { return s.members[key].Serves(u) }
	}
	return r
}

// Show returns statuses with each address as it may be shown.
func (s *Set) Show(statuses []balance.Status) (shown []balance.Status) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, status := range statuses {
		if m, ok := s.members[status.Address]; ok {
			status.Address = m.Shown
			shown = append(shown, status)
		}
	}
	return shown
}
