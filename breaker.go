package brace

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/circuit"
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
	cfg   atomic.Pointer[BreakerConfig]
	fleet Fleet
	born  time.Time // Times are offsets from it, which cost one clock read.

	phase   atomic.Pointer[phase]
	heard   atomic.Pointer[FleetView] // the latest that phase takes into account
	outage  circuit.Outage
	doubt   circuit.Doubt
	patient waitingRoom

	mu      sync.Mutex // held to replace phase or heard, and for the fields below
	round   uint64     // the fleet's, when it was last reached
	waiters map[*func()]struct{}
	news    news
}

// NewBreaker returns a closed breaker. It panics if cfg is not valid.
func NewBreaker(cfg BreakerConfig) *Breaker {
	validate.Must(cfg.Validate())
	b := &Breaker{fleet: cfg.Fleet, born: time.Now()}
	b.cfg.Store(cfg.withDefaults())
	b.phase.Store(b.closed())
	return b
}

// Do runs fn and counts its outcome, or fails with [ErrBreakerOpen].
func (b *Breaker) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, b, fn)
}

func (b *Breaker) run(ctx context.Context, c call) (trace, error) {
	cfg, p := b.cfg.Load(), b.phase.Load()
	switch {
	case cfg.Disabled:
		return c.next(ctx)
	case !c.plain() || !b.settled(p) || p.forced || cfg.SlowCall > 0 || b.outage.Suspected():
		return b.runSlow(ctx, c)
	}
	var start time.Duration
	_, timed := ctx.Deadline()
	if timed = timed || b.outage.WantsLatency(); timed {
		start = b.now()
	}
	if c.at != nil {
		c.route = c.passing(b) // A queue further in needs to know of the breaker.
	}
	t, err := c.next(ctx)
	if err == nil && !timed {
		p.succeeded(ctx, b.now(), success{complete: true})
	} else {
		b.settle(ctx, breakerPermit{phase: p, start: start, timed: timed}, outcome{err: err, waited: t.waited})
	}
	return t, err
}

// settled reports whether p is closed, with no news to take in or pass on.
func (b *Breaker) settled(p *phase) bool {
	return p.state == StateClosed && b.fleet == nil && !b.news.waiting.Load()
}

// runSlow sends a patient call back to wait if its permit is revoked.
func (b *Breaker) runSlow(ctx context.Context, c call) (trace, error) {
	for {
		t, err := pass(ctx, c, b)
		if e := ours(err); e == nil || e.revokedBy != b || !c.scope.patient {
			return t, err
		}
	}
}

// A breakerPermit is for a call in a closed phase, or for a probe. With no phase,
// the call is not counted.
type breakerPermit struct {
	phase   *phase
	start   time.Duration
	timed   bool // The clock is most of the cost, so start is read only if it is needed.
	witness circuit.Witness
	probe   *probe
}

type probe struct {
	*circuit.Probe
	unclaim func()
}

func (b *Breaker) admit(ctx context.Context, a attempt) (breakerPermit, admission) {
	if p := b.phase.Load(); b.settled(p) {
		return b.admitClosed(ctx, p), admission{}
	}
	permit, result := b.admitNow(ctx, a)
	if result.refusal == nil || !a.patient || b.phase.Load().forced || b.observesOnly() {
		return permit, result
	}
	return b.admitPatiently(ctx, a, result.refusal)
}

func (b *Breaker) admitClosed(ctx context.Context, p *phase) (permit breakerPermit) {
	if p.forced {
		return permit
	}
	permit.phase = p
	if _, ok := ctx.Deadline(); ok || b.cfg.Load().SlowCall > 0 || b.outage.WantsLatency() {
		permit.start, permit.timed = b.now(), true
	}
	if b.outage.Suspected() {
		permit.witness = b.outage.Begin(b.now())
	}
	return permit
}

func (b *Breaker) admitPatiently(ctx context.Context, a attempt, refusal *Error) (permit breakerPermit, result admission) {
	waited, ok := a.wait(ctx, a.mayWait(ctx, 0), func(waiting context.Context) bool {
		waiting, cancel := context.WithCancel(waiting)
		defer cancel()
		defer b.onRevoke(func() {
			if b.phase.Load().forced {
				cancel()
			}
		})()
		refusal.Err = b.patient.wait(waiting, a.class(), func() bool {
			if cfg := b.cfg.Load(); cfg.Disabled || cfg.ObserveOnly {
				permit, result = breakerPermit{}, admission{} // An update has come during the wait.
			} else {
				permit, result = b.admitNow(ctx, a)
			}
			return result.refusal == nil || b.phase.Load().forced
		})
		return refusal.Err == nil
	})
	if !errors.Is(refusal.Err, errTooManyWaiting) {
		refusal.Err = ended(ctx)
	}
	if !ok {
		result = admission{refusal: refusal}
	}
	result.waited = waited
	return permit, result
}

func (b *Breaker) admitNow(ctx context.Context, a attempt) (breakerPermit, admission) {
	switch p, left := b.current(ctx); p.state {
	case StateClosed:
		return b.admitClosed(ctx, p), admission{}
	case StateHalfOpen:
		return b.admitProbe(ctx, a, p)
	default:
		return breakerPermit{}, admission{refusal: &Error{Reason: ErrBreakerOpen, RetryAfter: left}}
	}
}

func (b *Breaker) admitProbe(ctx context.Context, a attempt, p *phase) (breakerPermit, admission) {
	cfg := b.cfg.Load()
	if trial := p.trial.Admit(b.now(), a.probe); trial != nil {
		if unclaim, granted := b.claim(ctx, trial.Lease); granted {
			s := a.under(ctx)
			s.probe, s.probing = trial, cfg.Probes == 1
			return breakerPermit{phase: p, start: b.now(), timed: true, probe: &probe{trial, unclaim}}, admission{ctx: s}
		}
		p.trial.Finish(trial, b.now(), circuit.Undecided)
	} else if p.trial.AdmitNested(a.probe, !cfg.ObserveOnly) {
		return breakerPermit{}, admission{}
	}
	return breakerPermit{}, admission{refusal: &Error{Reason: ErrBreakerOpen}}
}

func (b *Breaker) probing(ctx context.Context) bool {
	p, _ := b.current(ctx)
	cfg := b.cfg.Load()
	return p.state == StateHalfOpen && !cfg.ObserveOnly && !cfg.Disabled
}

func (b *Breaker) observesOnly() bool { return b.cfg.Load().ObserveOnly }
func (*Breaker) queueName() string    { return label(ErrBreakerOpen) }

func (b *Breaker) settle(ctx context.Context, permit breakerPermit, o outcome) lease {
	p, cfg := permit.phase, b.cfg.Load()
	if p == nil {
		return nil
	}
	now := b.now()
	took := now - permit.start
	outcome, slow := Success, cfg.SlowCall > 0 && took >= cfg.SlowCall
	if o.err != nil {
		outcome = judge(ctx, o.err, took-o.waited, cfg.FairTime)
	} else if permit.timed {
		b.outage.Answered(took - o.waited)
	}

	switch {
	case permit.probe != nil:
		b.settleProbe(ctx, permit, now, outcome, slow)
	case outcome == Neutral:
		b.outage.Abandoned(permit.witness)
	case outcome == Failure:
		f := circuit.Failure{Witness: permit.witness, Repeat: scopeOf(ctx).repeat}
		if e, ok := as[*Error](o.err); ok && e.timedOutAfter > 0 {
			f.TimedOut = e.timedOutAfter
		} else if ended(ctx) != nil {
			f.TimedOut, f.ByCaller = took-o.waited, true
		}
		p.failed(ctx, now, slow, f)
	case o.lasting && !slow && b.doubt.PutsOff():
		b.outage.Abandoned(permit.witness)
		return answered{p}
	case o.lasting:
		p.succeeded(ctx, now, success{slow: slow})
		return counted{p}
	default:
		p.succeeded(ctx, now, success{slow: slow, complete: true})
	}
	return nil
}

func (b *Breaker) settleProbe(ctx context.Context, permit breakerPermit, now time.Duration, outcome Outcome, slow bool) {
	defer permit.probe.unclaim()
	result := circuit.Undecided
	if outcome == Success && !slow {
		result = circuit.Passed
	} else if outcome != Neutral {
		result = circuit.Failed
	}
	switch p := permit.phase; p.trial.Finish(permit.probe.Probe, now, result) {
	case circuit.Passed:
		b.conclude(ctx, p, b.closed())
	case circuit.Failed:
		b.conclude(ctx, p, b.opened(p, now, reasonProbeFailed))
	}
}

type success struct {
	slow     bool
	complete bool // Its result has been read, or there is none to read.
}

// succeeded counts a success in a closed phase.
func (p *phase) succeeded(ctx context.Context, now time.Duration, s success) {
	b := p.breaker
	if s.complete {
		b.doubt.Clear()
	}
	if cfg := b.cfg.Load(); cfg.outageOnly {
		b.outage.Succeeded(now, s.complete)
	} else if s.slow || !p.window.AddQuickly(now) {
		p.trip(ctx, now, cfg.trips(p.window.Add(now, false, s.slow)))
	}
}

func (p *phase) failed(ctx context.Context, now time.Duration, slow bool, f circuit.Failure) {
	b := p.breaker
	if cfg := b.cfg.Load(); !cfg.outageOnly {
		p.trip(ctx, now, cfg.trips(p.window.Add(now, true, slow)))
	} else if p == b.phase.Load() && b.outage.Failed(now, f, cfg.Window, cfg.ProbeTimeout) {
		p.trip(ctx, now, reasonOutage)
	}
}

// trip opens the breaker, if there is a reason to.
func (p *phase) trip(ctx context.Context, now time.Duration, reason string) {
	if reason != "" {
		p.breaker.conclude(ctx, p, p.breaker.opened(p, now, reason))
	}
}

// An answered result of Open counts when it ends, and a counted one has already
// counted as a success.
type (
	answered struct{ *phase }
	counted  struct{ *phase }
)

func (answered) lease() {}
func (counted) lease()  {}

func (r answered) resultEnded(ctx context.Context, err error) {
	if err == nil {
		r.succeeded(ctx, r.breaker.now(), success{complete: true})
	} else {
		r.failedLate(ctx, err)
	}
}

func (r counted) resultEnded(ctx context.Context, err error) {
	if b := r.breaker; err == nil {
		b.doubt.Clear()
		b.outage.Succeeded(b.now(), true)
	} else {
		r.failedLate(ctx, err)
	}
}

func (p *phase) failedLate(ctx context.Context, err error) {
	f := circuit.Failure{Late: true}
	if errors.Is(err, ErrTimeout) {
		f.TimedOut = p.breaker.cfg.Load().attemptTime
	}
	p.breaker.doubt.Raise()
	p.failed(ctx, p.breaker.now(), false, f)
}

func (b *Breaker) revoked(ctx context.Context, s *scope) *Error {
	p, left := b.current(ctx)
	if cfg := b.cfg.Load(); cfg.ObserveOnly || cfg.Disabled ||
		p.state == StateClosed || p.state == StateHalfOpen && p.trial.Runs(s.probe) {
		return nil
	}
	return &Error{Reason: ErrBreakerOpen, RetryAfter: left, revokedBy: b}
}

func (b *Breaker) onRevoke(wake func()) (stop func()) {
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
