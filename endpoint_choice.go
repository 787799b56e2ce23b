package brace

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/address"
	"github.com/brace-go/brace/internal/balance"
	"github.com/brace-go/brace/internal/discovery"
	"github.com/brace-go/brace/internal/neterr"
)

// maxTried is how many of its latest endpoints a call avoids.
const maxTried = 16

// triedEndpoints is what the attempts and hedges of one call share.
type triedEndpoints struct {
	mu     sync.Mutex // also guards the call's choices
	leases []balance.Lease
	room   [1]balance.Lease // for leases, which is seldom longer
}

// endpointLayer stands inside the gates, and tells the balancer how each attempt ended.
// The endpoint is chosen only when fn asks for it. By then the attempt has left every
// queue, and an adapter knows whether its request is for an endpoint at all.
type endpointLayer struct {
	endpoints *endpoints
	fairTime  time.Duration
}

func (l *endpointLayer) run(ctx context.Context, c *call) (r *result) {
	keyed := c.caller.atMostOnce || c.key.own()
	mayBeRead := (c.read || c.within != nil) && (!keyed || l.endpoints.byURL.Load())
	if !mayBeRead && l.endpoints.refusesWrite(c.caller.patient) {
		return c.refuse(ctx, &Error{Reason: errEndpointsDown})
	}
	choice := &endpointChoice{endpointLayer: l, reporter: c.reporter, quota: c.quota, repeat: c.repeat, keyed: keyed}
	if earlier := c.choice(); earlier != nil {
		choice.tried = earlier.tried
	} else {
		choice.tried = new(triedEndpoints)
	}
	c.endpoint = choice

	defer func() {
		if r == nil {
			r = c.ends(&abandoned)
		}
		choice.end(ctx, r)
		// After a race, the record has the choice of the copy that won.
		if answered := c.choice(); r.lasting && answered.endpoints == l.endpoints && answered.picked {
			l.endpoints.Hold(answered.lease)
			c.hold.keep(lease{permit: answered, listener: answered})
		}
	}()
	return c.nextPast(ctx, l, false)
}

// An endpointChoice is where one attempt or hedge went.
type endpointChoice struct {
	*endpointLayer
	tried         *triedEndpoints
	reporter      *reporter
	quota         quotaKey
	declined      atomic.Bool
	repeat, keyed bool

	picked, ended bool
	url           *url.URL // set if it was picked for an HTTP request
	mayUseStandby bool
	lease         balance.Lease
	to            discovery.Member
	start         time.Time
}

// choice returns nil if there are no endpoints.
func (r *running) choice() *endpointChoice {
	choice, _ := r.endpoint.(*endpointChoice)
	return choice
}

// choose returns the endpoint. It picks one on the first call, and again if that one
// cannot take what the attempt has turned out to be. u may be nil.
func (e *endpointChoice) choose(mayUseStandby bool, u *url.URL) address.Address {
	tried := e.tried
	tried.mu.Lock()
	defer tried.mu.Unlock()
	switch {
	case e.picked && e.suits(mayUseStandby, u):
		return e.to.Address
	case e.ended:
		return address.Address{}
	case e.picked:
		e.endpoints.Cancel(e.lease)
	}
	request := balance.Request{Tried: tried.leases, Repeat: e.repeat || len(tried.leases) > 0, Standby: mayUseStandby}
	if e.endpoints.Resting(e.endpoints.Now()) {
		request.Quota = e.endpoints.Hash(e.quota.String())
	}
	e.lease, e.to = e.endpoints.Choose(request, u)
	e.url, e.mayUseStandby, e.picked, e.start = u, mayUseStandby, e.to.Text != "", time.Now()
	if !e.picked {
		return e.to.Address
	}
	switch len(tried.leases) {
	case 0:
		tried.leases = tried.room[:0]
	case maxTried:
		tried.leases = slices.Delete(tried.leases, 0, 1)
	}
	tried.leases = append(tried.leases, e.lease)
	return e.to.Address
}

// suits reports whether the endpoint that has been picked will do for choose.
func (e *endpointChoice) suits(mayUseStandby bool, u *url.URL) bool {
	if u == nil && e.url != nil {
		return true // The request's method has decided, and the caller only asks where it went.
	}
	return (mayUseStandby || !e.to.Standby) && (u == nil || e.to.Serves(u))
}

func (e *endpointChoice) address() string { return e.member().Shown }

func (e *endpointChoice) reportsTo(r *reporter) bool { return e.reporter == r }

// member returns the zero value if no endpoint has been picked. e may be nil.
func (e *endpointChoice) member() discovery.Member {
	if e == nil {
		return discovery.Member{}
	}
	e.tried.mu.Lock()
	defer e.tried.mu.Unlock()
	return e.to
}

// end tells the balancer of r, and adds to r what the balancer makes of it.
func (e *endpointChoice) end(ctx context.Context, r *result) {
	e.tried.mu.Lock()
	e.ended = true
	e.tried.mu.Unlock()
	if !e.picked {
		return
	}

	if r.Throttled && r.RetryAfter > 0 {
		e.rest(r)
		return
	}
	if r.Outcome == Failure && (r.NotSent || neterr.DialFailed(r.err)) {
		e.endpoints.Unreachable(e.to)
	}
	report := e.endpoints.Done(e.endpoints.Now(), e.lease, e.outcomeOf(r))
	e.announce(ctx, report)
	switch {
	case r.Outcome == Success:
		r.saved = r.saved || (r.err == nil && e.to.Standby)
	case report.Avoidable: // A retry leaves a sick endpoint for one that is well, and adds no load to either.
		r.isolated, r.freeRetry, r.RetryAfter = true, true, 0
	case report.Isolated:
		r.isolated = true
	}
}

// rest keeps the quota's calls from the endpoint for its pause. This call need wait only
// until any endpoint will take it.
func (e *endpointChoice) rest(r *result) {
	retry := balance.Request{Standby: e.mayUseStandby, Quota: e.endpoints.Hash(e.quota.String())}
	r.RetryAfter = e.endpoints.Pause(e.lease, r.RetryAfter, retry, e.url)
	if r.RetryAfter == 0 {
		r.isolated, r.freeRetry, r.contended = true, true, true
	}
}

func (e *endpointChoice) outcomeOf(r *result) balance.Outcome {
	switch outcome := r.fairOutcome(time.Since(e.start), e.fairTime); {
	case outcome == Success && (r.err != nil || e.declined.Load()):
		return balance.Declined
	case outcome == Success:
		return balance.Answered
	case outcome == Failure:
		return balance.Failed
	case r.Throttled:
		return balance.Throttled
	default:
		return balance.Abandoned
	}
}

func (e *endpointChoice) announce(ctx context.Context, report balance.Report) {
	if len(report.Changed) == 0 {
		return
	}
	for _, s := range e.endpoints.Show(report.Changed) {
		event := Event{Kind: EventEndpointRestored, Endpoint: s.Address}
		if s.Ejected {
			event.Kind = EventEndpointEjected
		}
		e.reporter.emit(ctx, event)
	}
}

func (e *endpointChoice) free() { e.endpoints.Release(e.lease) }

// ResultEnded implements listener.
func (e *endpointChoice) ResultEnded(ctx context.Context, err error) {
	if err != nil {
		e.announce(ctx, e.endpoints.FailLate(e.endpoints.Now(), e.lease))
	}
}
