package brace

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

// A gate admits attempts or refuses them, and [pass] takes an attempt through any
// gate. P is its permit, a plain value.
type gate[P any] interface {
	layer
	// admit gives a permit, perhaps after call.wait, or refuses. The admission is nil if
	// the attempt goes on as it is, with no wait.
	admit(ctx context.Context, c *call) (P, *admission)
	// settle takes a permit back, exactly once, and may add to the result. For a lasting
	// result, it may return what is to last as long.
	settle(ctx context.Context, c *call, p P, r *result) lease
}

// An admission is what more a gate has to say.
type admission struct {
	refusal     *Error          // with Reason set, and perhaps Err and RetryAfter
	observeOnly bool            // The refusal is only to be reported.
	queue       error           // names the queue in the event of a wait
	ctx         context.Context // if set, the attempt goes on in it
}

// admit keeps a in the record, which spares a refusal an allocation.
func (c *call) admit(a admission) *admission {
	c.admission = a
	return &c.admission
}

// A revocable is a permit that can lapse while its attempt waits further in. admit adds
// it to the record.
type revocable interface {
	// revoked returns the refusal for an attempt that must not go on, or nil.
	revoked(ctx context.Context) *Error
	// onRevoke has wake called whenever permits lapse, until stop is called.
	onRevoke(wake func()) (stop func())
}

// pass is the runner. It alone reports refusals and waits, lets a refused attempt
// through a gate that only observes, settles after a panic, and keeps permits for Open.
func pass[P any, G gate[P]](ctx context.Context, c *call, g G) (r *result) {
	before, permits := c.waited, len(c.revocable)
	permit, a := g.admit(ctx, c)
	waited := c.waited - before
	if a != nil && a.refusal != nil {
		return c.turnAway(ctx, g, a, waited)
	}

	defer func() {
		if r == nil {
			r = c.ends(&abandoned)
		}
		c.revocable = c.revocable[:permits]
		if kept := g.settle(ctx, c, permit, r); r.lasting {
			c.hold.keep(kept)
		}
		r.waited += waited
	}()
	if a == nil && !c.mayBeCopied {
		return c.next(ctx)
	}
	return c.goOn(ctx, g, a, waited)
}

// needsRunner reports whether even a permit that is free at once must go through pass, since
// the attempt may be copied or its result may last. Otherwise a gate can save that time.
func (c *call) needsRunner() bool { return c.mayBeCopied || c.hold != nil }

// goOn takes an admitted attempt further in. a may be nil.
func (c *call) goOn(ctx context.Context, g layer, a *admission, waited time.Duration) *result {
	if waited > 0 {
		if refusal := c.revoked(ctx); refusal != nil {
			return c.refuse(ctx, refusal)
		}
		c.reportWait(ctx, label(a.queue), waited)
	}
	if a != nil && a.ctx != nil {
		return c.nextPast(a.ctx, g, true)
	}
	return c.nextPast(ctx, g, true)
}

func (c *call) reportWait(ctx context.Context, queue string, waited time.Duration) {
	c.reporter.emit(ctx, Event{Kind: EventQueued, Duration: waited, Reason: queue, Priority: c.caller.priority})
}

func (c *call) turnAway(ctx context.Context, g layer, a *admission, waited time.Duration) *result {
	if a.observeOnly {
		c.reporter.emit(ctx, Event{Kind: EventWouldRefuse, Reason: label(a.refusal.Reason), Priority: c.caller.priority})
		return c.nextPast(ctx, g, true)
	}
	if waited > 0 {
		a.refusal = cmp.Or(c.revoked(ctx), a.refusal) // That may be what ended the wait.
	}
	r := c.refuse(ctx, a.refusal)
	r.waited = waited
	return r
}

func (c *call) revoked(ctx context.Context) *Error {
	for _, permit := range c.revocable {
		if refusal := permit.revoked(ctx); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (c *call) class() queue.Class {
	return queue.Class{Tenant: c.caller.tenant, Priority: int8(c.caller.priority), Patient: c.caller.patient}
}

// wait runs acquire, which blocks for a permit, for as long as the attempt may wait. That
// is limit for an ordinary call, and it ends early if a gate further out revokes its permit.
// If no permit comes, wait returns a refusal for the given reason.
func (c *call) wait(ctx context.Context, reason error, limit time.Duration, acquire func(context.Context) error) *Error {
	switch {
	case c.hedge: // A hedge never waits, since it might wait for its own attempt's permit.
		limit = 0
	case c.caller.patient:
		limit = c.patience(ctx)
	}
	if limit <= 0 {
		return &Error{Reason: reason, Err: ended(ctx)}
	}

	start := time.Now()
	defer func() { c.waited += max(time.Since(start), 1) }()
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, permit := range c.revocable {
		defer permit.onRevoke(cancel)()
	}
	if refusal := c.revoked(ctx); refusal != nil {
		return refusal
	}
	switch err := acquire(waiting); {
	case err == nil:
		return nil
	case errors.Is(err, queue.ErrTooManyPatient):
		return &Error{Reason: reason, Err: err}
	default:
		return &Error{Reason: reason, Err: ended(ctx)}
	}
}
