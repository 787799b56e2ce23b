package brace

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/window"
)

// Breaker is a circuit breaker: it stops calling a dependency that keeps
// failing, and after a while lets a probe find out whether it has recovered.
type Breaker struct {
	cfg      BreakerConfig
	born     time.Time // times are offsets from it, which cost one clock read
	phase    atomic.Pointer[phase]
	heard    atomic.Pointer[FleetView] // the latest that phase takes into account
	reporter atomic.Pointer[reporter]

	mu            sync.Mutex // held to replace phase or heard, and for the fields below
	round         uint64     // the fleet's, when it was last reached
	changes       []change
	announcing    bool
	announcedLost bool
}

// A phase is one stay in one state. A call reports to the phase that admitted
// it, so the result of a call from an earlier phase changes nothing.
type phase struct {
	state  State
	forced bool
	shared bool // the fleet's decision, not the breaker's own

	window *window.Window // closed
	trial  *trial         // half-open

	downSince, openedAt, openFor time.Duration // open and half-open
}

// NewBreaker returns a closed breaker. It panics if cfg is not valid.
func NewBreaker(cfg BreakerConfig) *Breaker {
	must(cfg.Validate())
	if cfg.Disabled {
		cfg.Fleet = nil
	}
	b := &Breaker{cfg: cfg.withDefaults(), born: time.Now()}
	b.phase.Store(b.closed())
	return b
}

// Do runs fn and counts its outcome, or fails with [ErrBreakerOpen].
func (b *Breaker) Do(ctx context.Context, fn func(context.Context) error) error {
	return b.run(ctx, begin(ctx, fn))
}

func (b *Breaker) run(ctx context.Context, c call) error {
	p := b.phase.Load()
	if p.state != StateClosed || b.cfg.Fleet != nil {
		p = b.current(ctx)
	}
	switch {
	case b.cfg.Disabled, p.forced && p.state == StateClosed:
		return c.next(ctx)
	case p.state == StateClosed:
		return b.count(ctx, c, p)
	case p.state == StateHalfOpen:
		return b.probe(ctx, c, p)
	case p.forced:
		return b.refuse(ctx, c, 0)
	default:
		return b.refuse(ctx, c, p.openFor-(b.now()-p.openedAt))
	}
}

// count runs a call in the closed state.
func (b *Breaker) count(ctx context.Context, c call, p *phase) error {
	// The clock is most of the cost: read the start only if a rule can need it.
	var start time.Duration
	if _, ok := ctx.Deadline(); ok || b.cfg.SlowCall > 0 {
		start = b.now()
	}
	err := c.next(ctx)
	now := b.now()
	slow := b.slow(now - start)
	if err == nil && !slow && p.window.AddQuickly(now) {
		return nil
	}

	outcome := judge(ctx, err, now-start, b.cfg.FairTime)
	if outcome != Neutral && b.cfg.trips(p.window.Add(now, outcome == Failure, slow)) {
		b.conclude(ctx, p, b.opened(p, now))
	}
	return err
}

// probe runs a call in the half-open state, if it gets a slot.
func (b *Breaker) probe(ctx context.Context, c call, p *phase) error {
	outer := probeOf(ctx)
	slot, ok := p.trial.admit(b.now(), outer)
	if !ok {
		if p.trial.admitNested(outer) {
			return c.next(ctx)
		}
		return b.refuse(ctx, c, 0)
	}
	release, granted := b.claim(ctx, slot.lease)
	if !granted {
		p.trial.finish(slot, b.now(), Neutral)
		return b.refuse(ctx, c, 0)
	}
	defer release()
	outcome := Neutral // stays so if fn panics
	defer func() {
		now := b.now()
		switch p.trial.finish(slot, now, outcome) {
		case StateClosed:
			b.conclude(ctx, p, b.closed())
		case StateOpen:
			b.conclude(ctx, p, b.opened(p, now))
		}
	}()

	start := b.now()
	err := c.next(withProbe(ctx, slot))
	took := b.now() - start
	outcome = judge(ctx, err, took, b.cfg.FairTime)
	if outcome == Success && b.slow(took) {
		outcome = Failure
	}
	return err
}

func (b *Breaker) refuse(ctx context.Context, c call, retryAfter time.Duration) error {
	if b.cfg.ObserveOnly {
		c.reporter().emit(ctx, Event{Kind: EventWouldRefuse, Reason: label(ErrBreakerOpen)})
		return c.next(ctx)
	}
	return c.refuse(ctx, &Error{Reason: ErrBreakerOpen, RetryAfter: max(retryAfter, 0)})
}

// State returns where the breaker stands now.
func (b *Breaker) State() State { return b.current(context.Background()).state }

// ForceOpen refuses every call until [Breaker.Reset] or [Breaker.ForceClosed].
// Like them, it acts on this breaker alone, whatever its [Fleet] decides.
func (b *Breaker) ForceOpen() {
	b.move(context.Background(), nil, &phase{state: StateOpen, forced: true})
}

// ForceClosed admits every call until [Breaker.Reset] or [Breaker.ForceOpen].
func (b *Breaker) ForceClosed() {
	b.move(context.Background(), nil, &phase{state: StateClosed, forced: true})
}

// Reset ends any forcing, and closes the breaker with a clean window. One in a
// [Fleet] that is open or forced takes the fleet's state instead.
func (b *Breaker) Reset() {
	b.mu.Lock()
	b.enter(b.fresh())
	b.mu.Unlock()
	b.announce(context.Background())
}

// current returns the phase, after following the fleet and ending an open phase
// whose time is up.
func (b *Breaker) current(ctx context.Context) *phase {
	if b.cfg.Fleet != nil {
		b.follow(ctx)
	}
	p := b.phase.Load()
	if p.state != StateOpen || p.forced || b.now()-p.openedAt < p.openFor {
		return p
	}
	halfOpen := *p
	halfOpen.state, halfOpen.trial = StateHalfOpen, newTrial(&b.cfg)
	b.move(ctx, p, &halfOpen)
	return b.phase.Load()
}

func (b *Breaker) closed() *phase {
	return &phase{state: StateClosed, window: window.New(b.cfg.Window)}
}

func (b *Breaker) opened(from *phase, now time.Duration) *phase {
	downSince := from.downSince
	if from.state == StateClosed {
		downSince = now
	}
	return &phase{
		state:     StateOpen,
		downSince: downSince,
		openedAt:  now,
		openFor:   b.cfg.cooldown(from.openFor, now-downSince),
	}
}

func (b *Breaker) now() time.Duration { return time.Since(b.born) }

func (b *Breaker) slow(took time.Duration) bool { return b.cfg.SlowCall > 0 && took >= b.cfg.SlowCall }
