package brace

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/quantile"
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
		notNegative("HedgerConfig.Delay", c.Delay),
		want(c.Quantile >= 0 && c.Quantile < 1, "HedgerConfig.Quantile", c.Quantile, "0 (the default) or more, and less than 1"),
		want(c.MaxHedges >= 0 && c.MaxHedges <= 10, "HedgerConfig.MaxHedges", c.MaxHedges, "0 (the default) to 10"),
	)
}

// A Hedger holds what [Hedge] learns across calls. Keep one for each kind of call.
type Hedger struct {
	cfg     HedgerConfig
	latency *quantile.Estimator // nil for a fixed delay
}

// NewHedger returns a hedger. It panics if cfg is not valid.
func NewHedger(cfg HedgerConfig) *Hedger {
	must(cfg.Validate())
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
// one, so retries do not multiply. Each needs the consent of p's breaker, rate
// limit and bulkheads, and joins no [Bulkhead]'s queue; policies of your own see
// only the attempt.
//
// Call release when done with the result. It waits for the cancelled copies. A
// panic in any copy reaches the goroutine that called Hedge or release.
func Hedge[T any](ctx context.Context, p Policy, h *Hedger, fn func(context.Context) (T, error),
	discard func(T),
) (v T, release func(), err error) {
	var last *race[T]
	returned := false
	defer func() {
		if !returned {
			last.abandon()
		}
	}()

	v, releaseAttempt, err := Open(ctx, p, func(ctx context.Context) (T, error) {
		last.abandon()
		last = newRace(fn, discard, h.cfg.MaxHedges)
		return hedgeAttempt(ctx, p, h, last)
	})
	if err != nil {
		return v, releaseAttempt, err
	}
	returned = true
	return v, func() {
		defer releaseAttempt()
		last.end()
	}, nil
}

func hedgeAttempt[T any](ctx context.Context, p Policy, h *Hedger, r *race[T]) (T, error) {
	start := time.Now()
	r.enter(ctx, chain(nil))

	var due <-chan time.Time
	delay, known := h.delay()
	if known && !scopeOf(ctx).atMostOnce {
		ticker := time.NewTicker(delay)
		defer ticker.Stop()
		due = ticker.C
	}
	for hedges := 0; !r.wait(due); hedges++ {
		if hedges == h.cfg.MaxHedges || ctx.Err() != nil {
			due = nil
			continue
		}
		gates := gatesOf(p)
		if !h.cfg.Budget.spend() {
			gates.reporter().emit(ctx, Event{Kind: EventHedgeWithheld, Reason: label(ErrBudgetExhausted)})
			due = nil
			continue
		}
		gates.reporter().emit(ctx, Event{Kind: EventHedge, Duration: time.Since(start)})
		r.edge, _ = first[*attemptEdge](gates)
		r.enter(withProbe(ctx, nil), gates) // a hedge is no part of a probe
	}

	v, err := r.result()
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

// gatesOf returns the layers of p that admit and count an attempt.
func gatesOf(p Policy) chain {
	var gates chain
	for _, l := range expand(p) {
		switch gate := l.layer.(type) {
		case *Bulkhead:
			// In the queue, a hedge could wait for the permit of its own attempt.
			noQueue := *gate
			noQueue.cfg.MaxQueue = 0
			gates = append(gates, link{layer: &noQueue, reporter: l.reporter})
		case *AdaptiveLimit:
			forHedges := *gate
			forHedges.forHedges = true
			gates = append(gates, link{layer: &forHedges, reporter: l.reporter})
		case *Breaker, *RateLimit, *attemptEdge:
			gates = append(gates, l)
		}
	}
	return newChain(gates, nil)
}
