// Package circuit is the circuit breaker's state machine.
//
// Invariant: a breaker is in one phase, which is never changed but only replaced,
// under the lock. An attempt reports to the phase that admitted it, so the failure of
// one from an earlier phase changes nothing. A closed breaker admits with no lock.
package circuit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/window"
)

// A State is where a breaker stands.
type State uint8

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
)

// A Status is a snapshot of a breaker.
type Status struct {
	State  State
	Reason string
	Forced bool
}

// A phase is one stay in one state.
type phase struct {
	Status
	breaker  *Breaker
	shared   bool // The fleet decided it, and not the breaker itself.
	sampling bool // It is open until the outage is over.

	window *window.Window // if closed
	trial  *Trial         // if half-open

	downSince, openedAt, openFor time.Duration // if open or half-open
}

// A Breaker is safe for concurrent use.
type Breaker struct {
	settings atomic.Pointer[Settings]
	fleet    Fleet
	born     time.Time // Times are offsets from it, which cost one clock read.

	phase  atomic.Pointer[phase]
	heard  atomic.Pointer[View] // the latest that phase takes into account
	outage outage
	doubt  doubt

	mu      sync.Mutex // held to replace phase or heard, and for the fields below
	round   uint64     // the fleet's, when it was last reached
	waiters map[*func()]struct{}
	news    news
}

// Start makes b a closed breaker. fleet may be nil.
func (b *Breaker) Start(s *Settings, fleet Fleet, l Listener) {
	b.fleet, b.born, b.news.listener = fleet, time.Now(), l
	b.settings.Store(s)
	b.phase.Store(b.closed())
}

// Update takes new settings. A new window starts empty.
func (b *Breaker) Update(s *Settings) {
	b.mu.Lock()
	defer b.mu.Unlock()
	was, p := b.settings.Swap(s), b.phase.Load()
	switch {
	case p.window != nil && (was.Window != s.Window || was.Outage != s.Outage):
		b.enter(b.closed())
	case p.sampling && !s.Sampling:
		b.enter(b.opened(p, b.now(), p.Reason))
	}
}

// Status returns where the breaker stands now.
func (b *Breaker) Status() Status {
	p, _ := b.current(context.Background())
	return p.Status
}

// Peek is Status without a change of state, and so without an event.
func (b *Breaker) Peek() Status {
	if p := b.phase.Load(); !p.sampling || !b.outage.over(b.now(), b.settings.Load().memory()) {
		return p.Status
	}
	return Status{}
}

// Force holds the breaker in s until Reset.
func (b *Breaker) Force(s State) { b.command(func() *phase { return forced(s) }) }

// Reset ends any forcing, and forgets the breaker's own history.
func (b *Breaker) Reset() { b.command(b.fresh) }

func (b *Breaker) command(to func() *phase) {
	b.mu.Lock()
	b.enter(to())
	b.mu.Unlock()
	b.announce(context.Background(), maxChanges+callersShare)
}

// OnOpen has wake called whenever an enforcing breaker opens, until stop is called.
// wake runs under the breaker's lock.
func (b *Breaker) OnOpen(wake func()) (stop func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiters == nil {
		b.waiters = make(map[*func()]struct{})
	}
	b.waiters[&wake] = struct{}{}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.waiters, &wake)
	}
}

// Forced reports whether an operator has set the state. It takes no lock.
func (b *Breaker) Forced() bool { return b.phase.Load().Forced }

// current returns the phase, after following the fleet and ending an open phase
// whose time is up. left is how long an open one has still to go.
func (b *Breaker) current(ctx context.Context) (p *phase, left time.Duration) {
	s := b.settings.Load()
	if b.fleet != nil && !s.Disabled {
		b.follow()
	}
	switch p = b.phase.Load(); {
	case p.State != Open || p.Forced:
	case p.sampling:
		if b.outage.over(b.now(), s.memory()) {
			b.replace(p, b.closed())
		}
	default:
		if left = max(p.openFor-(b.now()-p.openedAt), 0); left == 0 {
			halfOpen := *p
			halfOpen.State, halfOpen.trial = HalfOpen, NewTrial(s.Trial)
			b.replace(p, &halfOpen)
		}
	}
	if b.news.waiting.Load() {
		b.announce(ctx, callersShare)
	}
	return b.phase.Load(), left
}

func (b *Breaker) closed() *phase {
	return &phase{breaker: b, window: window.New(b.settings.Load().Window)}
}

func (b *Breaker) opened(from *phase, now time.Duration, reason string) *phase {
	s, downSince := b.settings.Load(), from.downSince
	if from.State == Closed {
		downSince = now
	}
	return &phase{
		Status:    Status{State: Open, Reason: reason},
		breaker:   b,
		sampling:  s.Sampling && reason == reasonOutage,
		downSince: downSince,
		openedAt:  now,
		openFor:   s.cooldown(from.openFor, now-downSince),
	}
}

func forced(s State) *phase { return &phase{Status: Status{s, reasonForced, true}} }

func (b *Breaker) now() time.Duration { return time.Since(b.born) }

// conclude acts on what the breaker's own calls have shown. The fleet hears of it
// first, so that a slow listener holds up no other instance.
func (b *Breaker) conclude(ctx context.Context, from, to *phase) {
	if round, ok := b.replace(from, to); ok && b.fleet != nil {
		b.report(round, to)
	}
	b.announce(ctx, callersShare)
}

// replace does nothing if from has already ended.
func (b *Breaker) replace(from, to *phase) (round uint64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ok = from == b.phase.Load(); ok {
		b.enter(to)
	}
	return b.round, ok
}

// enter starts a phase. b.mu must be held.
func (b *Breaker) enter(to *phase) {
	if !to.sampling {
		b.outage.reset()
		b.doubt.clear()
	}
	from := b.phase.Swap(to)
	if to.State == Open && b.settings.Load().Enforcing {
		for wake := range b.waiters {
			(*wake)()
		}
	}
	b.news.add(from.State, to.State)
}
