package braceredis

import (
	"context"
	"time"

	"github.com/brace-go/brace"
)

// A fleetClaim is one request for the probe. Redis keeps its lease while each
// exchange names it. Fleet.mu guards its fields.
type fleetClaim struct {
	brace.FleetClaim
	number int64
	taken  bool // a call is waiting for it, or probing on it

	answered   chan struct{}
	answeredAt time.Time
	granted    bool
}

func (c *fleetClaim) waiting() bool { return c.answeredAt.IsZero() }

func (c *fleetClaim) answer(granted bool) {
	c.answeredAt, c.granted = time.Now(), granted
	close(c.answered)
}

// Claim implements [brace.Fleet].
func (f *Fleet) Claim(ctx context.Context, want brace.FleetClaim) (release func(), granted bool) {
	if ctx.Err() != nil {
		return nil, false
	}
	c, alone := f.take(want)
	if c == nil {
		return func() {}, alone
	}
	select {
	case <-c.answered:
		return func() { f.release(c) }, c.granted
	case <-ctx.Done():
		// Leave it to the next call, or deadlines shorter than a trip to Redis
		// would keep the fleet open for good.
		f.mu.Lock()
		defer f.mu.Unlock()
		c.taken = false
		return nil, false
	}
}

// take returns a claim to wait for, or nil and the answer if it is known.
func (f *Fleet) take(want brace.FleetClaim) (_ *fleetClaim, granted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch c := f.claim; {
	case f.lost():
		return nil, true
	case c != nil && !c.taken && c.Round == want.Round:
	case c != nil && c.waiting(), !f.mayAsk():
		return nil, false
	default:
		f.claims++
		f.claim = &fleetClaim{FleetClaim: want, number: f.claims, answered: make(chan struct{})}
		f.hurry()
	}
	f.claim.taken = true
	return f.claim, false
}

func (f *Fleet) release(c *fleetClaim) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.claim == c {
		f.dropClaim()
		f.hurry()
	}
}

// dropClaim gives up the claim, and has the next wait a while: if every probe
// were cancelled, every call would otherwise cost two scripts.
// Like the methods below, it needs f.mu held.
func (f *Fleet) dropClaim() {
	if c := f.claim; c != nil && c.waiting() {
		c.answer(false)
	}
	f.claim, f.rested = nil, time.Now().Add(f.cfg.PollInterval)
}

// standingClaim returns the number of the claim to keep, and its terms if Redis
// has yet to answer it.
func (f *Fleet) standingClaim() (int64, *fleetLease) {
	switch c := f.claim; {
	case c == nil:
		return 0, nil
	case c.waiting():
		return c.number, &fleetLease{Round: c.Round, Lease: max(c.Lease.Milliseconds(), 1)}
	case !c.taken && time.Since(c.answeredAt) > min(f.cfg.Timeout, c.Lease):
		f.dropClaim() // no call came for it
		return 0, nil
	default:
		return c.number, nil
	}
}

func (f *Fleet) answerClaim(req fleetRequest, reply fleetReply) {
	c := f.claim
	if c == nil || c.number != req.Holds || !c.waiting() {
		return
	}
	if reply.granted {
		c.answer(true)
	} else {
		f.claim = nil
		c.answer(false)
	}
}

// mayAsk reports whether a claim stands a chance, by the last word from Redis.
func (f *Fleet) mayAsk() bool {
	return time.Since(f.last.received) >= f.last.probeWait && !time.Now().Before(f.rested)
}
