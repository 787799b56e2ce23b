package circuit

import (
	"context"
	"time"
)

// A Request is an attempt that asks to pass.
type Request struct {
	Repeat  bool // It is a retry or a hedge.
	Hedge   bool
	Patient bool
	Timed   bool // The caller will ask how long it took.
}

// A Permit lets one attempt pass. Its zero value is not counted.
type Permit struct {
	phase     *phase
	successes uint64 // before it began
	start     time.Duration
	// Probe is set for a probe or a sample. The attempt's context must be given to [Within].
	Probe *Probe
}

// Took returns how long a timed attempt has taken.
func (p Permit) Took() time.Duration {
	if p.phase == nil {
		return 0
	}
	return p.phase.breaker.now() - p.start
}

// AdmitIfClosed is Admit for the usual case, in which a permit holds nothing and need
// not be settled. It reports false if Admit must decide.
func (b *Breaker) AdmitIfClosed(timed bool) (_ Permit, ok bool) {
	p := b.phase.Load()
	if p.State != Closed || p.Forced || b.fleet != nil || b.news.waiting.Load() {
		return Permit{}, false
	}
	return b.permit(p, nil, timed), true
}

// Admit gives a permit, or says how long to stay away, if that is known.
func (b *Breaker) Admit(ctx context.Context, r Request) (_ Permit, retryAfter time.Duration, ok bool) {
	p, retryAfter := b.current(ctx)
	switch {
	case p.Forced:
		return Permit{}, 0, p.State == Closed
	case p.State == Closed:
		return b.permit(p, nil, r.Timed), 0, true
	case r.Hedge: // It would pass for a call that is nested in its own attempt.
		return Permit{}, retryAfter, false
	case p.State == HalfOpen:
		permit, ok := b.admitProbe(ctx, p)
		return permit, 0, ok
	case !p.sampling:
		return Permit{}, retryAfter, false
	}
	// A sample could not succeed without the calls that are nested in it.
	if outer := probeOf(ctx); !outer.samples(p) {
		if retryAfter, ok = b.outage.sample(b.now(), r); !ok {
			return Permit{}, retryAfter, false
		}
	}
	return b.permit(p, &Probe{outer: probeOf(ctx), sampled: p}, r.Timed), 0, true
}

// permit reads the clock only if it must, since that is most of the cost.
func (b *Breaker) permit(p *phase, probe *Probe, timed bool) Permit {
	permit := Permit{phase: p, successes: b.outage.successes.Load(), Probe: probe}
	if timed {
		permit.start = b.now()
	}
	return permit
}

func (b *Breaker) admitProbe(ctx context.Context, p *phase) (_ Permit, ok bool) {
	outer := probeOf(ctx)
	probe := p.trial.Admit(b.now(), outer)
	if probe == nil {
		return Permit{Probe: outer}, p.trial.AdmitNested(outer, b.settings.Load().Enforcing)
	}
	if probe.unclaim, ok = b.claim(ctx, probe.lease); !ok {
		p.trial.Finish(probe, b.now(), Undecided)
		return Permit{}, false
	}
	return b.permit(p, probe, true), true
}

// Revokes reports whether an attempt that has passed, and has been waiting since, must
// not go on. probe is that of its permit.
func (b *Breaker) Revokes(ctx context.Context, probe *Probe) (retryAfter time.Duration, revoked bool) {
	p, left := b.current(ctx)
	stillGood := p.State == Closed || probe.samples(p) || (p.State == HalfOpen && p.trial.Runs(probe))
	return left, !stillGood && b.settings.Load().Enforcing
}

// Refusing reports whether the breaker lets only probes or samples through. It takes no lock.
func (b *Breaker) Refusing() bool {
	return b.phase.Load().State != Closed && b.settings.Load().Enforcing
}

// An Ending is how an attempt ended.
type Ending struct {
	Result  Result
	Repeat  bool
	Slow    bool
	Lasting bool // It passed, and its result is still to be read.
}

// Settle takes a permit back. After a lasting result, it may return a watch to be told of its end.
func (b *Breaker) Settle(ctx context.Context, permit Permit, e Ending) Watch {
	switch p := permit.phase; {
	case p == nil:
	case p.trial != nil:
		b.settleProbe(ctx, permit, e)
	case e.Result == Failed:
		p.failed(ctx, permit.successes, e)
	case e.Result == Undecided:
	case !e.Lasting:
		b.doubt.clear()
		p.passed(ctx, e.Slow)
	case !e.Slow && b.doubt.putsOff():
		return uncounted{p}
	default:
		p.passed(ctx, e.Slow)
		return counted{p}
	}
	return nil
}

func (b *Breaker) settleProbe(ctx context.Context, permit Permit, e Ending) {
	defer permit.Probe.unclaim()
	if e.Result == Passed && e.Slow {
		e.Result = Failed
	}
	p, now := permit.phase, b.now()
	switch p.trial.Finish(permit.Probe, now, e.Result) {
	case Passed:
		b.conclude(ctx, p, b.closed())
	case Failed:
		b.conclude(ctx, p, b.opened(p, now, reasonProbeFailed))
	}
}

// passed counts a success. One from any phase ends an outage.
func (p *phase) passed(ctx context.Context, slow bool) {
	b := p.breaker
	if s := b.settings.Load(); s.Outage || p.sampling {
		b.outage.reset()
		if b.phase.Load().sampling {
			b.current(ctx)
		}
	} else if now := b.now(); slow || !p.window.AddQuickly(now) {
		p.trip(ctx, now, s.trips(p.window.Add(now, false, slow)))
	}
}

func (p *phase) failed(ctx context.Context, successes uint64, e Ending) {
	b := p.breaker
	s, now := b.settings.Load(), b.now()
	switch {
	case !s.Outage && !p.sampling:
		p.trip(ctx, now, s.trips(p.window.Add(now, true, e.Slow)))
	case b.outage.fail(now, successes, e.Repeat, s.memory()) && !p.sampling:
		p.trip(ctx, now, reasonOutage)
	}
}

// trip opens the breaker, if there is a reason to.
func (p *phase) trip(ctx context.Context, now time.Duration, reason string) {
	if reason != "" {
		p.breaker.conclude(ctx, p, p.breaker.opened(p, now, reason))
	}
}
