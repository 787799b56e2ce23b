package brace

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// LimiterConfig configures a [Limiter].
type LimiterConfig struct {
	// Timeout is how long callers wait for an attempt. The limiter does not
	// enforce it, but keeps answers within it. Default 5 s; in [New], the time
	// that an attempt gets.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// ObserveOnly reports what it would refuse, but refuses nothing.
	ObserveOnly bool `json:"observe_only" yaml:"observe_only"`
	// Disabled passes every call straight through.
	Disabled bool `json:"disabled" yaml:"disabled"`
}

// Validate reports each field that is out of range.
func (c LimiterConfig) Validate() error {
	return notNegative("LimiterConfig.Timeout", c.Timeout)
}

// Limiter is a bulkhead that finds its own size. It limits nothing while calls
// finish in time, and holds an overloaded dependency at its capacity.
type Limiter struct {
	cfg  LimiterConfig
	born time.Time

	mu                 sync.Mutex
	roundEnd           time.Duration
	inFlight, limit    int
	admitted, answered int
}

// NewLimiter returns an adaptive concurrency limit. It panics if cfg is not valid.
func NewLimiter(cfg LimiterConfig) *Limiter {
	must(cfg.Validate())
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	return &Limiter{cfg: cfg, born: time.Now()}
}

// Do runs fn, or fails with [ErrOverloaded].
func (l *Limiter) Do(ctx context.Context, fn func(context.Context) error) error {
	return l.run(ctx, begin(ctx, fn))
}

func (l *Limiter) run(ctx context.Context, c call) error {
	if l.cfg.Disabled {
		return c.next(ctx)
	}
	if !l.acquire(time.Since(l.born)) {
		if !l.cfg.ObserveOnly {
			return c.refuse(ctx, &Error{Reason: ErrOverloaded})
		}
		c.reporter().emit(ctx, Event{Kind: EventWouldRefuse, Reason: label(ErrOverloaded)})
		return c.next(ctx)
	}
	answered := false
	defer func() { l.release(answered) }()
	err := c.next(ctx)
	answered = err == nil || !isTimeout(err)
	return err
}

func (l *Limiter) acquire(now time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now >= l.roundEnd {
		distress := l.inFlight > l.admitted
		if l.limit = 0; distress {
			l.limit = l.answered + 4
		}
		l.roundEnd, l.admitted, l.answered = now+l.cfg.Timeout/2, 0, 0
	}
	if l.limit > 0 && l.inFlight >= l.limit {
		return false
	}
	l.inFlight++
	l.admitted++
	return true
}

func (l *Limiter) release(answered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight--
	if answered {
		l.answered++
	}
}

// Usage returns the calls in flight, and the limit while there is one.
func (l *Limiter) Usage() Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Usage{InUse: l.inFlight, Limit: l.limit}
}
