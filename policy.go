package brace

import (
	"context"
	"fmt"
	"sync/atomic"
)

// A Policy decides whether, when and how often fn runs.
//
// Do may call fn more than once: see [AtMostOnce] for writes that must not be
// repeated. It calls fn on the caller's goroutine, one attempt at a time, and
// tells it to stop through its context. If fn returns nil, even late, the call
// succeeded. A Policy is safe for concurrent use.
type Policy interface {
	Do(ctx context.Context, fn func(context.Context) error) error
}

// PolicyFunc makes a [Policy] of a function.
type PolicyFunc func(ctx context.Context, fn func(context.Context) error) error

// Do calls p.
func (p PolicyFunc) Do(ctx context.Context, fn func(context.Context) error) error {
	return p(ctx, fn)
}

// Chain stacks policies into one; the first is outermost. Build a chain once
// and keep it. [New] lists the standard order. Chain panics on a nil policy.
func Chain(policies ...Policy) Policy {
	var links []link
	for i, p := range policies {
		if p == nil {
			panic(fmt.Errorf("brace: policy %d of the chain is nil; want a Policy", i+1))
		}
		links = append(links, linksOf(p)...)
	}
	// Policies stacked around a Dependency report to it.
	return newChain(links, chain(links).reporter())
}

// A layer is a policy inside a chain. Handing it the rest of the chain as a
// value, where Policy takes a closure, is what keeps chains from allocating.
type layer interface {
	run(ctx context.Context, c call) error
}

type link struct {
	layer        layer
	reporter     *reporter // nil if nobody observes the layer
	inner, outer *link
}

type chain []link

// newChain takes over links, and has those that report to nobody report to r.
func newChain(links []link, r *reporter) chain {
	for i := range links {
		links[i].inner, links[i].outer = nil, nil
		if i > 0 {
			links[i-1].inner, links[i].outer = &links[i], &links[i-1]
		}
		if links[i].reporter == nil {
			links[i].reporter = r
		}
	}
	return links
}

func (ch chain) Do(ctx context.Context, fn func(context.Context) error) error {
	return begin(ctx, fn).through(ctx, ch)
}

func (ch chain) reporter() *reporter {
	for _, l := range ch {
		if l.reporter != nil {
			return l.reporter
		}
	}
	return nil
}

// linksOf lists concrete types: a user's type that embeds one of ours is a
// layer too, but its own Do must not be skipped.
func linksOf(p Policy) chain {
	switch p := p.(type) {
	case chain:
		return p
	case *Dependency:
		return p.chain
	case *Timeout, *Deadline, *Retry, *Breaker, *Bulkhead, *AdaptiveLimit, *RateLimit, *Idempotency, *Fallback, *groupKey:
		return chain{{layer: p.(layer)}}
	default:
		return chain{{layer: foreign{p}}}
	}
}

// foreign runs a user's policy as a layer.
type foreign struct{ policy Policy }

func (f foreign) run(ctx context.Context, c call) error {
	// What is kept already belongs to another call, whose context this one uses.
	mayDrop := c.scope.hold != nil && !c.scope.hold.isKeeping()
	var sent atomic.Bool
	err := f.policy.Do(ctx, func(ctx context.Context) error {
		inner := c
		inner.scope = scopeOf(ctx) // the policy may have changed it
		err := inner.next(ctx)
		if !NotSent(err) {
			sent.Store(true)
		}
		if inner.scope.atMostOnce && !c.scope.atMostOnce {
			return unrepeatable(err)
		}
		return err
	})
	if err != nil && mayDrop {
		c.scope.hold.drop()
	}
	if NotSent(err) && sent.Load() {
		return maybeSent(err) // the policy ran fn more than once, and the last error speaks only of itself
	}
	return err
}
