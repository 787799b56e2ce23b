package brace

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A trial hands out the probe slots of one half-open phase, and judges the
// results.
type trial struct {
	cfg *BreakerConfig

	mu             sync.Mutex
	lease          time.Duration
	running        []*slot
	passed, failed int
	credit         float64 // with ProbeShare: each caller adds the share, and a probe costs 1
	verdict        State
	nested         bool // see admitNested
}

type slot struct {
	start, lease time.Duration
	outer        *slot       // the probe that this one runs in, if any
	hindered     atomic.Bool // a call nested in it was refused, by any breaker
}

func (s *slot) expired(now time.Duration) bool { return now-s.start >= s.lease }

func newTrial(cfg *BreakerConfig) *trial {
	return &trial{cfg: cfg, lease: cfg.ProbeTimeout, credit: 1, verdict: StateHalfOpen}
}

func (t *trial) admit(now time.Duration, outer *slot) (*slot, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(now)
	if t.verdict != StateHalfOpen || len(t.running)+t.passed+t.failed >= t.cfg.Probes {
		return nil, false
	}
	if t.cfg.ProbeShare > 0 {
		if t.credit += t.cfg.ProbeShare; t.credit < 1 {
			return nil, false
		}
		t.credit--
	}
	s := &slot{start: now, lease: t.lease, outer: outer}
	t.running = append(t.running, s)
	return s, true
}

// finish frees s and returns the state that the results so far call for.
func (t *trial) finish(s *slot, now time.Duration, outcome Outcome) State {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(now)
	i := slices.Index(t.running, s)
	if i < 0 || t.verdict != StateHalfOpen {
		return StateHalfOpen
	}
	t.running = slices.Delete(t.running, i, i+1)
	if s.hindered.Load() && outcome == Failure {
		outcome = Neutral
	}

	switch outcome {
	case Success:
		t.passed++
	case Failure:
		t.failed++
	case Neutral:
		t.credit = max(t.credit, 1) // the next caller takes its place
	}
	switch {
	case t.failed > 0 && (t.cfg.ProbeShare == 0 || reaches(t.failed, t.cfg.Probes, t.cfg.FailureRate)):
		t.verdict = StateOpen
	case t.passed+t.failed == t.cfg.Probes:
		t.verdict = StateClosed
	}
	return t.verdict
}

// expire frees the slots of probes that have not returned. It lengthens the
// lease, or a dependency slower than ProbeTimeout could never close the breaker.
func (t *trial) expire(now time.Duration) {
	t.running = slices.DeleteFunc(t.running, func(s *slot) bool {
		if s.expired(now) {
			t.lease = max(t.lease, times(s.lease, 2))
		}
		return s.expired(now)
	})
}
