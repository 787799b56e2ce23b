package brace

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/adaptive"
	"github.com/brace-go/brace/internal/validate"
)

// AdaptiveLimitConfig configures an [AdaptiveLimit].
type AdaptiveLimitConfig struct {
	// Timeout is how long callers wait for an attempt. The limit does not
	// enforce it, but keeps answers within it, or within callers' deadlines if those
	// are shorter. Default 5 s; in [New], the time that an attempt gets.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// ObserveOnly reports each call that it would refuse, but lets all pass.
	ObserveOnly bool `json:"observe_only" yaml:"observe_only"`
	// Disabled passes every call straight through.
	Disabled bool `json:"disabled" yaml:"disabled"`

	fairTime time.Duration // in New, the breaker's, if the user set that
}

// Validate reports each field that is out of range.
func (c AdaptiveLimitConfig) Validate() error {
	return check.TimeLimit("AdaptiveLimitConfig.Timeout", c.Timeout)
}

// AdaptiveLimit is a bulkhead that finds its own size. It limits nothing until most
// calls have become slow, and then holds the dependency at its capacity.
//
// Until the limit proves to be needed, it only delays calls, up to 10,000 of them,
// and lets those pass that cannot wait; so a pause costs no call. After that, eight
// may wait and the rest are refused at once. An attempt waits at most three
// Timeouts, and only while its deadline leaves it a whole Timeout.
type AdaptiveLimit struct {
	cfg   AdaptiveLimitConfig
	limit *adaptive.Limit
}

// NewAdaptiveLimit returns an adaptive concurrency limit. It panics if cfg is not valid.
func NewAdaptiveLimit(cfg AdaptiveLimitConfig) *AdaptiveLimit {
	validate.Must(cfg.Validate())
	timeout := cmp.Or(cfg.Timeout, defaultTimeout)
	return &AdaptiveLimit{cfg: cfg, limit: adaptive.New(timeout, cmp.Or(cfg.fairTime, fairTimeOf(timeout)))}
}

// Do runs fn, or fails with [ErrOverloaded].
func (l *AdaptiveLimit) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, l, fn)
}

// with returns a limit of new settings that shares what l has learned. l may be nil.
func (l *AdaptiveLimit) with(cfg AdaptiveLimitConfig) *AdaptiveLimit {
	if l == nil {
		return NewAdaptiveLimit(cfg)
	}
	return &AdaptiveLimit{cfg, l.limit}
}

func (l *AdaptiveLimit) run(ctx context.Context, c call) (trace, error) {
	if l.cfg.Disabled {
		return c.next(ctx)
	}
	return pass(ctx, c, l)
}

type limitPermit struct {
	ticket adaptive.Ticket
	held   *place
}

func (l *AdaptiveLimit) admit(ctx context.Context, a attempt) (p limitPermit, result admission) {
	var ok bool
	var borrowed *place
	if p.ticket, ok = l.limit.Acquire(a.repeat); !ok {
		switch callers, _ := ctx.Value(placeIn{l.limit}).(*place); {
		case a.hedge:
		case callers.borrow(): // A nested call might wait for that very place.
			p.ticket, ok, borrowed = l.limit.Pass(a.repeat), true, callers
		case !callers.held() && a.probing:
			p.ticket, ok = l.limit.Pass(a.repeat), true
		case l.cfg.ObserveOnly:
			p.ticket, ok = l.limit.PassInGrace(a.repeat)
		default:
			result.waited, ok = a.wait(ctx, forever, func(ctx context.Context) (ok bool) {
				p.ticket, ok = l.limit.Wait(ctx, a.repeat)
				return ok
			})
		}
	}
	if !ok {
		result.refusal = &Error{Reason: ErrOverloaded, Err: ctx.Err()}
	} else if p.ticket.Limited() || borrowed != nil {
		p.held = &place{borrowed: borrowed}
		result.ctx = context.WithValue(ctx, placeIn{l.limit}, p.held)
	}
	return p, result
}

func (l *AdaptiveLimit) settle(ctx context.Context, p limitPermit, o outcome) lease {
	if p.held != nil {
		p.held.leave()
	}
	l.limit.Release(ctx, p.ticket, resultOf(ctx, o.err))
	return nil
}

func (l *AdaptiveLimit) observesOnly() bool { return l.cfg.ObserveOnly }
func (l *AdaptiveLimit) describe(s *Stats)  { s.AdaptiveLimit = l.Usage() }

// A place is what a call holds in a limit. It can lend it to one nested call at a time.
type place struct {
	lent, left atomic.Bool
	borrowed   *place
}

type placeIn struct{ limit *adaptive.Limit }

func (p *place) held() bool   { return p != nil && !p.left.Load() }
func (p *place) borrow() bool { return p.held() && !p.lent.Swap(true) }

func (p *place) leave() {
	p.left.Store(true)
	if p.borrowed != nil {
		p.borrowed.lent.Store(false)
	}
}

// resultOf tells what an attempt's error says about the dependency's load.
func resultOf(ctx context.Context, err error) adaptive.Result {
	switch outcome := VerdictOf(err).Outcome; {
	case outcome == Success:
		return adaptive.Answered
	case outcome == Neutral, errors.Is(ctx.Err(), context.Canceled):
		return adaptive.Abandoned
	case errors.Is(err, ErrTimeout):
		return adaptive.TimedOut
	case ended(ctx) != nil:
		return adaptive.Expired
	default:
		return adaptive.Failed
	}
}

// Usage returns the calls in flight and waiting, and the limit while there is one.
func (l *AdaptiveLimit) Usage() Usage {
	inFlight, waiting, limit := l.limit.Usage()
	return Usage{InUse: inFlight, Waiting: waiting, Limit: limit}
}
