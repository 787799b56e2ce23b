package brace

import (
	"context"
	"time"
)

// follow brings the breaker in line with any news from its fleet.
func (b *Breaker) follow(ctx context.Context) {
	for {
		// In this order, view cannot be older than heard.
		heard := b.heard.Load()
		view := b.cfg.Fleet.View()
		if view == heard || view == nil {
			return
		}
		if outvoted := b.hear(heard, view); outvoted != nil {
			b.report(view.Round, outvoted)
		}
		if b.heard.Load() == view {
			b.announce(ctx)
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
	defer b.heard.Store(view) // last, so that whoever sees the view sees its phase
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
		return &phase{state: view.State, forced: true, shared: true}
	case view.State == StateOpen:
		return &phase{
			state:     StateOpen,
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
	b.cfg.Fleet.Report(FleetReport{Round: round, State: p.state, Since: since, OpenFor: p.openFor, Window: b.cfg.Window})
}

// claim asks for the fleet's probe. A breaker that is open alone, or is cut off
// from its fleet, asks nobody.
func (b *Breaker) claim(ctx context.Context, lease time.Duration) (release func(), granted bool) {
	view := b.heard.Load()
	if view == nil || view.Err != nil || view.State == StateClosed {
		return func() {}, true
	}
	return b.cfg.Fleet.Claim(ctx, FleetClaim{Round: view.Round, Lease: lease})
}

// fleetErr returns why the fleet was out of reach when the breaker last looked.
func (b *Breaker) fleetErr() error {
	if view := b.heard.Load(); view != nil {
		return view.Err
	}
	return nil
}
