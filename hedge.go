package brace

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/brace-go/brace/internal/quantile"
	"github.com/brace-go/brace/internal/race"
	"github.com/brace-go/brace/internal/validate"
)

// HedgerConfig configures a [Hedger].
type HedgerConfig struct {
	// Delay is how long to wait for an answer before sending another copy. With
	// Quantile it is the least delay. Default: Quantile alone decides.
	Delay time.Duration `json:"delay" yaml:"delay"`
	// Quantile makes the delay follow this quantile of recent latencies, once 100
	// have been seen. Default 0.95, unless Delay is set.
	Quantile float64 `json:"quantile" yaml:"quantile"`
	// MaxHedges is how many copies may follow the first; at most 10. Default 1.
	MaxHedges int `json:"max_hedges" yaml:"max_hedges"`
	// Budget limits hedges across calls. Default: one of its own, with a Ratio
	// of 0.1.
	Budget *Budget `json:"-" yaml:"-"`
}

// Validate reports each field that is out of range.
func (c HedgerConfig) Validate() error {
	return errors.Join(
		check.Duration("HedgerConfig.Delay", c.Delay),
		check.Want(c.Quantile >= 0 && c.Quantile < 1, "HedgerConfig.Quantile", c.Quantile, "0 (the default) or more, and less than 1"),
		check.Want(c.MaxHedges >= 0 && c.MaxHedges <= 10, "HedgerConfig.MaxHedges", c.MaxHedges, "0 (the default) to 10"),
	)
}

// A Hedger holds what [Hedge] learns across calls. Keep one for each kind of call.
type Hedger struct {
	cfg     HedgerConfig
	latency *quantile.Estimator // nil for a fixed delay
}

// NewHedger returns a hedger. It panics if cfg is not valid.
func NewHedger(cfg HedgerConfig) *Hedger {
	validate.Must(cfg.Validate())
	cfg.MaxHedges = cmp.Or(cfg.MaxHedges, 1)
	if cfg.Budget == nil {
		cfg.Budget = NewBudget(BudgetConfig{Ratio: 0.1})
	}
	h := &Hedger{cfg: cfg}
	if cfg.Quantile > 0 || cfg.Delay == 0 {
		h.latency = quantile.New(cmp.Or(cfg.Quantile, 0.95))
	}
	return h
}

// Hedge is [Open] for reads with a slow tail: when an attempt is slow, it runs
// fn again beside it, takes the first answer and cancels the rest. fn runs on
// other goroutines, and must be safe to run several times at once. Results that
// lose go to discard, which may be nil.
//
// The copies share their attempt's timeout and idempotency key, and fail as
// one, so retries do not multiply. Each must pass the breaker, rate limit and
// bulkheads that the attempt passed, and never waits at one; a hedge that is
// refused costs no budget. Policies of your own see only the attempt. Each copy
// has its own [Endpoint].
//
// Call release when done with the result. It waits for the cancelled copies. A
// panic in any copy reaches the goroutine that called Hedge or release.
func Hedge[T any](ctx context.Context, p Policy, h *Hedger, fn func(context.Context) (T, error),
	discard func(T),
) (v T, release func(), err error) {
	var last *race.Race[T]
	returned := false
	defer func() {
		if !returned {
			last.Abandon()
		}
	}()

	v, releaseAttempt, err := open(ctx, p, true, func(ctx context.Context) (T, error) {
		last.Abandon()
		last = race.New(1+h.cfg.MaxHedges, discard)
		return hedgeAttempt(ctx, h, last, fn)
	})
	if err != nil {
		return v, releaseAttempt, err
	}
	returned = true
	return v, func() {
		defer releaseAttempt()
		last.End()
	}, nil
}

func hedgeAttempt[T any](ctx context.Context, h *Hedger, r *race.Race[T], fn func(context.Context) (T, error)) (T, error) {
	start, s := time.Now(), scopeOf(ctx)
	r.Start(ctx, endingVisit(s, fn))

	var due <-chan time.Time
	delay, known := h.delay()
	if known && !s.atMostOnce {
		ticker := time.NewTicker(delay)
		defer ticker.Stop()
		due = ticker.C
	}
	for hedges := 0; !r.Wait(due, s.route.isAnswer); hedges++ {
		switch {
		case hedges == h.cfg.MaxHedges || ctx.Err() != nil:
			due = nil
		case h.cfg.Budget.spend():
			r.Start(ctx, func(ctx context.Context) (T, error) { return sendHedge(ctx, h, start, fn) })
		default:
			reporterOf(s.route.steps()).emit(ctx, Event{Kind: EventHedgeWithheld, Reason: label(ErrBudgetExhausted)})
			due = nil
		}
	}

	v, err := r.Result()
	if err == nil {
		h.cfg.Budget.earn()
		if h.latency != nil {
			h.latency.Add(time.Since(start), 1)
		}
	}
	return v, err
}

func (h *Hedger) delay() (d time.Duration, known bool) {
	if h.latency != nil {
		d, _ = h.latency.Value()
	}
	d = max(d, h.cfg.Delay)
	return d, d > 0
}

// sendHedge takes one more copy along its attempt's route.
func sendHedge[T any](ctx context.Context, h *Hedger, start time.Time, fn func(context.Context) (T, error)) (v T, err error) {
	s := rescope(ctx)
	steps := s.route.steps()
	s.hedge, s.repeat, s.probe, s.probing, s.wantsRoute, s.wrapped = true, true, nil, false, false, nil
	r, sent := reporterOf(steps), false

	_, err = call{scope: s, fn: func(ctx context.Context) (err error) {
		sent = true
		r.emit(ctx, Event{Kind: EventHedge, Duration: time.Since(start)})
		v, err = fn(ctx)
		return err
	}}.from(s, linkUp(steps))
	if sent {
		return v, err
	}
	h.cfg.Budget.refund()
	r.emit(ctx, Event{Kind: EventHedgeWithheld, Reason: label(err)})
	return v, race.ErrWithdrawn
}

// steps returns the route as a chain, outermost first.
func (r *route) steps() (steps []step) {
	for ; r != nil; r = r.outer {
		steps = append(steps, r.step)
	}
	slices.Reverse(steps)
	return steps
}

// An interpreter is a layer that marks fn's errors.
type interpreter interface{ interpret(err error) error }

// isAnswer reports whether a copy's error is a proper "no". The first copy runs
// inside the route, so its error has not been interpreted yet.
func (r *route) isAnswer(firstCopy bool, err error) bool {
	if firstCopy {
		err = r.interpreted(err)
	}
	return VerdictOf(err).Outcome == Success
}

func (r *route) interpreted(err error) error {
	for ; err != nil && r != nil; r = r.outer {
		if i, ok := r.layer.(interpreter); ok {
			err = i.interpret(err)
		}
	}
	return err
}
