package brace

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/address"
	"github.com/brace-go/brace/internal/balance"
)

// A dependency with endpoints has three more layers:
//
//	itineraryLayer  outside the retry  gives the call a list of where it has been
//	isolationLayer  outside the gates  unwraps an isolatedError
//	visitLayer      inside the gates   tells the balancer how the attempt ended
//
// The endpoint is chosen only when fn asks for it. By then the attempt has left
// every queue, and an adapter knows whether its request is for an endpoint at all.

// maxTried is how many of its latest endpoints a call avoids.
const maxTried = 16

// An itinerary is what the attempts and hedges of one call share.
type itinerary struct {
	mu       sync.Mutex // also guards the call's visits
	tried    []balance.Lease
	room     [1]balance.Lease // for tried, which is seldom longer
	answered *visit           // the first of the latest attempt's copies that was answered
	failure  *isolatedError   // the latest attempt's, if it had one
}

type itineraryLayer struct{}

func (itineraryLayer) run(ctx context.Context, c call) (trace, error) {
	ctx, c = c.in(c.scope.under(ctx))
	c.scope.itinerary = new(itinerary)
	return c.next(ctx)
}

// failsOver reports whether a retry would leave a sick endpoint for one that is
// well. That adds no load to either, so it costs no budget. The receiver may be nil.
func (it *itinerary) failsOver() bool {
	failure := it.isolatedFailure()
	return failure != nil && failure.avoidable
}

// awaitsEndpoints reports whether the call is a write that failed while the standby
// had the reads. For a write that is an outage, however many reads succeed.
func (it *itinerary) awaitsEndpoints() bool {
	failure := it.isolatedFailure()
	return failure != nil && !failure.avoidable
}

func (it *itinerary) isolatedFailure() *isolatedError {
	if it == nil {
		return nil
	}
	it.mu.Lock()
	defer it.mu.Unlock()
	return it.failure
}

// An isolatedError is neutral to the gates: one endpoint's trouble must not open
// the breaker, lower the limit or slow the pace for the others.
type isolatedError struct {
	markedError
	avoidable bool // A retry may go to an endpoint that is well.
}

func (e *isolatedError) Unwrap() error { return &e.markedError }

type isolationLayer struct{ endpoints *endpoints }

func (l isolationLayer) run(ctx context.Context, c call) (trace, error) {
	s := c.scope
	if s.isWrite() && !l.endpoints.byURL.Load() && l.endpoints.refusesWrite(s) {
		return trace{}, c.refuse(ctx, &Error{Reason: errEndpointsDown})
	}
	if s.repeat && !s.hedge && s.itinerary.failsOver() {
		// It is a first attempt at where it goes. The adaptive limit would hold a repeat
		// until an answer came, and the endpoint that hangs will give none.
		ctx, c = c.in(s.under(ctx))
		c.scope.repeat = false
	}
	c.route = c.passing(l)
	t, err := c.next(ctx)

	isolated, ok := err.(*isolatedError) //nolint:errorlint // The gates pass it on as it is.
	if ok {
		err = isolated.err
		if v := VerdictOf(err); isolated.avoidable && v.RetryAfter > 0 {
			v.RetryAfter = 0 // The endpoint spoke only for itself.
			err = Mark(err, v)
		}
	}
	if it := s.itinerary; it != nil && !s.hedge {
		it.mu.Lock()
		it.failure = isolated
		it.mu.Unlock()
	}
	return t, err
}

type visitLayer struct {
	endpoints *endpoints
	fairTime  time.Duration
}

func (l visitLayer) run(ctx context.Context, c call) (t trace, err error) {
	v := &visit{visitLayer: l, scope: *c.scope, reporter: c.reporter()}
	v.scope.Context, v.scope.visit = ctx, v
	if v.scope.itinerary == nil { // The endpoints were added during the call.
		v.scope.itinerary = new(itinerary)
	}
	ctx, c = c.in(&v.scope)
	c.route = c.passing(l)

	err = errAbandoned // It stays so if fn panics.
	defer func() {
		if !v.handedOff {
			v.end(ctx, err)
		}
		if c.lasting() {
			v.scope.itinerary.holdAnswer(c.scope.hold)
		}
		err = v.isolate(err)
	}()
	return c.next(ctx)
}

// A visit records which endpoint one attempt or hedge went to, and how that ended.
type visit struct {
	visitLayer
	scope     scope
	reporter  *reporter
	handedOff bool // The first copy of a hedged attempt ends it: see endingVisit.

	picked, ended bool
	byURL         bool // It was picked for an HTTP request.
	stay          balance.Lease
	to            knownAddress
	start         time.Time
	report        balance.Report
}

// choose returns the visit's endpoint. It picks one on the first call, and again if
// that one cannot take what the attempt has turned out to be. u may be nil.
func (v *visit) choose(mayUseStandby bool, u *url.URL) address.Address {
	it := v.scope.itinerary
	it.mu.Lock()
	defer it.mu.Unlock()
	switch {
	case v.picked && v.suits(mayUseStandby, u):
		return v.to.Address
	case v.ended:
		return address.Address{}
	case v.picked:
		v.endpoints.balancer.Cancel(v.stay)
	}
	v.byURL = u != nil
	repeat := v.scope.repeat || len(it.tried) > 0
	v.stay, v.to = v.endpoints.pick(balance.Request{Tried: it.tried, Repeat: repeat, Standby: mayUseStandby}, u)
	if v.picked, v.start = v.to.Text != "", time.Now(); !v.picked {
		return v.to.Address
	}
	if !v.scope.hedge {
		it.answered = nil
	}
	switch len(it.tried) {
	case 0:
		it.tried = it.room[:0]
	case maxTried:
		it.tried = slices.Delete(it.tried, 0, 1)
	}
	it.tried = append(it.tried, v.stay)
	return v.to.Address
}

// suits reports whether the endpoint that has been picked will do for choose.
func (v *visit) suits(mayUseStandby bool, u *url.URL) bool {
	if u == nil && v.byURL {
		return true // The request's method has decided, and the caller only asks where it went.
	}
	return (mayUseStandby || !v.to.standby) && (u == nil || v.to.Serves(u))
}

// address returns the endpoint for events, or "" if there is none. v may be nil.
func (v *visit) address() string {
	if v == nil {
		return ""
	}
	v.scope.itinerary.mu.Lock()
	defer v.scope.itinerary.mu.Unlock()
	return v.to.shown
}

func (v *visit) end(ctx context.Context, err error) {
	it := v.scope.itinerary
	it.mu.Lock()
	v.ended = true
	picked := v.picked
	it.mu.Unlock()
	if !picked {
		return
	}

	outcome := v.outcomeOf(ctx, err)
	report := v.endpoints.balancer.Done(v.endpoints.now(), v.stay, outcome)
	it.mu.Lock()
	if v.report = report; err == nil && it.answered == nil {
		it.answered = v
	}
	it.mu.Unlock()
	v.announce(ctx, report)
}

func (v *visit) outcomeOf(ctx context.Context, err error) balance.Outcome {
	if err == nil {
		return balance.Answered
	}
	switch outcome := judge(ctx, err, time.Since(v.start), v.fairTime); {
	case outcome == Success:
		return balance.Answered
	case outcome == Failure:
		return balance.Failed
	case VerdictOf(err).Throttled:
		return balance.Throttled
	default:
		return balance.Abandoned
	}
}

// isolate wraps err if it says nothing about the dependency as a whole.
func (v *visit) isolate(err error) error {
	if err == nil {
		return nil
	}
	v.scope.itinerary.mu.Lock()
	defer v.scope.itinerary.mu.Unlock()
	if !v.report.Isolated || VerdictOf(err).Outcome == Success {
		return err
	}
	return &isolatedError{markedError{err, Verdict{Outcome: Neutral}}, v.report.Avoidable}
}

func (v *visit) announce(ctx context.Context, report balance.Report) {
	for _, s := range report.Changed {
		e := Event{Kind: EventEndpointRestored, Endpoint: address.Redact(s.Address)}
		if s.Ejected {
			e.Kind = EventEndpointEjected
		}
		v.reporter.emit(ctx, e)
	}
}

// holdAnswer keeps the visit that got the result of Open until that is released.
func (it *itinerary) holdAnswer(h *hold) {
	it.mu.Lock()
	v := it.answered
	it.answered = nil
	it.mu.Unlock()
	if v != nil {
		v.endpoints.balancer.Hold(v.stay)
		h.keep(v)
	}
}

func (*visit) lease()  {}
func (v *visit) free() { v.endpoints.balancer.Release(v.stay) }

func (v *visit) resultEnded(ctx context.Context, err error) {
	if err != nil {
		v.announce(ctx, v.endpoints.balancer.FailLate(v.endpoints.now(), v.stay))
	}
}

// endingVisit makes the first copy of a hedged attempt end the attempt's visit.
// Otherwise its endpoint would be credited with the answer of a hedge.
func endingVisit[T any](s *scope, fn func(context.Context) (T, error)) func(context.Context) (T, error) {
	if s.visit == nil {
		return fn
	}
	s.visit.handedOff = true
	return func(ctx context.Context) (v T, err error) {
		err = errAbandoned // It stays so if fn panics.
		defer func() { s.visit.end(ctx, s.route.interpreted(err)) }()
		return fn(ctx)
	}
}
