package brace

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/brace-go/brace/internal/validate"
)

// A Dependency is a [Policy] with a name, events and [Stats]. Make one for each
// thing that you call, and keep it: it learns from every call. It keeps no
// goroutine and needs no closing.
type Dependency struct {
	steps    atomic.Pointer[[]step]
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
	steps := reportingTo(d.reporter, slices.Concat([]step{{layer: callEdge{}}}, stepsOf(Chain(p)), []step{{layer: new(attemptEdge)}}))
	d.steps.Store(&steps)
	for _, l := range d.layers() {
		if b, ok := l.(*Breaker); ok {
			d.breaker = cmp.Or(d.breaker, b)
		}
	}
	return d
}

// Do runs fn through the dependency's policies. It runs fn again after an error. After
// a timeout or a broken connection, [New]'s chain does so only if the call has an
// idempotency key or is [Idempotent]; otherwise it ends with [ErrOutcomeUnknown].
func (d *Dependency) Do(ctx context.Context, fn func(context.Context) error) error {
	return doSteps(ctx, *d.steps.Load(), fn)
}

func (d *Dependency) self() (Policy, *reporter) { return d, d.reporter }

func (d *Dependency) run(ctx context.Context, c *call) *result { return c.enter(ctx, *d.steps.Load()) }

// layers returns the dependency's layers, outermost first, with those of any in its chain.
func (d *Dependency) layers() (all []layer) {
	steps := *d.steps.Load()
	if d.standard != nil {
		steps = slices.Concat(steps, *d.standard.attemptSteps.Load())
	}
	for _, s := range steps {
		if inner, ok := s.layer.(*Dependency); ok {
			all = append(all, inner.layers()...)
		} else {
			all = append(all, s.layer)
		}
	}
	return all
}

// Stats returns the dependency's counts, and the state of its policies. Of two
// policies of a kind, it shows the outer.
func (d *Dependency) Stats() Stats {
	s := d.reporter.stats()
	for _, l := range slices.Backward(d.layers()) {
		describe(l, &s)
	}
	return s
}

func describe(l layer, s *Stats) {
	switch l := l.(type) {
	case *Retry:
		s.Waiting += l.patient.unpaid.Len()
		if settings := l.settings.Load(); !settings.Disabled {
			s.BudgetLeft = settings.Budget.Left()
		}
	case *Breaker:
		status := l.shown(l.machine.Status())
		s.State, s.Forced, s.FleetLost = State(status.State), status.Forced, l.machine.FleetErr() != nil
		s.BreakerOff = !l.settings.Load().Enforcing
		s.Waiting += l.patient.Len()
	case *RateLimit:
		status := l.status()
		s.Pace, s.PausedFor = cmp.Or(status.PerSecond, s.Pace), max(status.PausedFor, s.PausedFor)
		s.Waiting += status.Waiting
	case *Bulkhead:
		s.Bulkhead = l.Usage()
	case *AdaptiveLimit:
		s.AdaptiveLimit = l.Usage()
	case *Timeout:
		s.Timeout = l.Duration()
	}
}

// Endpoints returns the state of each of [Config.Endpoints] and then of [Config.Standby], in
// their order, with a dns+ name's addresses in its place. It returns nil if there are none.
func (d *Dependency) Endpoints() []EndpointStats {
	if d.standard == nil {
		return nil
	}
	return d.standard.endpoints.Load().stats()
}

// Breaker returns the dependency's breaker, to read or force. It is nil only
// for a chain passed to [Observe] that has none.
func (d *Dependency) Breaker() *Breaker { return d.breaker }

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
func (d *Dependency) Update(cfg Config) (err error) {
	defer func() { d.reporter.updated(err, reasonInvalid) }() // It runs once the lock is free.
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

// A standardChain is the layers of New that learn or hold something. Its steps are built
// anew for each config. As a layer it runs those inside the retry, so that each attempt
// uses the settings that are current.
type standardChain struct {
	cfg          *Config
	attemptSteps atomic.Pointer[[]step]

	retry     Retry
	budget    *Budget // for when the config has none
	quotas    quotas
	bulkhead  *Bulkhead
	limit     *AdaptiveLimit
	groupCap  *Bulkhead
	timeout   *Timeout
	endpoints atomic.Pointer[endpoints] // nil if the config has none
}

func newStandard(r *reporter, cfg *Config, groupCap *Bulkhead) *Dependency {
	s := &standardChain{budget: NewBudget(cfg.RetryBudget), groupCap: groupCap}
	d := &Dependency{reporter: r, breaker: newBreaker(cfg.breakerSettings(), cfg.Breaker.Fleet), standard: s}
	d.breaker.reportTo(r)
	s.configure(d, cfg)
	return d
}

// run is call.enter for the last of a dependency's steps, which has none to come back to.
func (s *standardChain) run(ctx context.Context, c *call) *result {
	steps, at := c.rest.steps, c.rest.at
	c.rest.steps, c.rest.at = *s.attemptSteps.Load(), 0
	r := c.inner().run(ctx, c)
	c.rest.steps, c.rest.at = steps, at
	return r
}

// configure takes a valid config.
func (s *standardChain) configure(d *Dependency, given *Config) {
	s.cfg = given
	cfg := given.withDefaults()
	s.budget.update(cfg.RetryBudget)
	s.retry.settings.Store(cfg.retrySettings(s.budget))
	d.breaker.update(given.breakerSettings())
	s.attemptSteps.Store(stepsFor(d.reporter, s.attemptLayers(d, &cfg)))

	layers := []layer{callEdge{}}
	if cfg.Deadline > 0 || cfg.Reserve > 0 || cfg.MinTimeLeft > 0 {
		layers = append(layers, &Deadline{cmp.Or(cfg.Deadline, forever), cfg.Reserve, cfg.MinTimeLeft})
	}
	if cfg.Idempotent {
		layers = append(layers, allIdempotent{})
	}
	d.steps.Store(stepsFor(d.reporter, append(layers, &Idempotency{require: cfg.RequireKey, generate: cfg.SendKeys}, &s.retry, s)))
}

// attemptLayers returns the layers inside the retry, outermost first.
func (s *standardChain) attemptLayers(d *Dependency, cfg *Config) []layer {
	layers := []layer{d.breaker}
	if rateLimit := s.quotas.limit(cfg.RateLimit, cfg.Timeout); !cfg.RateLimit.off() {
		layers = append(layers, rateLimit)
	}
	if cfg.capped() {
		s.bulkhead = s.bulkhead.with(cfg.Bulkhead)
		layers = append(layers, s.bulkhead)
	} else if s.bulkhead != nil {
		s.bulkhead.permits.Resize(math.MaxInt32) // Its waiters may go.
	}
	s.limit = s.limit.with(cfg.AdaptiveLimit)
	layers = append(layers, s.limit)
	if s.groupCap != nil {
		layers = append(layers, s.groupCap)
	}
	endpoints := s.endpoints.Load().with(d.reporter.name(), cfg.Endpoints, cfg.Standby)
	s.endpoints.Store(endpoints)
	if endpoints != nil {
		layers = append(layers, &endpointLayer{endpoints, d.breaker.settings.Load().fairTime})
	}
	if !cfg.DisableTimeout {
		s.timeout = s.timeout.with(cfg.Timeout, cfg.AdaptiveTimeout)
		layers = append(layers, s.timeout)
	}
	return append(layers, &attemptEdge{cfg.Classify})
}

func stepsFor(r *reporter, layers []layer) *[]step {
	steps := make([]step, len(layers))
	for i, l := range layers {
		steps[i] = step{l, r}
	}
	return &steps
}

// allIdempotent is the layer for [Config.Idempotent].
type allIdempotent struct{}

func (allIdempotent) run(ctx context.Context, c *call) *result {
	c.idempotent = true
	return c.next(ctx)
}
