package brace

import (
	"context"
	"fmt"
	"slices"
)

// A Policy decides whether, when and how often fn runs.
//
// Do may call fn more than once: see [Idempotent] and [AtMostOnce] for what may be
// repeated. It calls fn on the caller's goroutine, one attempt at a time, and
// tells it to stop through its context. If fn returns nil, even late, the call
// succeeded. A Policy is safe for concurrent use.
//
// A policy of your own is treated like a built-in one, in a [Chain] and by [Get],
// [Open] and [Hedge]. It must give fn a context derived from the one that it got.
// It can refuse a call with a [Verdict], and hold something for [Open] with
// [Keep]. Its refusals are reported, and so is a wait of a millisecond or more
// before it calls fn, which is not held against the dependency. If it makes calls
// of its own, they start afresh, but it should withdraw the caller's key from them
// with WithIdempotencyKey(ctx, "").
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
	return &chain{reportingTo(reporterOf(steps), steps)}
}

// A layer is a policy inside a chain. It is handed the call's record, where Policy
// takes a closure, which is what keeps chains from allocating.
type layer interface {
	run(ctx context.Context, c *call) *result
}

// A step is a layer, and who is told what it does. The reporter may be nil.
type step struct {
	layer    layer
	reporter *reporter
}

// A builtin is one of this package's policies.
type builtin interface {
	layer
	// self returns the policy, and its own reporter if it has one.
	self() (Policy, *reporter)
}

// stepOf is the one place that tells our policies from a user's. A user's type that
// embeds one of ours has its methods, but is not its self, and its Do must not be skipped.
func stepOf(p Policy) step {
	if b, ok := p.(builtin); ok {
		if self, r := b.self(); self == p {
			return step{b, r}
		}
	}
	return step{layer: wrapper{p}}
}

func stepsOf(p Policy) []step {
	if ch, ok := p.(*chain); ok {
		return ch.steps
	}
	return []step{stepOf(p)}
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

type chain struct{ steps []step }

func (ch *chain) Do(ctx context.Context, fn func(context.Context) error) error {
	return doSteps(ctx, ch.steps, fn)
}

func (ch *chain) self() (Policy, *reporter)                { return ch, reporterOf(ch.steps) }
func (ch *chain) run(ctx context.Context, c *call) *result { return c.enter(ctx, ch.steps) }
