package brace

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/circuit"
	"github.com/brace-go/brace/internal/window"
)

// State is where a [Breaker] stands.
type State uint8

// The states. Their numbers are fixed.
const (
	StateClosed   State = iota // calls pass, and are counted
	StateOpen                  // calls are refused
	StateHalfOpen              // probes pass, and decide what comes next
)

func (s State) String() string { return enumName(s, "closed", "open", "half-open") }

// MarshalText implements [encoding.TextMarshaler].
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler], for reading [Stats] back.
func (s *State) UnmarshalText(text []byte) error {
	for state := range StateHalfOpen + 1 {
		if strings.EqualFold(string(text), state.String()) {
			*s = state
			return nil
		}
	}
	return check.Want(false, "State", strconv.Quote(string(text)), "closed, open or half-open")
}

// A phase is one stay in one state. A call reports to the phase that admitted
// it, so the failure of a call from an earlier phase changes nothing.
type phase struct {
	state  State
	reason string
	forced bool
	shared bool // The fleet decided it, and not the breaker itself.

	breaker *Breaker       // if closed
	window  *window.Window // if closed
	trial   *circuit.Trial // if half-open

	downSince, openedAt, openFor time.Duration // if open or half-open
}

const (
	reasonOutage       = "outage"
	reasonFailureRate  = "failure_rate"
	reasonStreak       = "consecutive_failures"
	reasonFailureCount = "failure_count"
	reasonSlowCalls    = "slow_calls"
	reasonProbeFailed  = "probe_failed"
	reasonForced       = "forced"
	reasonFleet        = "fleet"
)

// State returns where the breaker stands now.
func (b *Breaker) State() State {
	p, _ := b.current(context.Background())
	return p.state
}

// Reason says why the breaker last opened, or that it is forced: outage,
// failure_rate, consecutive_failures, failure_count, slow_calls, probe_failed,
// fleet or forced. It is empty for a breaker that is closed and not forced.
func (b *Breaker) Reason() string {
	p, _ := b.current(context.Background())
	return p.reason
}

// ForceOpen refuses every call until [Breaker.Reset] or [Breaker.ForceClosed].
// Like them, it acts on this breaker alone, whatever its [Fleet] decides. A
// breaker that is Disabled or ObserveOnly still refuses nothing.
func (b *Breaker) ForceOpen() { b.command(func() *phase { return forced(StateOpen) }) }

// ForceClosed admits every call until [Breaker.Reset] or [Breaker.ForceOpen].
func (b *Breaker) ForceClosed() { b.command(func() *phase { return forced(StateClosed) }) }

// Reset ends any forcing, and closes the breaker with a clean window. One in a
// [Fleet] that is open or forced takes the fleet's state instead.
func (b *Breaker) Reset() { b.command(b.fresh) }

func forced(s State) *phase { return &phase{state: s, reason: reasonForced, forced: true} }

func (b *Breaker) command(to func() *phase) {
	b.mu.Lock()
	b.enter(to())
	b.mu.Unlock()
	b.announce(context.Background(), maxChanges+2)
}

func (b *Breaker) describe(s *Stats) {
	p, _ := b.current(context.Background())
	s.State, s.Forced, s.FleetLost = p.state, p.forced, b.fleetErr() != nil
}

// update takes new settings. A new Window starts empty.
func (b *Breaker) update(cfg BreakerConfig) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := cfg.withDefaults()
	was, p := b.cfg.Swap(now), b.phase.Load()
	if p.window != nil && (was.Window != now.Window || was.outageOnly != now.outageOnly) {
		b.enter(b.closed())
	}
}

// current returns the phase, after following the fleet and ending an open phase
// whose time is up. left is how long an open one has still to go.
func (b *Breaker) current(ctx context.Context) (p *phase, left time.Duration) {
	if b.fleet != nil && !b.cfg.Load().Disabled {
		b.follow()
	}
	if p = b.phase.Load(); p.state == StateOpen && !p.forced {
		if left = max(p.openFor-(b.now()-p.openedAt), 0); left == 0 {
			halfOpen := *p
			halfOpen.state, halfOpen.trial = StateHalfOpen, circuit.NewTrial(b.cfg.Load().trialRules())
			b.replace(p, &halfOpen)
		}
	}
	if b.news.waiting.Load() {
		b.announce(ctx, callersShare)
	}
	return b.phase.Load(), left
}

func (b *Breaker) closed() *phase {
	return &phase{state: StateClosed, breaker: b, window: window.New(b.cfg.Load().Window)}
}

func (b *Breaker) opened(from *phase, now time.Duration, reason string) *phase {
	downSince := from.downSince
	if from.state == StateClosed {
		downSince = now
	}
	return &phase{
		state:     StateOpen,
		reason:    reason,
		downSince: downSince,
		openedAt:  now,
		openFor:   b.cfg.Load().cooldown(from.openFor, now-downSince),
	}
}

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
	old := b.phase.Swap(to)
	b.outage.Reset()
	b.doubt.Clear()
	if to.state == StateOpen && !b.observesOnly() {
		for wake := range b.waiters {
			(*wake)()
		}
	}
	if n := &b.news; len(n.changes) == maxChanges {
		n.changes[maxChanges-1].to = to.state
	} else if old.state != to.state {
		n.changes = append(n.changes, change{old.state, to.state})
		n.waiting.Store(true)
	}
}

// news is what the listeners have not been told yet. One goroutine tells them at a
// time, which keeps the order without a lock around user code.
type news struct {
	waiting atomic.Bool // There may be some. Breaker.mu guards the other fields.

	changes    []change
	fleetLost  bool // as the listeners know it
	announcing bool
	reporters  []*reporter
}

type change struct{ from, to State }

const (
	// Past this many changes that wait for a slow listener, the newest are merged.
	maxChanges = 64
	// A call delivers this many events at most, and leaves the rest to later calls.
	// Two is an event of its own, and one more so that a backlog shrinks.
	callersShare = 2
	// A breaker that more dependencies share reports only to the first ones.
	maxReporters = 64
)

func (b *Breaker) reportTo(r *reporter) {
	if r == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	n := &b.news
	if len(n.reporters) < maxReporters && !slices.ContainsFunc(n.reporters, func(known *reporter) bool { return known.ledger == r.ledger }) {
		n.reporters = append(n.reporters, r)
	}
}

func (b *Breaker) announce(ctx context.Context, most int) {
	for most > 0 && b.announceNext(ctx) {
		most--
	}
}

// announceNext tells the listeners of the next event, and reports whether it did.
func (b *Breaker) announceNext(ctx context.Context) bool {
	e, reporters, ok := b.takeEvent()
	if !ok {
		return false
	}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.news.announcing = false
	}()
	for _, r := range reporters {
		r.emit(ctx, e)
	}
	if listen := b.cfg.Load().OnStateChange; e.Kind == EventStateChange && listen != nil {
		listen(e.From, e.To)
	}
	return true
}

// takeEvent makes its caller the announcer, if an event waits and there is none.
func (b *Breaker) takeEvent() (e Event, _ []*reporter, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := &b.news
	switch err := b.fleetErr(); {
	case n.announcing:
		return e, nil, false
	case err != nil && !n.fleetLost:
		e, n.fleetLost = Event{Kind: EventFleetLost, Err: err}, true
	case err == nil && n.fleetLost:
		e, n.fleetLost = Event{Kind: EventFleetRejoined}, false
	case len(n.changes) > 0:
		e = Event{Kind: EventStateChange, From: n.changes[0].from, To: n.changes[0].to}
		n.changes = slices.Delete(n.changes, 0, 1)
	default:
		n.waiting.Store(false)
		return e, nil, false
	}
	n.announcing = true
	return e, n.reporters, true
}
