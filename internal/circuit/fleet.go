package circuit

import (
	"context"
	"time"
)

// A Fleet is a breaker's link to those of other instances. It, [View] and [Report]
// mirror the public types, which have the contract.
type Fleet interface {
	View() *View
	Report(r Report)
	Claim(ctx context.Context, round uint64, lease time.Duration) (release func(), granted bool)
}

// A View is a fleet's decision.
type View struct {
	Round            uint64
	State            State
	Forced           bool
	Since, DownSince time.Time
	OpenFor          time.Duration
	Err              error
}

// A Report says that a breaker's own calls have opened or closed it.
type Report struct {
	Round           uint64
	State           State
	Since           time.Time
	OpenFor, Window time.Duration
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
func (b *Breaker) hear(heard, view *View) (outvoted *phase) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.heard.Load() != heard {
		return nil
	}
	b.news.waiting.Store(true) // The fleet may have been lost, or found again.
	defer b.heard.Store(view)  // It comes last, so that whoever sees the view sees its phase.
	if view.Err != nil || view.Round == b.round {
		return nil
	}
	b.round = view.Round

	p := b.phase.Load()
	switch {
	case p.Forced && !p.shared: // This instance's own operator comes first.
	case view.Forced, view.State == Open, p.Forced, b.closedBy(view, p):
		b.enter(b.phaseOf(view))
	case p.State == Open && b.now()-p.openedAt < p.openFor:
		return p
	}
	return nil
}

// closedBy reports whether a closed round ends p. It does not if the breaker
// has seen failures since, or if the fleet has merely lost its memory.
func (b *Breaker) closedBy(view *View, p *phase) bool {
	return p.State != Closed && !view.Since.IsZero() && (p.shared || view.Since.Sub(b.born) >= p.openedAt)
}

func (b *Breaker) phaseOf(view *View) *phase {
	switch {
	case view.Forced:
		return &phase{Status: Status{view.State, reasonForced, true}, shared: true}
	case view.State == Open:
		return &phase{
			Status:    Status{State: Open, Reason: reasonFleet},
			breaker:   b,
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
	b.round = 0 // Whichever round the fleet is in when it returns is news.
	return b.closed()
}

func (b *Breaker) report(round uint64, p *phase) {
	since := time.Now()
	if p.State == Open {
		since = b.born.Add(p.openedAt)
	}
	b.fleet.Report(Report{Round: round, State: p.State, Since: since, OpenFor: p.openFor, Window: b.settings.Load().Window})
}

// claim asks for the fleet's probe. A breaker that is open alone, or is cut off
// from its fleet, asks nobody.
func (b *Breaker) claim(ctx context.Context, lease time.Duration) (release func(), granted bool) {
	view := b.heard.Load()
	if view == nil || view.Err != nil || view.State == Closed {
		return func() {}, true
	}
	return b.fleet.Claim(ctx, view.Round, lease)
}

// FleetErr returns why the fleet was out of reach when the breaker last looked.
func (b *Breaker) FleetErr() error {
	if view := b.heard.Load(); view != nil {
		return view.Err
	}
	return nil
}
