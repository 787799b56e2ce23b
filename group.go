package brace

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/brace-go/brace/internal/lru"
)

// GroupConfig configures a [Group].
type GroupConfig struct {
	// Member configures each key's standard chain, and its Name is the group's.
	// A Budget or RateLimiter set here is one for all keys.
	Member Config `json:"member" yaml:"member"`
	// MaxMembers is how many keys the group remembers, at about 2.5 KB each.
	// Default 65,536.
	MaxMembers int `json:"max_members" yaml:"max_members"`
	// MaxConcurrent caps the attempts in flight over all keys. Default 10,000.
	MaxConcurrent int `json:"max_concurrent" yaml:"max_concurrent"`
}

// Validate reports each field that is out of range.
func (c GroupConfig) Validate() error {
	return errors.Join(
		c.Member.Validate(),
		want(c.Member.Breaker.Fleet == nil, "GroupConfig.Member.Breaker.Fleet", "set",
			"nil: a fleet has one state, so one dead key would open them all"),
		notNegative("GroupConfig.MaxMembers", c.MaxMembers),
		notNegative("GroupConfig.MaxConcurrent", c.MaxConcurrent),
	)
}

// A Group keeps a standard chain for each host, tenant or other key, so that a
// dead one does not open the breaker of the rest.
//
// A full group forgets the idle member that was used longest ago. A member with
// a call in progress is never forgotten; if all have one, a new key is refused
// with [ErrBulkheadFull].
type Group struct {
	cfg     GroupConfig
	ledger  *ledger
	overall *Bulkhead

	mu      sync.Mutex
	members lru.List[string, *member]
	busy    int // members with a call in progress
}

type member struct {
	*Dependency
	calls   int // in progress; guarded by Group.mu
	release func()
}

var errGroupFull = errors.New("every member of the group is in use")

// NewGroup returns an empty group. It panics if cfg is not valid.
func NewGroup(cfg GroupConfig) *Group {
	must(cfg.Validate())
	cfg.MaxMembers = cmp.Or(cfg.MaxMembers, 1<<16)
	return &Group{
		cfg:     cfg,
		ledger:  newLedger(cfg.Member.Name, cfg.Member.Observers),
		overall: NewBulkhead(BulkheadConfig{MaxConcurrent: cmp.Or(cfg.MaxConcurrent, 10_000)}),
	}
}

// For returns the policy for key. It is cheap, and stays valid when the group
// forgets the key.
func (g *Group) For(key string) Policy { return &groupKey{g, key} }

// Stats returns the counts over all keys.
func (g *Group) Stats() Stats {
	g.mu.Lock()
	members := slices.Collect(g.members.Values())
	g.mu.Unlock()

	s := g.ledger.stats()
	s.Bulkhead, s.Members = g.overall.Usage(), len(members)
	for _, m := range members {
		if m.Breaker().phase.Load().state != StateClosed {
			s.OpenMembers++
		}
	}
	return s
}

// acquire returns key's member, which is kept until its release, or nil if
// there is no room.
func (g *Group) acquire(key string) *member {
	g.mu.Lock()
	defer g.mu.Unlock()
	m, ok := g.members.Get(key)
	if !ok {
		if g.busy == g.cfg.MaxMembers {
			return nil
		}
		g.makeRoom()
		key = strings.Clone(key) // it may be a slice of something large
		m = g.newMember(key)
		g.members.Put(key, m)
	}
	if m.calls++; m.calls == 1 {
		g.busy++
	}
	return m
}

func (g *Group) makeRoom() {
	for g.members.Len() == g.cfg.MaxMembers {
		if key, m := g.members.Oldest(); m.calls == 0 {
			g.members.Delete(key)
		} else {
			g.members.Put(key, m) // in use now, so not old
		}
	}
}

func (g *Group) newMember(key string) *member {
	p := Chain(g.cfg.Member.standardChain(), g.overall)
	m := &member{Dependency: newDependency(&reporter{g.ledger, key}, p, g.cfg.Member.Classify)}
	m.release = func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if m.calls--; m.calls == 0 {
			g.busy--
		}
	}
	return m
}

// groupKey is the policy for one key. It finds its member anew for each call.
type groupKey struct {
	group *Group
	key   string
}

func (k *groupKey) Do(ctx context.Context, fn func(context.Context) error) error {
	return k.run(ctx, begin(ctx, fn))
}

func (k *groupKey) run(ctx context.Context, c call) error {
	m := k.group.acquire(k.key)
	if m == nil {
		return c.through(ctx, newChain(chain{{layer: callEdge{}}, {layer: noRoom{}}}, k.reporter()))
	}
	defer c.returnPermit(m.release)
	if c.scope.keyBound && passed[*Idempotency](c) {
		// The member's chain cannot see that the key is this call's own.
		s := *c.scope
		s.keyBound = false
		ctx, c = c.rescope(ctx, s)
	}
	if c.at == nil || c.at.inner == nil {
		return c.through(ctx, m.chain)
	}
	return foreign{m}.run(ctx, c) // the member's links cannot point on into this chain
}

func (k *groupKey) reporter() *reporter { return &reporter{k.group.ledger, k.key} }

// links returns the member's chain as it is now, or only its reporter if the
// group has no such member.
func (k *groupKey) links() chain {
	k.group.mu.Lock()
	defer k.group.mu.Unlock()
	if m, ok := k.group.members.Get(k.key); ok {
		return m.chain
	}
	return chain{{layer: callEdge{}, reporter: k.reporter()}}
}

// expand returns p's links for inspection, with group members opened up.
func expand(p Policy) chain {
	var links chain
	for _, l := range linksOf(p) {
		if k, ok := l.layer.(*groupKey); ok {
			links = append(links, k.links()...)
		} else {
			links = append(links, l)
		}
	}
	return links
}

type noRoom struct{}

func (noRoom) run(ctx context.Context, c call) error {
	return c.refuse(ctx, &Error{Reason: ErrBulkheadFull, Err: errGroupFull})
}
