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

	fairTime time.Duration // in New, the breaker's, if the user set that
}

// Validate reports each field that is out of range.
func (c AdaptiveLimitConfig) Validate() error {
	return check.TimeLimit("AdaptiveLimitConfig.Timeout", c.Timeout)
}

// AdaptiveLimit is an adaptive concurrency limit that sheds load: a bulkhead that
// finds its own size. It limits nothing until most calls have become slow. It then
// tests whether fewer calls in flight make them quicker, and if so holds the
// dependency at its capacity, at about one and a half times its own latency.
//
// Calls over the limit wait, by [Priority] and then by tenant in turn. A call waits
// for at most one Timeout over all its attempts, and only while its deadline leaves
// it twice the recent latency. A [Patient] call waits for as long as it takes. Up to
// 10,000 others may wait. While calls keep coming faster than they can be served,
// the newest go first. Once that has lasted for 2 s or a Timeout, the lowest priority
// waits for only four usual latencies, or 50 ms if that is more.
//
// A call that can wait no longer is refused only if there is evidence of overload,
// so a pause or a dependency that has merely become slower costs no call. A hedge
// never waits. A breaker's probe passes the limit, and so does a call nested in one
// that holds a permit, one at a time.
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
	c.fairTime = cmp.Or(c.fairTime, fairTimeOf(c.Timeout))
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

func (l *AdaptiveLimit) run(ctx context.Context, c call) (trace, error) {
	switch {
	case l.cfg.Disabled:
	case c.plain() && l.limiter.TryUntimed():
		defer l.limiter.ReleaseUntimed()
	default:
		return pass(ctx, c, l)
	}
	return c.next(ctx)
}

type limitPermit struct {
	overload.Permit
	loan *loan // set while there is a limit
}

func (l *AdaptiveLimit) admit(ctx context.Context, a attempt) (limitPermit, admission) {
	if l.limiter.TryUntimed() {
		return limitPermit{}, admission{}
	}
	p, ok := l.limiter.TryAcquire(repeats(a))
	if ok && !p.Limited {
		return limitPermit{Permit: p}, admission{}
	}

	var waited time.Duration
	own := new(loan)
	switch callers, _ := ctx.Value(loanKey{l.limiter}).(*loan); {
	case ok, a.hedge:
	case callers.take(): // It might otherwise wait for its caller's own permit.
		p, ok, own.from = l.limiter.Force(repeats(a)), true, callers
	case a.probing && !callers.open():
		p, ok = l.limiter.Force(repeats(a)), true
	default:
		p, waited, ok = l.wait(ctx, a)
	}
	if !ok {
		return limitPermit{}, admission{refusal: &Error{Reason: ErrOverloaded, Err: ended(ctx)}, waited: waited}
	}
	return limitPermit{p, own}, admission{waited: waited, ctx: context.WithValue(ctx, loanKey{l.limiter}, own)}
}

func (l *AdaptiveLimit) wait(ctx context.Context, a attempt) (p overload.Permit, waited time.Duration, ok bool) {
	if !l.cfg.ObserveOnly {
		limit := l.limiter.MayWait(int8(a.priority), l.cfg.Timeout-a.waited, timeLeft(ctx))
		waited, ok = a.wait(ctx, a.mayWait(ctx, limit), func(ctx context.Context) (ok bool) {
			p, ok = l.limiter.Wait(ctx, a.class(), repeats(a))
			return ok
		})
	}
	if !ok && ended(ctx) == nil && a.passed.revoked(ctx, a.scope) == nil {
		p, ok = l.limiter.Overflow(waited, repeats(a))
	}
	return p, waited, ok
}

// repeats leaves out a patient call, whose retry may be the only way to an answer.
func repeats(a attempt) bool { return a.repeat && !a.patient }

func (l *AdaptiveLimit) settle(ctx context.Context, p limitPermit, o outcome) lease {
	if p.loan != nil {
		p.loan.end()
	}
	result, atLeast := overload.Answered, time.Duration(0)
	if o.err != nil {
		result, atLeast = l.judge(ctx, o.err)
	}
	l.limiter.Release(p.Permit, result, atLeast)
	return nil
}

// judge tells what an attempt's error says about the load. A timeout counts only
// if the attempt ran for atLeast.
func (l *AdaptiveLimit) judge(ctx context.Context, err error) (_ overload.Outcome, atLeast time.Duration) {
	switch outcome := VerdictOf(err).Outcome; {
	case outcome == Success:
		return overload.Answered, 0
	case outcome == Neutral, errors.Is(ctx.Err(), context.Canceled):
		return overload.Abandoned, 0
	case errors.Is(err, ErrTimeout):
		return overload.TimedOut, 0
	case ended(ctx) != nil: // Impatient callers must not get others refused.
		return overload.TimedOut, l.cfg.fairTime
	default: // A failure that comes this late is probably the client's own timeout.
		return overload.TimedOut, l.cfg.Timeout - l.cfg.Timeout/10
	}
}

func (l *AdaptiveLimit) observesOnly() bool { return l.cfg.ObserveOnly }
func (*AdaptiveLimit) queueName() string    { return label(ErrOverloaded) }
func (l *AdaptiveLimit) describe(s *Stats)  { s.AdaptiveLimit = l.Usage() }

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
