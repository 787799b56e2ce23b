package brace

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
)

// A Policy decides whether, when and how often fn runs.
//
// Do may call fn more than once: see [AtMostOnce] for writes that must not be
// repeated. It calls fn on the caller's goroutine, one attempt at a time, and
// tells it to stop through its context. If fn returns nil, even late, the call
// succeeded. A Policy is safe for concurrent use.
//
// A policy of your own is treated like a built-in one, in a [Chain] and by [Get],
// [Open] and [Hedge]. It must give fn a context derived from the one that it got.
// It can refuse a call with a [Verdict], and hold something for [Open] with
// [Keep]. Its refusals are reported, and so is a wait of a millisecond or more
// before it calls fn, which is not held against the dependency. If it makes calls
// of its own, it should withdraw the caller's key from them, with
// WithIdempotencyKey(ctx, "").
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
// and keep it. [New] lists the standard order. Policies that are stacked with a
// [Dependency] report to its observers. Chain panics on a nil policy.
func Chain(policies ...Policy) Policy {
	var steps []step
	for i, p := range policies {
		if p == nil {
			panic(fmt.Errorf("brace: policy %d of the chain is nil; want a Policy", i+1))
		}
		steps = append(steps, stepsOf(p)...)
	}
	steps = reportingTo(reporterOf(steps), steps)
	return &chain{steps: steps, head: linkUp(steps)}
}

// A layer is a policy inside a chain. It is handed the rest of the chain as a
// value, where Policy takes a closure, which is what keeps chains from allocating.
type layer interface {
	run(ctx context.Context, c call) (trace, error)
}

// A step is a layer, and who is told what it does. The reporter may be nil.
type step struct {
	layer    layer
	reporter *reporter
}

func stepsOf(p Policy) []step {
	if ch, ok := p.(*chain); ok {
		return ch.steps
	}
	return []step{stepOf(p)}
}

// stepOf is the one place that tells our policies from a user's. It lists their
// types, because a user's type that embeds one of ours is a layer too, and its own
// Do must not be skipped.
func stepOf(p Policy) step {
	switch p := p.(type) {
	case *Dependency:
		return step{p, p.reporter}
	case *groupKey:
		return step{p, &p.reporter}
	case *chain:
		return step{p, reporterOf(p.steps)}
	case *Timeout, *Deadline, *Retry, *Breaker, *Bulkhead, *AdaptiveLimit, *RateLimit, *Idempotency, *Fallback:
		return step{layer: p.(layer)}
	default:
		return step{layer: wrapper{p}}
	}
}

func reporterOf(steps []step) *reporter {
	for _, s := range steps {
		if s.reporter != nil {
			return s.reporter
		}
	}
	return nil
}

// An announcer is a layer that also has events between calls.
type announcer interface{ reportTo(r *reporter) }

// reportingTo returns steps in which those that reported to nobody report to r.
func reportingTo(r *reporter, steps []step) []step {
	steps = slices.Clone(steps)
	for i, s := range steps {
		if s.reporter == nil {
			steps[i].reporter = r
		}
		if a, ok := s.layer.(announcer); ok {
			a.reportTo(r)
		}
	}
	return steps
}

// A link is a step in its place in one chain.
type link struct {
	step
	inner atomic.Pointer[link]  // Dependency.Update replaces what is inside a link.
	route atomic.Pointer[route] // the latest that led through it, kept for reuse
}

// linkUp returns the first link of a chain of steps, or nil if there are none.
func linkUp(steps []step) (head *link) {
	for _, s := range slices.Backward(steps) {
		outer := &link{step: s}
		outer.inner.Store(head)
		head = outer
	}
	return head
}

type chain struct {
	steps []step
	head  *link
}

func (ch *chain) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, ch, fn)
}

func (ch *chain) run(ctx context.Context, c call) (trace, error) { return c.from(ctx, ch.head) }
