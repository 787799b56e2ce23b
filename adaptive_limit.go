package brace

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/adaptive"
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
	return notNegative("AdaptiveLimitConfig.Timeout", c.Timeout)
}

// AdaptiveLimit is a bulkhead that finds its own size. It limits nothing until most
// calls have become slow, and then holds the dependency at its capacity.
//
// Until the limit proves to be needed, it only delays calls, up to 10,000 of them,
// and lets those pass that cannot wait; so a pause costs no call. After that, eight
// may wait and the rest are refused at once. An attempt waits at most three
// Timeouts, and only while its deadline leaves it a whole Timeout.
type AdaptiveLimit struct {
	cfg       AdaptiveLimitConfig
	limit     *adaptive.Limit
	forHedges bool
}

// NewAdaptiveLimit returns an adaptive concurrency limit. It panics if cfg is not valid.
func NewAdaptiveLimit(cfg AdaptiveLimitConfig) *AdaptiveLimit {
	must(cfg.Validate())
	timeout := cmp.Or(cfg.Timeout, defaultTimeout)
	return &AdaptiveLimit{cfg: cfg, limit: adaptive.New(timeout, cmp.Or(cfg.fairTime, fairTimeOf(timeout)))}
}

// Do runs fn, or fails with [ErrOverloaded].
func (l *AdaptiveLimit) Do(ctx context.Context, fn func(context.Context) error) error {
	return l.run(ctx, begin(ctx, fn))
}

func (l *AdaptiveLimit) run(ctx context.Context, c call) error {
	if l.cfg.Disabled {
		return c.next(ctx)
	}
	repeat := l.forHedges || (c.scope.retries > 0 && passed[*Retry](c))
	ticket, ok := l.limit.Acquire(repeat)
	if !ok {
		return l.overLimit(ctx, c, repeat)
	}
	return l.attempt(ctx, c, ticket)
}

// overLimit finds a place for a call that did not get one at once, or refuses it.
func (l *AdaptiveLimit) overLimit(ctx context.Context, c call, repeat bool) error {
	var ticket adaptive.Ticket
	var ok bool
	switch callers, _ := ctx.Value(placeIn{l.limit}).(*place); {
	case l.forHedges:
	case callers.borrow(): // a nested call might wait for that very place
		defer callers.giveBack()
		ticket, ok = l.limit.Pass(repeat), true
	case !callers.held() && c.isLoneProbe(ctx):
		ticket, ok = l.limit.Pass(repeat), true // every other call is refused until it ends
	case l.cfg.ObserveOnly:
		ticket, ok = l.limit.PassInGrace(repeat)
	default:
		ticket, ok = l.limit.Wait(ctx, repeat)
	}
	if !ok {
		return l.refuse(ctx, c)
	}
	return l.attempt(ctx, c, ticket)
}

func (l *AdaptiveLimit) attempt(ctx context.Context, c call, ticket adaptive.Ticket) error {
	result := adaptive.Abandoned // stays so if fn panics
	defer func() { l.limit.Release(ctx, ticket, result) }()
	if ticket.Limited() {
		held := new(place)
		defer held.leave()
		ctx = context.WithValue(ctx, placeIn{l.limit}, held)
	}
	err := c.next(ctx)
	result = adaptive.Answered
	if err != nil {
		result = resultOf(ctx, err)
	}
	return err
}

// A place is what a call holds in a limit. It can lend it to one nested call at a time.
type place struct{ lent, left atomic.Bool }

type placeIn struct{ limit *adaptive.Limit }

func (p *place) held() bool   { return p != nil && !p.left.Load() }
func (p *place) borrow() bool { return p.held() && !p.lent.Swap(true) }
func (p *place) giveBack()    { p.lent.Store(false) }
func (p *place) leave()       { p.left.Store(true) }

func (l *AdaptiveLimit) refuse(ctx context.Context, c call) error {
	if !l.cfg.ObserveOnly {
		return c.refuse(ctx, &Error{Reason: ErrOverloaded, Err: ctx.Err()})
	}
	c.reporter().emit(ctx, Event{Kind: EventWouldRefuse, Reason: label(ErrOverloaded)})
	return c.next(ctx)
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
