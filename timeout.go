package brace

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/quantile"
	"github.com/brace-go/brace/internal/validate"
)

const defaultTimeout = 5 * time.Second

// Timeout bounds one attempt. The limit shows in the attempt's ctx.Deadline.
// It is cooperative: an fn that ignores its context runs on, and Do waits.
type Timeout struct {
	fixed    time.Duration
	adaptive *adaptiveTimeout // nil for a fixed timeout
}

// NewTimeout returns a timeout of d. It panics unless d is positive.
func NewTimeout(d time.Duration) *Timeout {
	validate.Must(check.Want(d > 0, "NewTimeout's duration", d, "more than 0"))
	return &Timeout{fixed: d}
}

// Duration returns the time that the next attempt will get.
func (t *Timeout) Duration() time.Duration {
	if t.adaptive != nil {
		return t.adaptive.current()
	}
	return t.fixed
}

// Do runs fn with a time limit. If fn fails once that has passed, the error
// matches [ErrTimeout] too.
func (t *Timeout) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, t, fn)
}

func (t *Timeout) self() (Policy, *reporter) { return t, nil }

func (t *Timeout) run(parent context.Context, c *call) *result {
	limit, start := t.Duration(), time.Now()
	ctx, cancel := context.WithDeadline(parent, start.Add(limit))
	defer c.endContext(cancel)

	r := c.inner().run(ctx, c)
	switch {
	case r.Outcome != Success:
		r.ranOut(parent)
		if expiredAlone(ctx, parent) {
			t.expired(parent, c, r, limit)
		}
	case t.adaptive != nil:
		t.adaptive.answered(time.Since(start))
	}
	return r
}

func (t *Timeout) expired(ctx context.Context, c *call, r *result, limit time.Duration) {
	if t.adaptive != nil {
		t.adaptive.timedOut(limit)
	}
	c.reporter.emit(ctx, Event{Kind: EventTimeout, Attempt: c.retries + 1, Duration: limit, Err: r.err})
	r.err = explain(c.reporter, ErrTimeout, r.err)
}

// with returns a timeout of new settings that knows the latencies that t does. t
// may be nil.
func (t *Timeout) with(fixed time.Duration, cfg AdaptiveTimeoutConfig) *Timeout {
	if cfg == (AdaptiveTimeoutConfig{}) {
		return NewTimeout(fixed)
	}
	next := NewAdaptiveTimeout(cfg)
	if t != nil && t.adaptive != nil {
		next.adaptive.p99 = t.adaptive.p99
	}
	return next
}

// expiredAlone reports whether ctx ran out on its own deadline, not its
// parent's. It looks at the contexts since clients disagree on the error.
func expiredAlone(ctx, parent context.Context) bool {
	own, _ := ctx.Deadline()
	if inherited, ok := parent.Deadline(); ok && !own.Before(inherited) {
		return false
	}
	return errors.Is(ended(ctx), context.DeadlineExceeded)
}

// AdaptiveTimeoutConfig configures a [Timeout] that follows the dependency's
// p99 latency.
type AdaptiveTimeoutConfig struct {
	// Floor is the shortest timeout. Required.
	Floor time.Duration `json:"floor" yaml:"floor"`
	// Ceiling is the longest timeout, and the one in force for the first 100
	// answers. Required, except in [New], where the default is Config.Timeout.
	Ceiling time.Duration `json:"ceiling" yaml:"ceiling"`
	// Multiplier times the p99 is the timeout; from 1.5 to 3. Default 2.
	Multiplier float64 `json:"multiplier" yaml:"multiplier"`
}

// Validate reports each field that is out of range.
func (c AdaptiveTimeoutConfig) Validate() error {
	return errors.Join(
		check.Want(c.Floor > 0, "AdaptiveTimeoutConfig.Floor", c.Floor, "more than 0"),
		check.Want(c.Ceiling != 0, "AdaptiveTimeoutConfig.Ceiling", c.Ceiling, "more than 0"),
		check.TimeLimit("AdaptiveTimeoutConfig.Ceiling", c.Ceiling),
		check.AtMost("AdaptiveTimeoutConfig.Floor", c.Floor, "Ceiling", c.Ceiling),
		check.Want(c.Multiplier == 0 || (c.Multiplier >= 1.5 && c.Multiplier <= 3),
			"AdaptiveTimeoutConfig.Multiplier", c.Multiplier, "0 (the default) or from 1.5 to 3"),
	)
}

// NewAdaptiveTimeout returns a timeout that is a multiple of the p99 of about
// the last 2,000 answers. An attempt that timed out counts as lasting its limit, so
// the timeout cannot ratchet down, and rises if the dependency stays slower. It panics if cfg is not valid.
func NewAdaptiveTimeout(cfg AdaptiveTimeoutConfig) *Timeout {
	validate.Must(cfg.Validate())
	cfg.Multiplier = cmp.Or(cfg.Multiplier, 2)
	return &Timeout{adaptive: &adaptiveTimeout{cfg: cfg, p99: quantile.New(0.99)}}
}

type adaptiveTimeout struct {
	cfg    AdaptiveTimeoutConfig
	p99    *quantile.Estimator
	streak atomic.Int64 // timeouts since the last answer
}

func (a *adaptiveTimeout) current() time.Duration {
	p99, ok := a.p99.Value()
	if scaled := float64(p99) * a.cfg.Multiplier; ok && scaled < float64(a.cfg.Ceiling) {
		return max(time.Duration(scaled), a.cfg.Floor)
	}
	return a.cfg.Ceiling
}

// answered is not told of quick failures, which would drag the timeout down.
func (a *adaptiveTimeout) answered(took time.Duration) {
	a.streak.Store(0)
	a.p99.Add(took, 1)
}

// timedOut counts the attempt as lasting its limit. Leaving it out would cut
// off the tail and ratchet the timeout down. Timeouts in a row weigh more, so
// that a breaker's few probes can lift the limit to a new, slower normal.
func (a *adaptiveTimeout) timedOut(limit time.Duration) {
	a.p99.Add(limit, 1<<min(a.streak.Add(1)-1, 5))
}
