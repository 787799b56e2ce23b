package brace

import (
	"context"
	"errors"
	"time"
)

// A Fleet is one instance's link to the breakers that the other instances of a
// service keep for the same dependency. The braceredis module has one.
//
// Each breaker counts its own calls, and reports when they open or close it.
// The fleet decides what holds for everyone, in numbered rounds. Its methods
// must be safe for concurrent use.
type Fleet interface {
	// View returns the latest that this instance has heard, or nil if nothing
	// yet. Every call through the breaker asks, so View must only load a
	// pointer, the same one until there is news. A view is never modified.
	View() *FleetView
	// Report passes r on without waiting. While the fleet cannot be reached, it
	// keeps the latest report for later.
	Report(r FleetReport)
	// Claim asks for the only probe of an open round, and is refused before the
	// round's time is up or while another instance has the probe. Any caller of a
	// half-open breaker may ask, so most refusals must come from memory. If the
	// fleet cannot be reached, Claim soon grants the probe.
	//
	// The breaker calls release when a granted probe ends, after reporting its
	// result if it has one.
	Claim(ctx context.Context, c FleetClaim) (release func(), granted bool)
}

// A FleetView is a [Fleet]'s decision. Its times are on this host's clock.
type FleetView struct {
	Round     uint64        // changes with each decision, and is not 0
	State     State         // StateClosed or StateOpen; a breaker turns half-open by itself
	Forced    bool          // an operator set State
	Since     time.Time     // when the fleet decided; zero if it is closed only because it is new
	OpenFor   time.Duration // the cool-down, from Since
	DownSince time.Time     // when the first of this run of open rounds began

	// Err is why the fleet cannot be reached. If it is set, the rest is ignored.
	Err error
}

// A FleetReport says that a breaker's own calls have opened or closed it. It is
// void unless the fleet is still in Round, and not forced.
//
// In a closed round, StateOpen is a vote to open, which lapses OpenFor plus
// Window after Since, and StateClosed takes the vote back. In an open round, the
// report is a probe's result and starts the next round.
type FleetReport struct {
	Round   uint64
	State   State
	Since   time.Time     // when the breaker moved
	OpenFor time.Duration // the cool-down that it chose, if it opened
	Window  time.Duration // its BreakerConfig.Window
}

// A FleetClaim asks for the probe of Round, to be kept for at most Lease.
type FleetClaim struct {
	Round uint64
	Lease time.Duration
}

func (c *BreakerConfig) validateFleet() error {
	const why = " with a Fleet, which sends one probe at a time"
	return errors.Join(
		check.Want(c.Fleet == nil || c.Probes <= 1, "BreakerConfig.Probes", c.Probes, "0 (the default) or 1"+why),
		check.Want(c.Fleet == nil || c.ProbeShare == 0, "BreakerConfig.ProbeShare", c.ProbeShare, "0"+why),
	)
}

// follow brings the breaker in line with any news from its fleet.
func (b *Breaker) follow() {
	for {
		// In this order, view cannot be older than heard.
		heard := b.heard.Load()
		view := b.fleet.View()
		if view == heard || view == nil {
			return
		}
		if outvoted := b.hear(heard, view); outvoted != nil {
			b.report(view.Round, outvoted)
		}
		if b.heard.Load() == view {
			return
		}
	}
}

// hear takes view in place of heard, unless another goroutine was first. It
// returns the phase if it stays open in a new closed round, which lacks its vote.
func (b *Breaker) hear(heard, view *FleetView) (outvoted *phase) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.heard.Load() != heard {
		return nil
	}
	b.news.waiting.Store(true) // The fleet may have been lost, or found again.
	defer b.heard.Store(view)  // last, so that whoever sees the view sees its phase
	if view.Err != nil || view.Round == b.round {
		return nil
	}
	b.round = view.Round

	p := b.phase.Load()
	switch {
	case p.forced && !p.shared: // this instance's own operator comes first
	case view.Forced, view.State == StateOpen, p.forced, b.closedBy(view, p):
		b.enter(b.phaseOf(view))
	case p.state == StateOpen && b.now()-p.openedAt < p.openFor:
		return p
	}
	return nil
}

// closedBy reports whether a closed round ends p. It does not if the breaker
// has seen failures since, or if the fleet has merely lost its memory.
func (b *Breaker) closedBy(view *FleetView, p *phase) bool {
	return p.state != StateClosed && !view.Since.IsZero() && (p.shared || view.Since.Sub(b.born) >= p.openedAt)
}

func (b *Breaker) phaseOf(view *FleetView) *phase {
	switch {
	case view.Forced:
		return &phase{state: view.State, reason: reasonForced, forced: true, shared: true}
	case view.State == StateOpen:
		return &phase{
			state:     StateOpen,
			reason:    reasonFleet,
			shared:    true,
			downSince: view.DownSince.Sub(b.born),
			openedAt:  view.Since.Sub(b.born),
			openFor:   view.OpenFor,
		}
	default:
		return b.closed()
	}
}

// fresh returns the phase of a breaker with no history. b.mu must be held.
func (b *Breaker) fresh() *phase {
	if view := b.heard.Load(); view != nil && view.Err == nil {
		return b.phaseOf(view)
	}
	b.round = 0 // whichever round the fleet is in when it returns is news
	return b.closed()
}

func (b *Breaker) report(round uint64, p *phase) {
	since := time.Now()
	if p.state == StateOpen {
		since = b.born.Add(p.openedAt)
	}
	b.fleet.Report(FleetReport{Round: round, State: p.state, Since: since, OpenFor: p.openFor, Window: b.cfg.Load().Window})
}

// claim asks for the fleet's probe. A breaker that is open alone, or is cut off
// from its fleet, asks nobody.
func (b *Breaker) claim(ctx context.Context, lease time.Duration) (release func(), granted bool) {
	view := b.heard.Load()
	if view == nil || view.Err != nil || view.State == StateClosed {
		return func() {}, true
	}
	return b.fleet.Claim(ctx, FleetClaim{Round: view.Round, Lease: lease})
}

// fleetErr returns why the fleet was out of reach when the breaker last looked.
func (b *Breaker) fleetErr() error {
	if view := b.heard.Load(); view != nil {
		return view.Err
	}
	return nil
}
