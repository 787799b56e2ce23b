// Package balance spreads attempts over the endpoints of one dependency.
//
// Endpoints take turns, but each turn goes to a random rival if that is better by
// attempts in flight and peak EWMA latency (the power of two choices). An endpoint that
// fails significantly more often than its peers is ejected. It is probed with
// exponential backoff, and returns through a slow start. One that asks for a pause
// rests. The standby is a second pool of the same kind, used while the first is down.
//
// Invariant: every member of a pool is in exactly one of its two lists, and a
// pool that has members has an active one. So a failure that all endpoints share
// ejects none; the pool is then down as a whole, until any attempt succeeds.
//
// Times are offsets from any fixed moment, and are passed in by the caller.
package balance

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// MaxEndpoints is the most that a [Balancer] is meant to hold, standby included.
	MaxEndpoints = 1000
	// A pool that is idle for this long starts afresh. The standby gets no calls that
	// could show that it is well again, so it does that sooner.
	primaryMemory = 5 * time.Minute
	standbyMemory = 10 * time.Second
)

// A Balancer is safe for concurrent use.
type Balancer struct {
	mu               sync.Mutex
	random           *rand.Rand
	primary, standby pool
	rests            rests
	unreported       bool // An ejection or a return may not have been reported.
}

// New returns a balancer with no endpoints, which takes over random.
// Its turns start anywhere, or every new process would send its first call to the same endpoint.
func New(random *rand.Rand) *Balancer {
	turn := random.IntN(1 << 20)
	return &Balancer{random: random, primary: pool{turn: turn}, standby: pool{turn: turn}}
}

// Replace sets the endpoints, which must all differ. What was learned of those
// that stay is kept, and those that join them get a slow start.
func (b *Balancer) Replace(now time.Duration, primary, standby []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	known := map[string]*endpoint{}
	for _, e := range b.members() {
		known[e.address], e.pool = e, nil
	}
	b.primary.replace(now, primary, false, known)
	b.standby.replace(now, standby, true, known)
	b.unreported = true
}

// A Request says where an attempt may go.
type Request struct {
	// Tried has the leases of the call's earlier attempts, oldest first. Their
	// endpoints are avoided while there are others.
	Tried []Lease
	// Repeat says that the request was sent before, even if Tried does not say where.
	// It then makes no probe, and avoids an endpoint that has just failed.
	Repeat bool
	// Standby allows the standby endpoints.
	Standby bool
	// Allow, if it is set, rules out each address for which it returns false. It
	// runs under the balancer's lock, and makes a pick slower for each one.
	Allow func(address string) bool
	// Quota is a hash of the quota that the attempt uses. It is needed only while [Balancer.Resting].
	Quota uint64

	skip func(*endpoint) bool
}

func (r Request) mayProbe() bool { return len(r.Tried) == 0 && !r.Repeat }

// A Lease is one attempt at an endpoint. The zero value is no lease.
type Lease struct {
	endpoint *endpoint
	start    time.Duration
	quota    uint64
	standby  bool // the request allowed the standby
	probe    bool // the endpoint had been ejected, so a success restores it
}

// Address returns where the attempt should go, or "" for the zero Lease.
func (l Lease) Address() string {
	if l.endpoint == nil {
		return ""
	}
	return l.endpoint.address
}

// Pick chooses the endpoint for an attempt, which must end with [Balancer.Done].
// It reports false if r allows none.
func (b *Balancer) Pick(now time.Duration, r Request) (Lease, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forget(now)
	e := b.pick(now, r)
	if e == nil {
		return Lease{}, false
	}
	e.begin(now)
	return Lease{endpoint: e, start: now, quota: r.Quota, standby: r.Standby, probe: e.ejected}, true
}

func (b *Balancer) forget(now time.Duration) {
	primary, standby := b.primary.forget(now, primaryMemory), b.standby.forget(now, standbyMemory)
	b.unreported = b.unreported || primary || standby
}

func (b *Balancer) pick(now time.Duration, r Request) (e *endpoint) {
	awake := r
	if b.rests.any(now) {
		awake.skip = func(e *endpoint) bool { return b.rests.left(now, e, r.Quota) > 0 }
	}
	if r.Standby && b.standbysTurn(now, r) {
		e = b.standby.pick(now, awake, b.random)
	}
	if e == nil {
		e = b.primary.pick(now, awake, b.random)
	}
	if r.Standby && awake.skip != nil && b.restsLeaveNone(now, e, awake) {
		e = cmp.Or(b.standby.pick(now, awake, b.random), e)
	}
	if e == nil && awake.skip != nil {
		e, _ = b.rests.soonest(now, b.primary.members, r)
	}
	return e
}

// restsLeaveNone reports whether the endpoints that do not rest are all failing, and the
// attempt is not to sample them. e is the best of them, or nil if they all rest.
func (b *Balancer) restsLeaveNone(now time.Duration, e *endpoint, awake Request) bool {
	if e == nil {
		return !awake.mayProbe() || now-b.primary.lastPick < restingSampleGap
	}
	well := func(e *endpoint) bool { return !e.failing && !awake.skip(e) }
	sample := awake.mayProbe() && (e.misses < minMisses || (e.inFlight == 0 && now >= e.shunnedUntil))
	return !sample && b.standbyWell() && slices.ContainsFunc(b.primary.active, awake.skip) && !slices.ContainsFunc(b.primary.active, well)
}

func (b *Balancer) standbysTurn(now time.Duration, r Request) bool {
	switch {
	case len(b.standby.members) == 0:
		return false
	case !b.primary.down():
		// A retry may be the call's last chance, so it acts on half the evidence, or on
		// its own: it has been to every endpoint, and nothing has been answered since.
		tried := len(r.Tried)
		triedAll := tried >= max(len(b.primary.members), 2) && b.primary.streak.length >= float64(tried)
		return !r.mayProbe() && b.primary.noneWell() && (triedAll || b.primary.streak.halfSignificant()) && !b.standby.down()
	case b.standby.down():
		return b.standby.lastPick <= b.primary.lastPick // either may be the first to return
	default:
		// Probes are frequent at first, so that a false alarm is soon over. The pause also
		// follows their end, or a lone caller would make nothing but probes that hang.
		probeEvery := min((now-b.primary.downSince)/4, minEjection)
		return !r.mayProbe() || now-max(b.primary.lastPick, b.primary.lastEnd) <= probeEvery
	}
}

// onStandby reports whether the primary pool is down and the standby is not.
func (b *Balancer) onStandby() bool { return b.primary.down() && b.standbyWell() }

func (b *Balancer) standbyWell() bool { return len(b.standby.members) > 0 && !b.standby.down() }

// Congested reports whether an attempt that may not use the standby would only
// add to those that are stuck: the standby is in use, and there is already an
// attempt in flight for each endpoint. The breaker cannot refuse such attempts,
// since it would refuse those that the standby can serve too.
func (b *Balancer) Congested() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.onStandby() && b.primary.inFlight >= len(b.primary.active)
}

// An Outcome is how an attempt ended.
type Outcome uint8

// The outcomes.
const (
	Answered  Outcome = iota // the endpoint did its job
	Declined                 // it said no, which takes no work
	Failed                   // it did not
	Throttled                // it is up, but turned the attempt away
	Abandoned                // the caller stopped waiting
)

func (o Outcome) well() bool { return o == Answered || o == Declined }

// A Report is what the balancer made of an outcome.
type Report struct {
	// Isolated means that the failure is one endpoint's or one pool's, and another
	// is well. It says nothing about the dependency as a whole.
	Isolated bool
	// Avoidable means that the request may also go to the one that is well.
	Avoidable bool
	// Changed has the endpoints that have just been ejected or restored.
	Changed []Status
}

// Done ends a lease.
func (b *Balancer) Done(now time.Duration, l Lease, o Outcome) Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.endpoint.end(now, now-l.start, o)
	if o.well() {
		b.rests.end(l)
	}
	return b.record(now, l, o)
}

// Cancel ends, in place of Done, a lease under which nothing was sent.
func (b *Balancer) Cancel(l Lease) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.endpoint.end(l.start, 0, Abandoned)
	l.endpoint.attempts--
}

// Hold counts the answer of a lease that is done as load on its endpoint, until
// Release. An endpoint whose bodies stall then gets as little as one that hangs.
func (b *Balancer) Hold(l Lease) { b.addHeld(l, 1) }

// Release undoes Hold.
func (b *Balancer) Release(l Lease) { b.addHeld(l, -1) }

func (b *Balancer) addHeld(l Lease, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.endpoint.held += n
}

// FailLate counts a failure of what a lease had answered, such as a stream.
func (b *Balancer) FailLate(now time.Duration, l Lease) Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.endpoint.failures++
	l.start = now
	return b.record(now, l, Failed)
}

func (b *Balancer) record(now time.Duration, l Lease, o Outcome) (r Report) {
	e, p := l.endpoint, l.endpoint.pool
	if p == nil {
		return Report{Isolated: !o.well(), Avoidable: !o.well()} // it has been removed
	}
	wasEjected, wasOnStandby := e.ejected, b.onStandby()
	p.record(now, l, o, b.random)
	onStandby := b.onStandby()
	if !o.well() {
		// A few failures in a row may be the start of an outage, which is the standby's
		// to handle. A concurrency limit that closed first would keep the reads from it.
		failingOver := p == &b.primary && b.standbyWell() && (onStandby || p.streak.length >= minStreak)
		ownTrouble := p.standsOut(e)
		r.Isolated = ownTrouble || failingOver
		r.Avoidable = (ownTrouble && !onStandby) || (r.Isolated && onStandby && l.standby)
	}
	if e.ejected != wasEjected || onStandby != wasOnStandby || b.unreported {
		r.Changed, b.unreported = b.changes(now), false
	}
	return r
}

// changes returns the endpoints whose ejection or return has not been reported.
func (b *Balancer) changes(now time.Duration) (changed []Status) {
	for _, e := range b.members() {
		if s := b.status(now, e); s.Ejected != e.reportedEjected {
			e.reportedEjected = s.Ejected
			changed = append(changed, s)
		}
	}
	return changed
}

// Status is a snapshot of one endpoint.
type Status struct {
	Address            string
	Standby            bool
	Ejected            bool // also true of every primary endpoint while the standby is in use
	Warming            bool // in its slow start
	RestingFor         time.Duration
	InFlight           int
	Latency            time.Duration
	Attempts, Failures uint64
}

// Statuses returns each endpoint's status, in the order given to Replace.
func (b *Balancer) Statuses(now time.Duration) (all []Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forget(now)
	for _, e := range b.members() {
		all = append(all, b.status(now, e))
	}
	return all
}

func (b *Balancer) status(now time.Duration, e *endpoint) Status {
	ejected := e.ejected || (!e.standby && b.onStandby())
	return Status{
		Address:    e.address,
		Standby:    e.standby,
		Ejected:    ejected,
		Warming:    !ejected && now < e.warmAt,
		RestingFor: max(e.restUntil-now, 0),
		InFlight:   e.inFlight + e.held,
		Latency:    time.Duration(e.latency),
		Attempts:   e.attempts,
		Failures:   e.failures,
	}
}

func (b *Balancer) members() []*endpoint { return slices.Concat(b.primary.members, b.standby.members) }
