package brace

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/brace-go/brace/internal/validate"
)

// A Dependency is a [Policy] with a name, events and [Stats]. Make one for each
// thing that you call, and keep it: it learns from every call. It keeps no
// goroutine and needs no closing.
type Dependency struct {
	head     *link
	reporter *reporter
	breaker  *Breaker
	standard *standardChain // nil if Observe made it
}

// New returns the standard chain for one dependency. Outermost first: deadline,
// idempotency key, retry, breaker, rate limit, bulkhead, adaptive limit, timeout.
func New(cfg Config) (*Dependency, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return newStandard(&reporter{ledger: newLedger(cfg.Name, cfg.Observers)}, &cfg, nil), nil
}

// Observe makes a [Dependency] of a chain that you composed yourself. It panics
// if name is empty or an observer is nil.
func Observe(name string, p Policy, observers ...Observer) *Dependency {
	validate.Must(validateObserved("Observe's name", name, "Observe's list of observers", observers))
	d := &Dependency{reporter: &reporter{ledger: newLedger(name, observers)}}
	steps := stepsOf(Chain(p))
	for _, s := range steps {
		if b, ok := s.layer.(interface{ ownBreaker() *Breaker }); ok {
			d.breaker = cmp.Or(d.breaker, b.ownBreaker())
		}
	}
	steps = append(append([]step{{layer: callEdge{}}}, steps...), step{layer: attemptEdge{}})
	d.head = linkUp(reportingTo(d.reporter, steps))
	return d
}

// Do runs fn through the dependency's policies. It may run fn more than once:
// see [AtMostOnce].
func (d *Dependency) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, d, fn)
}

func (d *Dependency) run(ctx context.Context, c call) (trace, error) { return c.enter(ctx, d) }

// Breaker returns the dependency's breaker, to read or force. It is nil only
// for a chain passed to [Observe] that has none.
func (d *Dependency) Breaker() *Breaker { return d.breaker }

func (d *Dependency) ownBreaker() *Breaker { return d.breaker }
func (b *Breaker) ownBreaker() *Breaker    { return b }

// Update replaces the dependency's settings while it is in use, all of them or
// none. Each attempt uses those that are current as it starts. What the
// dependency has learned, counted, held and been forced to stays, except that a
// new breaker Window starts empty and a new bulkhead does not count the calls
// that are already in flight.
//
// A zero field returns to its default, as in [New], so a file must repeat a
// setting such as SendKeys that was made in code. But Name, and the fields that
// no file can set, such as Observers, Classify and Retry.Budget, stay as they are
// if cfg leaves them out. Name and Breaker.Fleet cannot change. A dependency that
// [Observe] made has no settings to update.
func (d *Dependency) Update(cfg Config) error {
	updates.Lock()
	defer updates.Unlock()
	apply, err := d.prepare(cfg)
	if err == nil {
		apply()
	}
	return err
}

// updates makes one update happen at a time, so that what was checked still holds
// when it is applied. No call takes it.
var updates sync.Mutex

var errNoSettings = errors.New("brace: the dependency was made by Observe, and has no Config to update")

func (d *Dependency) prepare(cfg Config) (apply func(), _ error) {
	if d.standard == nil {
		return nil, errNoSettings
	}
	cfg, err := cfg.succeeding(d.standard.cfg)
	return func() {
		d.reporter.setObservers(cfg.Observers)
		d.standard.configure(d, &cfg)
	}, errors.Join(err, cfg.Validate())
}

// A standardChain is the layers of New that learn or hold something. Its links are
// built anew for each config, around the two that stay: the dependency's head, and
// the retry, which so starts its next attempt on the new ones.
type standardChain struct {
	cfg *Config

	retry     *Retry
	retryLink *link
	budget    *Budget // for when the config has none
	pacer     pacer
	bulkhead  *Bulkhead
	limit     *AdaptiveLimit
	groupCap  *Bulkhead
	timeout   *Timeout
	endpoints atomic.Pointer[endpoints] // nil if the config has none
}

func newStandard(r *reporter, cfg *Config, groupCap *Bulkhead) *Dependency {
	s := &standardChain{retry: new(Retry), budget: NewBudget(cfg.RetryBudget), groupCap: groupCap}
	s.retryLink = &link{step: step{s.retry, r}}
	d := &Dependency{
		head:     &link{step: step{callEdge{}, r}},
		reporter: r,
		breaker:  NewBreaker(cfg.withDefaults().Breaker),
		standard: s,
	}
	s.configure(d, cfg)
	return d
}

// configure takes a valid config.
func (s *standardChain) configure(d *Dependency, given *Config) {
	s.cfg = given
	cfg := given.withDefaults()
	s.budget.update(cfg.RetryBudget)
	s.pacer.update(cfg.RateLimit)
	if cfg.Retry.Budget == nil && cfg.RetryBudget == (BudgetConfig{}) {
		cfg.Retry.pacer = &s.pacer
	}
	cfg.Retry.Budget = cmp.Or(cfg.Retry.Budget, s.budget)
	s.retry.cfg.Store(cfg.Retry.withDefaults())
	d.breaker.update(cfg.Breaker)
	s.retryLink.inner.Store(linkUp(reportingTo(d.reporter, s.attemptSteps(d, &cfg))))

	inner := s.retryLink
	around := func(l layer) {
		outer := &link{step: step{l, d.reporter}}
		outer.inner.Store(inner)
		inner = outer
	}
	if len(cfg.Endpoints) > 0 {
		around(itineraryLayer{})
	}
	around(&Idempotency{require: cfg.RequireKey, generate: cfg.SendKeys})
	if cfg.Deadline > 0 || cfg.Reserve > 0 || cfg.MinTimeLeft > 0 {
		around(&Deadline{cmp.Or(cfg.Deadline, forever), cfg.Reserve, cfg.MinTimeLeft})
	}
	d.head.inner.Store(inner)
}

// attemptSteps returns the layers inside the retry, outermost first.
func (s *standardChain) attemptSteps(d *Dependency, cfg *Config) (steps []step) {
	add := func(l layer) { steps = append(steps, step{layer: l}) }
	endpoints := s.updateEndpoints(cfg)
	if endpoints != nil {
		add(isolationLayer{endpoints})
	}
	add(d.breaker)
	if !cfg.RateLimit.off() {
		add(&RateLimit{cfg.RateLimit, &s.pacer})
	}
	if cfg.capped() {
		s.bulkhead = s.bulkhead.with(cfg.Bulkhead)
		add(s.bulkhead)
	} else if s.bulkhead != nil {
		s.bulkhead.permits.Resize(math.MaxInt32) // Its waiters may go.
	}
	s.limit = s.limit.with(cfg.AdaptiveLimit)
	add(s.limit)
	if s.groupCap != nil {
		add(s.groupCap)
	}
	if endpoints != nil {
		add(visitLayer{endpoints, cfg.Breaker.FairTime})
	}
	if !cfg.DisableTimeout {
		s.timeout = s.timeout.with(cfg.Timeout, cfg.AdaptiveTimeout)
		add(s.timeout)
	}
	add(attemptEdge{cfg.Classify})
	return steps
}
