package brace

import (
	"context"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

// A gate admits attempts or refuses them. The breaker, the rate limit, the
// bulkhead, the adaptive limit and a group's cap are gates, and [pass] takes an
// attempt through any of them. P is the gate's permit, a plain value.
type gate[P any] interface {
	layer
	// admit gives a permit, perhaps after attempt.wait, or refuses.
	admit(ctx context.Context, a attempt) (P, admission)
	// settle takes a permit back, exactly once. If o.lasting is set, it may
	// return what is to last as long as the result of Open.
	settle(ctx context.Context, p P, o outcome) lease
	// observesOnly reports whether a refusal is only to be reported.
	observesOnly() bool
}

// An admission is a gate's answer. Its zero value admits the attempt as it is.
type admission struct {
	refusal *Error          // with Reason set, and perhaps Err and RetryAfter
	waited  time.Duration   // as attempt.wait returned it
	ctx     context.Context // if set, the attempt goes on in it
}

// An outcome is how an admitted attempt ended.
type outcome struct {
	err     error         // errAbandoned if fn panicked, or the attempt was refused after all
	waited  time.Duration // in queues further in
	lasting bool          // It succeeded, and its result is still to be read.
}

var errAbandoned = Mark(context.Canceled, Verdict{Outcome: Neutral})

// plain reports whether the runner has nothing to do for a permit that is free at
// once: no result to keep it for, and nobody who needs the route. A gate may then
// skip the runner, as a mutex skips its slow path.
func (c call) plain() bool { return c.scope.hold == nil && !c.scope.wantsRoute && !c.scope.patient }

// pass is the runner. It alone reports refusals and waits, lets a refused attempt
// through a gate that only observes, and keeps permits for Open.
func pass[P any, G gate[P]](ctx context.Context, c call, g G) (t trace, err error) {
	permit, a := g.admit(ctx, attempt{c.scope, c.route})
	if a.refusal != nil {
		return c.turnAway(ctx, g, a, g.observesOnly())
	}
	o := outcome{err: errAbandoned}
	defer func(ctx context.Context) {
		if l := g.settle(ctx, permit, o); l != nil {
			c.scope.hold.keep(l)
		}
	}(ctx)

	if a.ctx != nil || a.waited > 0 {
		if ctx, c, err = c.admitted(ctx, g, a); err != nil {
			return trace{waited: a.waited}, err
		}
	}
	c.route = c.passing(g)
	t, err = c.next(ctx)
	o = outcome{err, t.waited, c.lasting()}
	t.waited += a.waited
	return t, err
}

// admitted applies an admission. It fails if a gate further out has revoked its
// permit during the wait.
func (c call) admitted(ctx context.Context, g layer, a admission) (context.Context, call, error) {
	if a.ctx != nil {
		ctx, c.scope = a.ctx, scopeOf(a.ctx)
	}
	if a.waited == 0 {
		return ctx, c, nil
	}
	if refusal := c.route.revoked(ctx, c.scope); refusal != nil {
		return ctx, c, c.refuse(ctx, refusal)
	}
	ctx, c = c.in(c.scope.under(ctx))
	c.scope.waited += a.waited
	e := Event{Kind: EventQueued, Duration: a.waited, Priority: c.scope.priority}
	if q, ok := g.(interface{ queueName() string }); ok {
		e.Reason = q.queueName()
	}
	c.reporter().emit(ctx, e)
	return ctx, c, nil
}

func (c call) turnAway(ctx context.Context, g layer, a admission, observeOnly bool) (trace, error) {
	if observeOnly {
		c.reporter().emit(ctx, Event{Kind: EventWouldRefuse, Reason: label(a.refusal.Reason), Priority: c.scope.priority})
		c.route = c.passing(g)
		return c.next(ctx)
	}
	if a.waited > 0 {
		if refusal := c.route.revoked(ctx, c.scope); refusal != nil {
			a.refusal = refusal // That is what ended the wait.
		}
	}
	return trace{waited: a.waited}, c.refuse(ctx, a.refusal)
}

// An attempt is what a gate knows of the one that asks to pass. The scope says
// whether it is a repeat, a hedge or a probe, and whether it is patient.
type attempt struct {
	*scope
	passed *route
}

func (a attempt) class() queue.Class {
	return queue.Class{Tenant: a.tenant, Priority: int8(a.priority), Patient: a.patient}
}

// mayWait returns how long the attempt may wait at a gate that lets a call wait
// for limit. A hedge never waits, since it might wait for its own attempt's permit.
func (a attempt) mayWait(ctx context.Context, limit time.Duration) time.Duration {
	switch {
	case a.hedge:
		return 0
	case a.patient:
		return a.patience(ctx)
	default:
		return limit
	}
}

// wait runs acquire with a context that ends after limit, or as soon as a gate
// further out revokes its permit. A limit of 0 or less fails at once.
func (a attempt) wait(ctx context.Context, limit time.Duration, acquire func(context.Context) bool) (waited time.Duration, ok bool) {
	if limit <= 0 {
		return 0, false
	}
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for r := a.passed; r != nil; r = r.outer {
		if g, ok := r.layer.(revoker); ok {
			defer g.onRevoke(cancel)()
		}
	}
	ok = a.passed.revoked(ctx, a.scope) == nil && acquire(ctx)
	return max(time.Since(start), 1), ok
}

// A revoker is a gate whose permit can lapse while the attempt waits further in.
type revoker interface {
	// revoked returns the refusal for an attempt in s that must not go on, or nil.
	revoked(ctx context.Context, s *scope) *Error
	// onRevoke has wake called whenever permits lapse, until stop is called.
	onRevoke(wake func()) (stop func())
}

// A route is the gates that an attempt has passed, innermost first. A hedge takes
// the same route, and a waiter asks it whether to go on waiting.
type route struct {
	step
	outer *route
}

// passing returns the call's route with l added. Nearly every call comes to a link
// by the same route, so reusing the last one saves the allocation.
func (c call) passing(l layer) *route {
	if c.at != nil {
		if r := c.at.route.Load(); r != nil && r.outer == c.route {
			return r
		}
	}
	return c.newRoute(l)
}

func (c call) newRoute(l layer) *route {
	switch {
	case c.at != nil:
		r := &route{c.at.step, c.route}
		c.at.route.Store(r)
		return r
	case c.scope.wantsRoute:
		return &route{step{layer: l}, c.route}
	default:
		return nil // A gate that is used alone has nothing further in.
	}
}

func (r *route) revoked(ctx context.Context, s *scope) *Error {
	for ; r != nil; r = r.outer {
		if g, ok := r.layer.(revoker); ok {
			if refusal := g.revoked(ctx, s); refusal != nil {
				return refusal
			}
		}
	}
	return nil
}

// reportTo is for the nameless gates that a user's policy has added to known.
func (r *route) reportTo(to *reporter, known *route) {
	for ; r != nil && r != known; r = r.outer {
		if a, ok := r.layer.(announcer); ok && r.reporter == nil {
			a.reportTo(to)
		}
	}
}
