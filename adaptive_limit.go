package brace

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/overload"
	"github.com/brace-go/brace/internal/validate"
)

// AdaptiveLimitConfig configures an [AdaptiveLimit].
type AdaptiveLimitConfig struct {
	// Timeout is how long callers wait for an attempt. The limit does not enforce
	// it, but keeps answers within it, and lets a call wait for at most as long.
	// Default 5 s; in [New], the time that an attempt gets.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// ObserveOnly reports each call that it would refuse, but lets all pass at once.
	// It cannot then test for a queue, so it reports little until calls time out.
	ObserveOnly bool `json:"observe_only" yaml:"observe_only"`
	// Disabled passes every call straight through.
	Disabled bool `json:"disabled" yaml:"disabled"`
}

// Validate reports each field that is out of range.
func (c AdaptiveLimitConfig) Validate() error {
	return check.TimeLimit("AdaptiveLimitConfig.Timeout", c.Timeout)
}

// AdaptiveLimit is an adaptive concurrency limit that sheds load: a bulkhead that
// finds its own size. It limits nothing until even the quickest calls keep getting
// slower as more are in flight, or calls time out at the end of a queue. It then holds
// the quickest calls at twice the usual latency. If fewer calls in flight make none
// quicker, the dependency is merely slower, and the limit is lifted.
//
// Calls over the limit wait, by [Priority], then by tenant in turn, then in order. A call
// waits for at most one Timeout over all its attempts, and only while its deadline leaves
// it time to finish. A [Patient] call waits for as long as it takes. Up to 10,000 others
// may wait. Once a call has waited all of its time, the newest go first. Once that has
// lasted for two Timeouts, the lowest priority waits for only 16 usual latencies.
//
// A hedge never waits. A breaker's only probe passes the limit, and so does a call nested
// in one that holds a permit, one at a time. After two Timeouts in which no call began or
// ended, the limit is forgotten.
type AdaptiveLimit struct {
	cfg     AdaptiveLimitConfig
	limiter *overload.Limiter
}

// NewAdaptiveLimit returns an adaptive concurrency limit. It panics if cfg is not valid.
func NewAdaptiveLimit(cfg AdaptiveLimitConfig) *AdaptiveLimit {
	validate.Must(cfg.Validate())
	cfg = cfg.withDefaults()
	return &AdaptiveLimit{cfg, overload.NewLimiter(cfg.Timeout)}
}

func (c AdaptiveLimitConfig) withDefaults() AdaptiveLimitConfig {
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	return c
}

// with returns a limit of new settings that shares what l has learned. l may be nil.
func (l *AdaptiveLimit) with(cfg AdaptiveLimitConfig) *AdaptiveLimit {
	if l == nil {
		return NewAdaptiveLimit(cfg)
	}
	cfg = cfg.withDefaults()
	l.limiter.SetTimeout(cfg.Timeout)
	return &AdaptiveLimit{cfg, l.limiter}
}

// Do runs fn, or fails with [ErrOverloaded].
func (l *AdaptiveLimit) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, l, fn)
}

func (l *AdaptiveLimit) self() (Policy, *reporter) { return l, nil }

func (l *AdaptiveLimit) run(ctx context.Context, c *call) *result {
	if l.cfg.Disabled {
		return c.next(ctx)
	}
	if c.needsRunner() || !l.limiter.TryUntimed() {
		return pass(ctx, c, l)
	}
	defer l.limiter.Release(overload.Permit{}, overload.Unknown)
	return c.inner().run(ctx, c)
}

type limitPermit struct {
	overload.Permit
	loan *loan // set while there is a limit
}

func (l *AdaptiveLimit) admit(ctx context.Context, c *call) (limitPermit, *admission) {
	p, ok := l.limiter.TryAcquire()
	if ok && !p.Limited {
		return limitPermit{Permit: p}, nil
	}

	own := new(loan)
	var refusal *Error
	switch callers, _ := ctx.Value(loanKey{l.limiter}).(*loan); {
	case ok:
	case !c.hedge && callers.take(): // It might otherwise wait for its caller's own permit.
		p, own.from = l.limiter.Force(), callers
	case c.probe && !callers.open(), l.cfg.ObserveOnly && !l.limiter.Proven():
		p = l.limiter.Force()
	case l.cfg.ObserveOnly:
		refusal = &Error{Reason: ErrOverloaded}
	default:
		limit := l.limiter.MayWait(int8(c.caller.priority), l.cfg.Timeout-c.waited, timeLeft(ctx))
		refusal = c.wait(ctx, ErrOverloaded, limit, func(ctx context.Context) (err error) {
			p, err = l.limiter.Wait(ctx, c.class())
			return err
		})
	}
	if refusal != nil {
		return limitPermit{}, c.admit(admission{refusal: refusal, observeOnly: l.cfg.ObserveOnly})
	}
	return limitPermit{p, own}, c.admit(admission{queue: ErrOverloaded, ctx: context.WithValue(ctx, loanKey{l.limiter}, own)})
}

func (l *AdaptiveLimit) settle(_ context.Context, c *call, p limitPermit, r *result) lease {
	if p.loan != nil {
		p.loan.end()
	}
	switch {
	case r.lasting && c.hold.occupies.Load():
		return lease{permit: &occupiedPermit{l.limiter, p.Permit, c.hold}}
	case r.Outcome == Success:
		l.limiter.Release(p.Permit, overload.Answered)
	case (r.timedOut || r.cutShort) && !r.isolated:
		l.limiter.Release(p.Permit, overload.Unanswered)
		// In an overload a timeout says little of the request, and its retry will wait its turn here.
		if c.caller.patient && l.Usage().Limit > 0 {
			r.contended, r.freeRetry = true, true
		}
	default:
		l.limiter.Release(p.Permit, overload.Unknown)
	}
	return lease{}
}

// An occupiedPermit is that of a result which keeps the dependency busy.
type occupiedPermit struct {
	limiter *overload.Limiter
	permit  overload.Permit
	hold    *hold
}

func (p *occupiedPermit) free() {
	switch {
	case !errors.Is(p.hold.attempt.Err(), context.DeadlineExceeded):
		p.limiter.Release(p.permit, overload.Answered)
	case p.hold.until != nil: // It was meant to outlast its attempt, so it has not timed out.
		p.limiter.Release(p.permit, overload.Unknown)
	default:
		p.limiter.Release(p.permit, overload.Unanswered)
	}
}

// Usage returns the calls in flight and waiting, and the limit while there is one.
func (l *AdaptiveLimit) Usage() Usage {
	inFlight, waiting, limit := l.limiter.Usage()
	return Usage{InUse: inFlight, Waiting: waiting, Limit: limit}
}

// A loan lets a call that holds a permit lend it to one nested call at a time.
type loan struct {
	taken, over atomic.Bool
	from        *loan // set if the permit is itself borrowed
}

type loanKey struct{ limiter *overload.Limiter }

func (n *loan) open() bool { return n != nil && !n.over.Load() }
func (n *loan) take() bool { return n.open() && !n.taken.Swap(true) }

func (n *loan) end() {
	n.over.Store(true)
	if n.from != nil {
		n.from.taken.Store(false)
	}
}
