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
	saved      atomic.Uint64
	silence    silence

	mu               sync.Mutex
	ofConfig, others []Observer
}

func newLedger(dependency string, observers []Observer) *ledger {
	l := &ledger{dependency: dependency, silence: silence{born: time.Now()}}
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

// The reasons for which new settings are refused.
const (
	reasonInvalid    = "invalid"
	reasonUnreadable = "unreadable"
)

// updated reports new settings, which were refused for reason if err is not nil.
func (l *ledger) updated(err error, reason string) {
	e := Event{Kind: EventUpdate}
	if err != nil {
		e.Reason, e.Err = reason, err
	}
	(&reporter{ledger: l}).emit(context.Background(), e)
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
		Saved:           l.saved.Load(),
		BudgetLeft:      -1,
		SilentFor:       l.silence.length(),
	}
}

// A silence is a time in which attempts run and none ends. No event can tell of one.
// Its start is stored before running changes, so that a reader never sees an old one.
type silence struct {
	born    time.Time
	running atomic.Int64
	since   atomic.Int64 // from born
}

// time runs attempt, and returns how long it took.
func (s *silence) time(attempt func()) (took time.Duration) {
	start := time.Since(s.born)
	if s.running.Load() == 0 {
		s.since.Store(int64(start))
	}
	s.running.Add(1)
	defer func() {
		end := time.Since(s.born)
		s.since.Store(int64(end))
		s.running.Add(-1)
		took = end - start
	}()
	attempt()
	return
}

func (s *silence) length() time.Duration {
	if s.running.Load() == 0 {
		return 0
	}
	since := time.Duration(s.since.Load())
	return time.Since(s.born) - since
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
func (r *reporter) end(ctx context.Context, kind EventKind, took time.Duration, c *call) {
	res := &c.result
	e := Event{Kind: kind, Duration: took, Priority: c.caller.priority, Outcome: res.outcome(), Reason: label(res.err), Err: res.err}
	if kind == EventAttempt {
		e.Attempt = c.retries + 1
		if c.endpoint != nil {
			e.Endpoint = c.endpoint.address()
		}
	} else {
		e.Saved = res.saved
	}
	r.emit(ctx, e)
}

// ResultEnded implements listener.
func (r *reporter) ResultEnded(ctx context.Context, err error) {
	if err == nil {
		return
	}
	if errors.Is(err, ErrTimeout) {
		r.emit(ctx, Event{Kind: EventTimeout, Attempt: Attempt(ctx), Err: err})
	}
	e := Event{Kind: EventLateFailure, Reason: label(err), Err: err}
	if chosen := scopeOf(ctx).running.endpoint; chosen != nil && chosen.reportsTo(r) {
		e.Endpoint = chosen.address()
	}
	r.emit(ctx, e)
}

// callEdge is a dependency's outermost layer.
type callEdge struct{}

func (callEdge) run(ctx context.Context, c *call) *result {
	to := c.reporter
	start := to.start()
	r := c.inner().run(ctx, c)
	switch {
	case r.outcome() == Failure:
		to.failures.Add(1)
	case r.saved:
		to.saved.Add(1)
	}
	if r.lasting {
		c.hold.keep(lease{listener: to})
	}
	if start.IsZero() {
		to.events[EventCall].Add(1)
	} else {
		to.end(ctx, EventCall, time.Since(start), c)
	}
	return r
}

// attemptEdge is a dependency's innermost layer.
type attemptEdge struct {
	classify func(error) error
}

func (a *attemptEdge) run(ctx context.Context, c *call) *result {
	if err := ctx.Err(); err != nil {
		return c.refuse(ctx, &Error{Reason: err}) // It is no attempt.
	}
	to, outer := c.reporter, c.classify
	c.classifyFirst(a.classify)
	var r *result
	var took time.Duration
	observed := to.observers.Load() != nil
	switch {
	case observed:
		took = to.silence.time(func() { r = c.nextPast(ctx, a, false) })
	case c.rest.ended() && !c.mayBeCopied:
		r = c.body.attempt(ctx, c)
	default:
		r = c.nextPast(ctx, a, false)
	}
	c.classify = outer
	switch {
	case r.raced:
		return r
	case observed:
		to.end(ctx, EventAttempt, took, c)
	default:
		to.events[EventAttempt].Add(1)
	}
	if r.Throttled {
		to.throttled(ctx, c)
	}
	return r
}

func (r *reporter) throttled(ctx context.Context, c *call) {
	r.emit(ctx, Event{Kind: EventThrottled, Attempt: c.retries + 1, Duration: c.result.RetryAfter, Priority: c.caller.priority, Err: c.result.err})
}
