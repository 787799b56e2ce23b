package brace

import (
	"context"
	"slices"
)

type probeKey struct{}

// withProbe marks ctx as that of the probe in s; or of none, if s is nil.
func withProbe(ctx context.Context, s *slot) context.Context {
	return context.WithValue(ctx, probeKey{}, s)
}

func probeOf(ctx context.Context) *slot {
	s, _ := ctx.Value(probeKey{}).(*slot)
	return s
}

// admitNested decides on a call that found no slot, and whose context is that of
// the probe in s. The first is refused, like any second call. That shows that no
// probe may succeed without its nested calls, so those of later probes pass.
func (t *trial) admitNested(s *slot) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.ownSlot(s)
	if own == nil {
		return false
	}
	passes := t.nested && !own.hindered.Load()
	t.nested = true
	if !passes && !t.cfg.ObserveOnly {
		for ; s != nil; s = s.outer {
			s.hindered.Store(true)
		}
	}
	return passes
}

// ownSlot returns the slot of t that s is or runs in, or nil.
func (t *trial) ownSlot(s *slot) *slot {
	for s != nil && !slices.Contains(t.running, s) {
		s = s.outer
	}
	return s
}

// isLoneProbe reports whether a breaker further out has let only this call through.
func (c call) isLoneProbe(ctx context.Context) bool {
	for at := c.at; at != nil; at = at.outer {
		if b, ok := at.layer.(*Breaker); ok && b.cfg.Probes == 1 && b.phase.Load().trial.runs(probeOf(ctx)) {
			return true
		}
	}
	return false
}

// runs reports whether s is or runs in a slot of t, which may be nil.
func (t *trial) runs(s *slot) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ownSlot(s) != nil
}
