package brace

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A ledger counts one dependency's events and passes them to its observers. The
// members of a group share one.
type ledger struct {
	dependency string
	observers  atomic.Pointer[[]Observer] // nil if there are none
	events     [eventKinds]atomic.Uint64
	failures   atomic.Uint64

	mu               sync.Mutex
	ofConfig, others []Observer
}

func newLedger(dependency string, observers []Observer) *ledger {
	l := &ledger{dependency: dependency}
	l.setObservers(observers)
	return l
}

func validateObserved(nameField, name, observersField string, observers []Observer) error {
	hasNil := slices.ContainsFunc(observers, func(o Observer) bool { return o == nil })
	return errors.Join(
		check.Want(name != "", nameField, "empty", "the dependency's name"),
		check.Want(!hasNil, observersField, "holding nil", "a function in each place"),
	)
}

// setObservers takes those of a config. Nil leaves them as they are.
func (l *ledger) setObservers(observers []Observer) {
	if observers != nil {
		l.changeObservers(func() { l.ofConfig = slices.Clone(observers) })
	}
}

func (l *ledger) addObservers(observers ...Observer) {
	l.changeObservers(func() { l.others = append(l.others, observers...) })
}

func (l *ledger) changeObservers(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	if all := slices.Concat(l.ofConfig, l.others); len(all) > 0 {
		l.observers.Store(&all)
	} else {
		l.observers.Store(nil)
	}
}

func (l *ledger) stats() Stats {
	return Stats{
		Name:            l.dependency,
		Calls:           l.events[EventCall].Load(),
		Failures:        l.failures.Load() + l.events[EventLateFailure].Load(),
		Attempts:        l.events[EventAttempt].Load(),
		Retries:         l.events[EventRetry].Load(),
		RetriesWithheld: l.events[EventRetryWithheld].Load(),
		Timeouts:        l.events[EventTimeout].Load(),
		Refusals:        l.events[EventRefusal].Load(),
		Throttled:       l.events[EventThrottled].Load(),
		StateChanges:    l.events[EventStateChange].Load(),
		Fallbacks:       l.events[EventFallback].Load(),
		Hedges:          l.events[EventHedge].Load(),
		BudgetLeft:      -1,
	}
}

// A reporter is a chain's way to its ledger. A nil one reports nothing.
type reporter struct {
	*ledger
	member string
}

func (r *reporter) name() string {
	if r == nil {
		return ""
	}
	return r.dependency
}

func (r *reporter) emit(ctx context.Context, e Event) {
	if r == nil {
		return
	}
	r.events[e.Kind].Add(1)
	if observers := r.observers.Load(); observers != nil {
		e.Dependency, e.Member = r.dependency, r.member
		for _, observe := range *observers {
			observe(ctx, e)
		}
	}
}

// start reads the clock only if someone will look at the duration.
func (r *reporter) start() time.Time {
	if r.observers.Load() == nil {
		return time.Time{}
	}
	return time.Now()
}

// end reports a call or an attempt.
func (r *reporter) end(ctx context.Context, kind EventKind, attempt int, start time.Time, err error) {
	if start.IsZero() {
		r.events[kind].Add(1)
		return
	}
	s := scopeOf(ctx)
	r.emit(ctx, Event{
		Kind:     kind,
		Endpoint: s.visit.address(),
		Attempt:  attempt,
		Duration: time.Since(start),
		Outcome:  judge(ctx, err, 0, 0),
		Reason:   label(err),
		Priority: s.priority,
		Err:      err,
	})
}

func (*reporter) lease() {}

func (r *reporter) resultEnded(ctx context.Context, err error) {
	if err == nil {
		return
	}
	if errors.Is(err, ErrTimeout) {
		r.emit(ctx, Event{Kind: EventTimeout, Attempt: Attempt(ctx), Err: err})
	}
	r.emit(ctx, Event{Kind: EventLateFailure, Reason: label(err), Err: err})
}

// callEdge is a dependency's outermost layer.
type callEdge struct{}

func (callEdge) run(ctx context.Context, c call) (trace, error) {
	r := c.at.reporter
	start := r.start()
	t, err := c.next(ctx)
	if err != nil && judge(ctx, err, 0, 0) == Failure {
		r.failures.Add(1)
	} else if c.lasting() {
		c.scope.hold.keep(r)
	}
	r.end(ctx, EventCall, 0, start, err)
	return t, err
}

// attemptEdge is a dependency's innermost layer. It is on the route, so that
// hedges are counted and classified too.
type attemptEdge struct {
	classify func(error) error
}

func (a attemptEdge) run(ctx context.Context, c call) (trace, error) {
	if err := ctx.Err(); err != nil {
		return trace{}, c.refuse(ctx, &Error{Reason: err}) // It is no attempt.
	}
	if c.scope.wantsRoute {
		c.route = c.passing(a)
	}
	r := c.at.reporter
	start := r.start()
	t, err := c.next(ctx)
	if err != nil && a.classify != nil {
		switch classified := a.classify(err); {
		case classified == nil:
		case NotSent(err):
			err = classified
		default:
			// Classify may have marked the error of a nested call as not sent.
			err = c.vet(ctx, classified)
		}
	}
	r.end(ctx, EventAttempt, c.scope.retries+1, start, err)
	if err != nil {
		if v := VerdictOf(err); v.Throttled {
			r.emit(ctx, Event{Kind: EventThrottled, Attempt: c.scope.retries + 1, Duration: v.RetryAfter, Priority: c.scope.priority, Err: err})
		}
	}
	return t, err
}

func (a attemptEdge) interpret(err error) error {
	if a.classify != nil {
		if classified := a.classify(err); classified != nil {
			return classified
		}
	}
	return err
}
