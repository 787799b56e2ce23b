package brace

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/circuit"
	"github.com/brace-go/brace/internal/queue"
	"github.com/brace-go/brace/internal/validate"
)

// Breaker is a circuit breaker: it stops calling a dependency that keeps
// failing, and after a while lets a probe find out whether it has recovered.
// When it opens, the calls that it has let through and that still wait in a queue
// further in are refused too.
//
// A probe that is cancelled, panics or is refused further in leaves the probing to
// the next caller. If a probe calls the same breaker again, that call is refused;
// the nested calls of later probes pass, or the breaker could never close.
type Breaker struct {
	settings atomic.Pointer[breakerSettings]
	machine  circuit.Breaker
	patient  queue.Room
	audience audience
}

// NewBreaker returns a closed breaker. It panics if cfg is not valid.
func NewBreaker(cfg BreakerConfig) *Breaker {
	validate.Must(cfg.Validate())
	return newBreaker(cfg.settings(), cfg.Fleet)
}

func newBreaker(s *breakerSettings, fleet Fleet) *Breaker {
	b := new(Breaker)
	b.audience.breaker = b
	b.settings.Store(s)
	b.machine.Start(&s.Settings, linkTo(fleet), &b.audience)
	return b
}

func (b *Breaker) update(s *breakerSettings) {
	b.settings.Store(s)
	b.machine.Update(&s.Settings)
}

// State returns where the breaker stands now.
// One that is Disabled is closed, unless it is forced.
func (b *Breaker) State() State { return State(b.shown(b.machine.Status()).State) }

// shown hides the state in which a breaker was disabled, which no call could end.
func (b *Breaker) shown(s circuit.Status) circuit.Status {
	if b.settings.Load().Disabled && !s.Forced {
		return circuit.Status{}
	}
	return s
}

// Reason says why the breaker last opened, or that it is forced: outage,
// failure_rate, consecutive_failures, failure_count, slow_calls, probe_failed,
// fleet or forced. It is empty for a breaker that is closed and not forced.
func (b *Breaker) Reason() string { return b.shown(b.machine.Status()).Reason }

// ForceOpen refuses every call until [Breaker.Reset] or [Breaker.ForceClosed].
// Like them, it acts on this breaker alone, whatever its [Fleet] decides. A
// breaker that is Disabled or ObserveOnly still refuses nothing.
func (b *Breaker) ForceOpen() { b.machine.Force(circuit.Open) }

// ForceClosed admits every call until [Breaker.Reset] or [Breaker.ForceOpen].
func (b *Breaker) ForceClosed() { b.machine.Force(circuit.Closed) }

// Reset ends any forcing, and closes the breaker with a clean window. One in a
// [Fleet] that is open or forced takes the fleet's state instead.
func (b *Breaker) Reset() { b.machine.Reset() }

// Do runs fn and counts its outcome, or fails with [ErrBreakerOpen].
func (b *Breaker) Do(ctx context.Context, fn func(context.Context) error) error {
	s := b.settings.Load()
	permit, closed := b.machine.AdmitIfClosed(s.timed(ctx))
	if !closed || s.Disabled || s.SlowCall > 0 || !needsNoRecord(ctx) || ctx.Err() != nil {
		return do(ctx, b, fn)
	}
	err := fn(ctx)
	if err == nil {
		b.machine.Settle(ctx, permit, circuit.Ending{Result: circuit.Passed})
		return nil
	}
	c := begin(ctx, nil)
	defer c.recycle()
	b.settle(ctx, c, permit, c.judge(ctx, err))
	return c.result.err
}

func (b *Breaker) self() (Policy, *reporter) { return b, nil }

func (b *Breaker) run(ctx context.Context, c *call) *result {
	s := b.settings.Load()
	if s.Disabled {
		return c.next(ctx)
	}
	permit, closed := b.machine.AdmitIfClosed(s.timed(ctx))
	if !closed || c.needsRunner() || c.caller.patient {
		return b.passUntilServed(ctx, c)
	}
	c.revocable = append(c.revocable, closedPermit{b})
	r := c.inner().run(ctx, c)
	c.revocable = c.revocable[:len(c.revocable)-1]
	if r.err == nil && r.Outcome == Success && s.SlowCall == 0 {
		b.machine.Settle(ctx, permit, circuit.Ending{Result: circuit.Passed})
	} else {
		b.settle(ctx, c, permit, r)
	}
	return r
}

func (b *Breaker) passUntilServed(ctx context.Context, c *call) *result {
	if c.within != nil {
		b.reportTo(c.reporter) // A user's policy hid the breaker when the chain was built.
	}
	for {
		r := pass(ctx, c, b)
		// A patient call whose permit was revoked goes back to wait.
		if !c.caller.patient || ours(r.err) == nil || ours(r.err).revokedBy != layer(b) {
			return r
		}
	}
}

func (b *Breaker) admit(ctx context.Context, c *call) (circuit.Permit, *admission) {
	s := b.settings.Load()
	request := circuit.Request{Repeat: c.repeat, Hedge: c.hedge, Patient: c.caller.patient, Timed: s.timed(ctx)}
	permit, retryAfter, ok := b.machine.Admit(ctx, request)
	if !ok {
		refusal := &Error{Reason: ErrBreakerOpen}
		if c.caller.patient && s.Enforcing && !b.machine.Forced() {
			permit, refusal = b.waitPatiently(ctx, c, request)
		}
		if refusal != nil {
			refusal.RetryAfter = retryAfter
			return permit, c.admit(admission{refusal: refusal, observeOnly: !s.Enforcing})
		}
	}
	if permit.Probe == nil {
		c.revocable = append(c.revocable, closedPermit{b})
		return permit, c.admit(admission{queue: ErrBreakerOpen})
	}
	c.probe, c.revocable = permit.Probe.Alone(), append(c.revocable, &probePermit{closedPermit{b}, permit.Probe})
	return permit, c.admit(admission{queue: ErrBreakerOpen, ctx: circuit.Within(ctx, permit.Probe)})
}

// timed reports whether settle may have to know how long an attempt took.
func (s *breakerSettings) timed(ctx context.Context) bool {
	_, hasDeadline := ctx.Deadline()
	return hasDeadline || s.SlowCall > 0
}

// waitPatiently waits for a permit, unless an operator forces the breaker open.
func (b *Breaker) waitPatiently(ctx context.Context, c *call, request circuit.Request) (permit circuit.Permit, refusal *Error) {
	refusal = c.wait(ctx, ErrBreakerOpen, 0, func(waiting context.Context) error {
		waiting, cancel := context.WithCancel(waiting)
		defer cancel()
		defer b.machine.OnOpen(func() {
			if b.machine.Forced() {
				cancel()
			}
		})()
		return b.patient.Wait(waiting, c.class(), func() (ok bool) {
			if !b.settings.Load().Enforcing { // An update has come during the wait.
				return true
			}
			permit, _, ok = b.machine.Admit(ctx, request)
			if !ok && b.machine.Forced() {
				cancel()
			}
			return ok
		})
	})
	return permit, refusal
}

func (b *Breaker) settle(ctx context.Context, c *call, permit circuit.Permit, r *result) lease {
	s := b.settings.Load()
	var took time.Duration
	if r.cutShort || s.SlowCall > 0 {
		took = permit.Took()
	}
	ending := circuit.Ending{Repeat: c.repeat, Slow: s.SlowCall > 0 && took >= s.SlowCall, Lasting: r.lasting}
	switch outcome := r.fairOutcome(took, s.fairTime); {
	case outcome == Success:
		ending.Result = circuit.Passed
	case outcome == Failure && !r.isolated:
		ending.Result = circuit.Failed
	}
	watch := b.machine.Settle(ctx, permit, ending)
	c.probe = false
	if ending.Result == circuit.Failed && c.caller.patient && b.machine.Refusing() {
		r.freeRetry = true // It will wait here for its turn to probe.
	}
	return lease{listener: watch}
}

// A closedPermit lapses when its breaker opens.
type closedPermit struct{ breaker *Breaker }

func (p closedPermit) revoked(ctx context.Context) *Error { return p.revokedUnless(ctx, nil) }
func (p closedPermit) onRevoke(wake func()) func()        { return p.breaker.machine.OnOpen(wake) }

func (p closedPermit) revokedUnless(ctx context.Context, probe *circuit.Probe) *Error {
	if retryAfter, revoked := p.breaker.machine.Revokes(ctx, probe); revoked {
		return &Error{Reason: ErrBreakerOpen, RetryAfter: retryAfter, revokedBy: p.breaker}
	}
	return nil
}

// A probePermit lasts for as long as its probe or sample is wanted.
type probePermit struct {
	closedPermit
	probe *circuit.Probe
}

func (p *probePermit) revoked(ctx context.Context) *Error { return p.revokedUnless(ctx, p.probe) }

// maxReporters is how many of the dependencies that share a breaker are told of its changes.
const maxReporters = 64

// An audience is all who are told of a breaker's changes.
type audience struct {
	breaker   *Breaker
	mu        sync.Mutex
	reporters []*reporter
}

func (b *Breaker) reportTo(r *reporter) {
	a := &b.audience
	a.mu.Lock()
	defer a.mu.Unlock()
	known := func(other *reporter) bool { return other.ledger == r.ledger }
	if r != nil && len(a.reporters) < maxReporters && !slices.ContainsFunc(a.reporters, known) {
		a.reporters = append(a.reporters, r)
	}
}

func (a *audience) emit(ctx context.Context, e Event) {
	a.mu.Lock()
	reporters := a.reporters
	a.mu.Unlock()
	for _, r := range reporters {
		r.emit(ctx, e)
	}
}

// StateChanged implements circuit.Listener.
func (a *audience) StateChanged(ctx context.Context, from, to circuit.State) {
	a.emit(ctx, Event{Kind: EventStateChange, From: State(from), To: State(to)})
	if listen := a.breaker.settings.Load().onStateChange; listen != nil {
		listen(State(from), State(to))
	}
}

// FleetChanged implements circuit.Listener.
func (a *audience) FleetChanged(ctx context.Context, err error) {
	if err != nil {
		a.emit(ctx, Event{Kind: EventFleetLost, Err: err})
	} else {
		a.emit(ctx, Event{Kind: EventFleetRejoined})
	}
}
