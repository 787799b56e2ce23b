package brace

import (
	"context"
	"slices"
)

// A Dependency is a [Policy] with a name, events and [Stats]. Make one for each
// thing that you call, and keep it: it learns from every call. It starts no
// goroutine and needs no closing.
type Dependency struct {
	chain    chain
	reporter *reporter
}

// New returns the standard chain for one dependency. Outermost first: deadline,
// idempotency key, retry, breaker, rate limit, bulkhead, adaptive limit, timeout.
func New(cfg Config) (*Dependency, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return newDependency(&reporter{ledger: newLedger(cfg.Name, cfg.Observers)}, cfg.standardChain(), cfg.Classify), nil
}

// Observe makes a [Dependency] of a chain that you composed yourself. It panics
// if name is empty or an observer is nil.
func Observe(name string, p Policy, observers ...Observer) *Dependency {
	must(validateObserved("Observe's name", name, "Observe's list of observers", observers))
	return newDependency(&reporter{ledger: newLedger(name, observers)}, Chain(p), nil)
}

func newDependency(r *reporter, p Policy, classify func(error) error) *Dependency {
	links := slices.Concat(chain{{layer: callEdge{}}}, linksOf(p), chain{{layer: &attemptEdge{classify}}})
	for _, l := range links {
		// A breaker also changes state between calls, so it needs its own way to report.
		if b, ok := l.layer.(*Breaker); ok {
			b.reporter.CompareAndSwap(nil, r)
		}
	}
	return &Dependency{chain: newChain(links, r), reporter: r}
}

// Do runs fn through the dependency's policies. It may run fn more than once:
// see [AtMostOnce].
func (d *Dependency) Do(ctx context.Context, fn func(context.Context) error) error {
	return d.chain.Do(ctx, fn)
}

// Breaker returns the dependency's breaker, to read or force. It is nil only
// for a chain passed to [Observe] that has none.
func (d *Dependency) Breaker() *Breaker {
	b, _ := first[*Breaker](d.chain)
	return b
}
