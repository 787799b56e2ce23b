package brace_test

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
)

// memoryFleet is a back end with a quorum of two, whose news travels at once.
type memoryFleet struct {
	view atomic.Pointer[brace.FleetView]

	mu         sync.Mutex
	votes      map[*memoryLink]time.Time
	leasedTill *time.Time
}

func newMemoryFleet() *memoryFleet {
	f := &memoryFleet{}
	f.view.Store(&brace.FleetView{})
	f.decide(brace.FleetView{})
	return f
}

func (f *memoryFleet) decide(view brace.FleetView) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.nextRound(view)
}

func (f *memoryFleet) nextRound(view brace.FleetView) {
	old := f.view.Load()
	view.Round, view.DownSince = old.Round+1, view.Since
	if old.State == brace.StateOpen {
		view.DownSince = old.DownSince
	}
	f.votes, f.leasedTill = map[*memoryLink]time.Time{}, nil
	f.view.Store(&view)
}

func (f *memoryFleet) force(s brace.State) {
	f.decide(brace.FleetView{State: s, Forced: true, Since: time.Now()})
}

// memoryLink is one instance's link to a memoryFleet.
type memoryLink struct {
	fleet  *memoryFleet
	lost   atomic.Pointer[brace.FleetView]
	kept   atomic.Pointer[brace.FleetReport]
	claims atomic.Int32
}

func (l *memoryLink) cut() { l.lost.Store(&brace.FleetView{Err: errBoom}) }

func (l *memoryLink) mend() {
	if r := l.kept.Swap(nil); r != nil {
		l.deliver(*r)
	}
	l.lost.Store(nil)
}

func (l *memoryLink) View() *brace.FleetView {
	if lost := l.lost.Load(); lost != nil {
		return lost
	}
	return l.fleet.view.Load()
}

func (l *memoryLink) Report(r brace.FleetReport) {
	if l.lost.Load() != nil {
		l.kept.Store(&r)
	} else {
		l.deliver(r)
	}
}

func (l *memoryLink) deliver(r brace.FleetReport) {
	f := l.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	next := brace.FleetView{State: r.State, Since: r.Since, OpenFor: r.OpenFor}
	switch view := f.view.Load(); {
	case view.Round != r.Round, view.Forced:
	case view.State == brace.StateOpen:
		f.nextRound(next)
	case r.State == brace.StateClosed:
		delete(f.votes, l)
	default:
		f.votes[l] = r.Since.Add(r.OpenFor + r.Window)
		maps.DeleteFunc(f.votes, func(_ *memoryLink, lapses time.Time) bool { return time.Now().After(lapses) })
		if len(f.votes) >= 2 {
			f.nextRound(next)
		}
	}
}

func (l *memoryLink) Claim(_ context.Context, c brace.FleetClaim) (release func(), granted bool) {
	l.claims.Add(1)
	f := l.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.Round != f.view.Load().Round || f.leasedTill != nil && time.Now().Before(*f.leasedTill) {
		return nil, false
	}
	till := time.Now().Add(c.Lease)
	f.leasedTill = &till
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.leasedTill == &till {
			f.leasedTill = nil
		}
	}, true
}
