package brace

import (
	"cmp"
	"context"
	"errors"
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
	b := &hedged[T]{hedger: h, discard: discard}
	b.fn = fn
	returned := false
	defer func() {
		if !returned {
			b.race.Abandon()
		}
	}()

	c := begin(ctx, b)
	c.mayBeCopied = true
	v, releaseAttempt, err := b.open(ctx, c, p)
	if err != nil {
		return v, releaseAttempt, err
	}
	returned = true
	return v, func() {
		defer releaseAttempt()
		b.race.End()
	}, nil
}

// hedged is the body of Hedge. Each of its attempts is a race.
type hedged[T any] struct {
	opener[T]
	hedger  *Hedger
	discard func(T)
	race    *race.Race[*hedgeCopy[T]]
}

// A hedgeCopy is the body of one copy, which has a record of its own.
type hedgeCopy[T any] struct {
	getter[T]
	call  *call
	began time.Time // when its attempt did
	sent  bool
}

func (b *hedged[T]) attempt(ctx context.Context, c *call) *result {
	b.race.Abandon()
	b.race = race.New(1+b.hedger.cfg.MaxHedges, func(loser *hedgeCopy[T]) {
		if b.discard != nil {
			b.discard(loser.value)
		}
	})
	first := b.start(ctx, c, time.Now(), false)
	b.hedgeUntilDecided(ctx, c, first.began)

	winner, err := b.race.Result()
	b.err = err
	if err != nil {
		r := c.ends(&first.call.result) // Every copy has ended by now.
		if !r.passOnAs(err) {
			c.assess(ctx, err)
		}
		r.raced = true
		return r
	}
	b.hedger.answered(time.Since(first.began))
	b.value, c.endpoint = winner.value, winner.call.endpoint
	r := c.ends(&winner.call.result)
	r.raced, r.saved = true, r.saved || winner != first
	return b.hold.keepIfSucceeded(c.inside(ctx), r)
}

func (b *hedged[T]) hedgeUntilDecided(ctx context.Context, c *call, began time.Time) {
	var due <-chan time.Time
	if delay, known := b.hedger.delay(); known && !c.caller.atMostOnce {
		ticker := time.NewTicker(delay)
		defer ticker.Stop()
		due = ticker.C
	}
	isAnswer := func(err error) bool { return VerdictOf(err).Outcome == Success }
	for hedges := 0; !b.race.Wait(due, isAnswer); hedges++ {
		switch {
		case hedges == b.hedger.cfg.MaxHedges || ctx.Err() != nil:
			due = nil
		case b.hedger.cfg.Budget.spend():
			b.start(ctx, c, began, true)
		default:
			c.routeReporter().emit(ctx, Event{Kind: EventHedgeWithheld, Reason: label(ErrBudgetExhausted)})
			due = nil
		}
	}
}

// start sends a copy along its attempt's route. The first shares the attempt's permits.
func (b *hedged[T]) start(ctx context.Context, c *call, began time.Time, hedge bool) *hedgeCopy[T] {
	cp := &hedgeCopy[T]{getter: getter[T]{fn: b.fn}, call: c.fork(), began: began}
	var steps []step
	for _, p := range c.route {
		if hedge || !p.admits {
			steps = append(steps, p.step)
		}
	}
	f := cp.call
	f.body, f.reporter, f.classify = cp, c.routeReporter(), nil // The route's layers set that again.
	f.hedge, f.repeat, f.probe = hedge, c.repeat || hedge, c.probe && !hedge
	b.race.Start(ctx, func(ctx context.Context) (*hedgeCopy[T], error) {
		err := f.enter(ctx, steps).err
		if cp.sent || !hedge {
			return cp, err
		}
		b.hedger.cfg.Budget.refund()
		f.reporter.emit(ctx, Event{Kind: EventHedgeWithheld, Reason: label(err)})
		return nil, race.ErrWithdrawn
	})
	return cp
}

func (cp *hedgeCopy[T]) attempt(ctx context.Context, c *call) *result {
	cp.sent = true
	if c.hedge {
		c.reporter.emit(ctx, Event{Kind: EventHedge, Duration: time.Since(cp.began)})
	}
	return cp.getter.attempt(ctx, c)
}

// routeReporter returns who is told of the attempt's hedges.
func (c *call) routeReporter() *reporter {
	for _, p := range c.route {
		if p.reporter != nil {
			return p.reporter
		}
	}
	return c.reporter
}

func (h *Hedger) answered(took time.Duration) {
	h.cfg.Budget.earn()
	if h.latency != nil {
		h.latency.Add(took, 1)
	}
}

func (h *Hedger) delay() (d time.Duration, known bool) {
	if h.latency != nil {
		d, _ = h.latency.Value()
	}
	d = max(d, h.cfg.Delay)
	return d, d > 0
}
