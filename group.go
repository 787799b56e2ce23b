package brace

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"
	"sync"

	"github.com/brace-go/brace/internal/lru"
	"github.com/brace-go/brace/internal/pace"
	"github.com/brace-go/brace/internal/validate"
)

// GroupConfig configures a [Group].
type GroupConfig struct {
	// Member configures each key's standard chain, and its Name is the group's.
	// A Budget or RateLimiter set here is one for all keys.
	Member Config `json:"member" yaml:"member"`
	// MaxMembers is how many keys the group remembers, at about 3 KB each.
	// Default 65,536.
	MaxMembers int `json:"max_members" yaml:"max_members"`
	// MaxConcurrent caps the attempts in flight over all keys. Default 10,000.
	MaxConcurrent int `json:"max_concurrent" yaml:"max_concurrent"`
}

// Validate reports each field that is out of range.
func (c GroupConfig) Validate() error {
	return errors.Join(
		c.Member.Validate(),
		check.Want(c.Member.Breaker.Fleet == nil, "GroupConfig.Member.Breaker.Fleet", "set",
			"nil: a fleet has one state, so one dead key would open them all"),
		check.Want(len(c.Member.Endpoints) == 0, "GroupConfig.Member.Endpoints", "set",
			"none: each member stands for another host or tenant, and one set of replicas is a Dependency"),
		check.Count("GroupConfig.MaxMembers", c.MaxMembers),
		check.Count("GroupConfig.MaxConcurrent", c.MaxConcurrent),
	)
}

// A Group keeps a standard chain for each host, tenant or other key, so that a
// dead one does not open the breaker of the rest.
//
// A full group forgets the idle member that was used longest ago. A member with
// a call in progress or a forced breaker is never forgotten; if all have one, a new
// key is refused with [ErrBulkheadFull].
type Group struct {
	ledger  *ledger
	overall *Bulkhead

	mu      sync.Mutex
	cfg     *GroupConfig
	members lru.List[string, *member]
	busy    int // members with a call in progress
}

type member struct {
	*Dependency
	group *Group
	calls int // in progress; Group.mu guards it
}

// NewGroup returns an empty group. It panics if cfg is not valid.
func NewGroup(cfg GroupConfig) *Group {
	validate.Must(cfg.Validate())
	g := &Group{cfg: cfg.withDefaults(), ledger: newLedger(cfg.Member.Name, cfg.Member.Observers)}
	g.overall = NewBulkhead(BulkheadConfig{MaxConcurrent: g.cfg.MaxConcurrent})
	return g
}

func (c GroupConfig) withDefaults() *GroupConfig {
	c.MaxMembers = cmp.Or(c.MaxMembers, 1<<16)
	c.MaxConcurrent = cmp.Or(c.MaxConcurrent, 10_000)
	return &c
}

// For returns the policy for key. It is cheap, and stays valid when the group
// forgets the key.
func (g *Group) For(key string) Policy { return &groupKey{g, reporter{g.ledger, key}} }

// Breaker returns the breaker of key's member, to read or force. It adds the
// member if there is none, and returns nil if there is no room for it.
func (g *Group) Breaker(key string) *Breaker {
	m := g.acquire(key)
	if m == nil {
		return nil
	}
	defer m.free()
	return m.breaker
}

// A Member is the state of one key of a [Group].
type Member struct {
	Key    string `json:"key"`
	State  State  `json:"state"`
	Forced bool   `json:"forced"`
	Reason string `json:"reason"` // as [Breaker.Reason] gives it
}

// Members yields the members that the group remembers, in no set order. It causes
// no event, so a breaker whose open time is up is open until its next call.
func (g *Group) Members() iter.Seq[Member] {
	return func(yield func(Member) bool) {
		for _, m := range g.all() {
			s := m.breaker.shown(m.breaker.machine.Peek())
			if !yield(Member{m.reporter.member, State(s.State), s.Forced, s.Reason}) {
				return
			}
		}
	}
}

func (g *Group) all() []*member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members.Values()
}

// Stats returns the counts over all keys, and the state of the members that are worst off.
func (g *Group) Stats() Stats {
	s := g.ledger.stats()
	s.Bulkhead = g.overall.Usage()
	members := g.all()
	if len(members) == 0 {
		g.mu.Lock()
		cfg := &g.cfg.Member
		g.mu.Unlock()
		s.addMember(newStandard(&reporter{ledger: g.ledger}, cfg, nil)) // It shows what the first will start with.
	}
	for _, m := range members {
		status := m.breaker.shown(m.breaker.machine.Peek())
		s.Members++
		s.Forced = s.Forced || status.Forced
		if State(status.State) != StateClosed {
			s.OpenMembers++
		}
		s.addMember(m.Dependency)
	}
	if s.Members > 0 && s.OpenMembers == s.Members {
		s.State = StateOpen
	}
	return s
}

// addMember takes in a member's limits. It does not read the breaker's state, which can cause an event.
func (s *Stats) addMember(d *Dependency) {
	own := Stats{BudgetLeft: -1}
	describe(&d.standard.retry, &own)
	for _, step := range *d.standard.attemptSteps.Load() {
		switch step.layer.(type) {
		case *RateLimit, *Timeout:
			describe(step.layer, &own)
		}
	}
	s.BreakerOff = !d.breaker.settings.Load().Enforcing
	s.Waiting += own.Waiting + d.breaker.patient.Len()
	s.Timeout = max(s.Timeout, own.Timeout)
	s.Pace = pace.Slower(s.Pace, own.Pace)
	s.PausedFor = max(s.PausedFor, own.PausedFor)
	if own.BudgetLeft >= 0 && (s.BudgetLeft < 0 || own.BudgetLeft < s.BudgetLeft) {
		s.BudgetLeft = own.BudgetLeft
	}
}

// Update is [Dependency.Update] for the group and all its members. If MaxMembers
// shrinks, the surplus is forgotten as new keys arrive.
func (g *Group) Update(cfg GroupConfig) (err error) {
	defer func() { g.ledger.updated(err, reasonInvalid) }() // It runs once the lock is free.
	updates.Lock()
	defer updates.Unlock()
	apply, err := g.prepare(cfg)
	if err == nil {
		apply()
	}
	return err
}

func (g *Group) prepare(cfg GroupConfig) (apply func(), err error) {
	cfg.Member, err = cfg.Member.succeeding(&g.cfg.Member) // Only an update writes g.cfg.
	return func() {
		next := cfg.withDefaults()
		g.mu.Lock()
		g.cfg = next
		g.mu.Unlock()
		g.ledger.setObservers(next.Member.Observers)
		g.overall.permits.Resize(next.MaxConcurrent)
		for _, m := range g.all() {
			m.standard.configure(m.Dependency, &next.Member)
		}
	}, errors.Join(err, cfg.Validate())
}

// acquire returns key's member, which is kept until it is freed, or nil if there
// is no room.
func (g *Group) acquire(key string) *member {
	g.mu.Lock()
	defer g.mu.Unlock()
	m, ok := g.members.Get(key)
	if !ok {
		if !g.makeRoom() {
			return nil
		}
		key = strings.Clone(key) // It may be a slice of something large.
		m = &member{Dependency: newStandard(&reporter{g.ledger, key}, &g.cfg.Member, g.overall), group: g}
		g.members.Put(key, m)
	}
	m.calls++
	if m.calls == 1 {
		g.busy++
	}
	return m
}

func (g *Group) makeRoom() bool {
	for unseen := g.members.Len(); g.members.Len() >= g.cfg.MaxMembers; unseen-- {
		if unseen == 0 || g.busy >= g.cfg.MaxMembers {
			return false
		}
		if key, m := g.members.Oldest(); m.calls == 0 && !m.breaker.machine.Forced() {
			g.members.Delete(key)
		} else {
			g.members.Put(key, m) // It is in use now, so it is not old.
		}
	}
	return true
}

func (m *member) free() {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	m.calls--
	if m.calls == 0 {
		m.group.busy--
	}
}

// groupKey is the policy for one key. It finds its member anew for each call.
type groupKey struct {
	group    *Group
	reporter reporter
}

func (k *groupKey) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, k, fn)
}

func (k *groupKey) self() (Policy, *reporter) { return k, &k.reporter }

func (k *groupKey) run(ctx context.Context, c *call) (r *result) {
	m := k.group.acquire(k.reporter.member)
	if m == nil {
		return c.enter(ctx, []step{{callEdge{}, &k.reporter}, {noRoom{}, &k.reporter}})
	}
	defer func() {
		if r != nil && r.lasting {
			c.hold.keep(lease{permit: m})
		} else {
			m.free()
		}
	}()
	return m.run(ctx, c)
}

type noRoom struct{}

var errGroupFull = errors.New("every member of the group is in use")

func (noRoom) run(ctx context.Context, c *call) *result {
	return c.refuse(ctx, &Error{Reason: ErrBulkheadFull, Err: errGroupFull})
}
