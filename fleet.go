package brace

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/circuit"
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

// A fleetLink is a [Fleet] in the terms of the breaker's state machine.
type fleetLink struct {
	fleet  Fleet
	latest atomic.Pointer[translatedView]
}

type translatedView struct {
	original *FleetView
	circuit.View
}

func linkTo(f Fleet) circuit.Fleet {
	if f == nil {
		return nil
	}
	return &fleetLink{fleet: f}
}

// View returns the same pointer until there is news, as the fleet does.
func (l *fleetLink) View() *circuit.View {
	v := l.fleet.View()
	if v == nil {
		return nil
	}
	latest := l.latest.Load()
	if latest == nil || latest.original != v {
		latest = &translatedView{v, circuit.View{
			Round: v.Round, State: circuit.State(v.State), Forced: v.Forced,
			Since: v.Since, DownSince: v.DownSince, OpenFor: v.OpenFor, Err: v.Err,
		}}
		l.latest.Store(latest)
	}
	return &latest.View
}

func (l *fleetLink) Report(r circuit.Report) {
	l.fleet.Report(FleetReport{Round: r.Round, State: State(r.State), Since: r.Since, OpenFor: r.OpenFor, Window: r.Window})
}

func (l *fleetLink) Claim(ctx context.Context, round uint64, lease time.Duration) (release func(), granted bool) {
	return l.fleet.Claim(ctx, FleetClaim{Round: round, Lease: lease})
}
