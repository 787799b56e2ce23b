package circuit

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Result is what one attempt, or a whole trial, has shown.
type Result uint8

// The results.
const (
	Undecided Result = iota
	Passed
	Failed
)

// Rules say how a trial is held.
type Rules struct {
	Probes      int
	Share       float64 // With a share, probes are a sample of the traffic, judged by FailureRate.
	FailureRate float64
	Lease       time.Duration // A probe that takes longer loses its permit and its say.
}

// A Trial admits the probes of one half-open phase, and judges their results.
//
// Invariant: the probes running, passed and failed are never more than
// Rules.Probes, and a result once reached does not change.
type Trial struct {
	mu             sync.Mutex
	rules          Rules
	running        []*Probe
	passed, failed int
	credit         float64 // With a share, each caller adds that much, and a probe costs 1.
	result         Result
	sawNested      bool
}

// A Probe is the permit of one trial call, or of a sample in an outage.
type Probe struct {
	outer   *Probe // the probe that this one runs in, if any
	sampled *phase // set for a sample

	start, lease time.Duration
	unclaim      func()
	alone        bool
	hindered     atomic.Bool // A breaker refused a call nested in it.
}

type probeKey struct{}

// Within returns the context for the attempt that has p, and for the calls nested in it.
func Within(ctx context.Context, p *Probe) context.Context {
	return context.WithValue(ctx, probeKey{}, p)
}

func probeOf(ctx context.Context) *Probe {
	p, _ := ctx.Value(probeKey{}).(*Probe)
	return p
}

// Alone reports whether p is a trial's only probe, for which every other call is refused.
func (p *Probe) Alone() bool { return p.alone }

// samples reports whether p is, or runs in, a sample of an outage. p may be nil.
func (p *Probe) samples(outage *phase) bool {
	return p != nil && (p.sampled == outage || p.outer.samples(outage))
}

// NewTrial returns a trial that has admitted nothing yet.
func NewTrial(rules Rules) *Trial { return &Trial{rules: rules, credit: 1} }

// Admit returns a probe for a call that runs in outer, or nil if none is free.
func (t *Trial) Admit(now time.Duration, outer *Probe) *Probe {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(now)
	if t.result != Undecided || len(t.running)+t.passed+t.failed >= t.rules.Probes {
		return nil
	}
	if t.rules.Share > 0 {
		t.credit += t.rules.Share
		if t.credit < 1 {
			return nil
		}
		t.credit--
	}
	p := &Probe{outer: outer, start: now, lease: t.rules.Lease, alone: t.rules.Probes == 1}
	t.running = append(t.running, p)
	return p
}

// AdmitNested decides on a call that runs in outer and got no probe of its own.
// The first such call is refused, like any second call. That shows that a probe
// cannot succeed without its nested calls, so those of later probes pass.
//
// If a refusal is enforced, it excuses the failure of every probe around it.
func (t *Trial) AdmitNested(outer *Probe, enforced bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := t.around(outer)
	if own == nil {
		return false
	}
	passes := t.sawNested && !own.hindered.Load()
	t.sawNested = true
	for p := outer; p != nil && !passes && enforced; p = p.outer {
		p.hindered.Store(true)
	}
	return passes
}

// Runs reports whether p is, or runs in, a probe of this trial.
func (t *Trial) Runs(p *Probe) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.around(p) != nil
}

func (t *Trial) around(p *Probe) *Probe {
	for p != nil && !slices.Contains(t.running, p) {
		p = p.outer
	}
	return p
}

// Finish takes in p's result, and returns the trial's if p has decided it.
func (t *Trial) Finish(p *Probe, now time.Duration, r Result) Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(now)
	i := slices.Index(t.running, p)
	if i < 0 || t.result != Undecided {
		return Undecided
	}
	t.running = slices.Delete(t.running, i, i+1)

	switch {
	case r == Passed:
		t.passed++
	case r == Failed && !p.hindered.Load():
		t.failed++
	default:
		t.credit = max(t.credit, 1) // The next caller probes instead.
	}
	switch {
	case t.failed > 0 && (t.rules.Share == 0 || float64(t.failed)/float64(t.rules.Probes) >= t.rules.FailureRate):
		t.result = Failed
	case t.passed+t.failed == t.rules.Probes:
		t.result = Passed
	}
	return t.result
}

// expire takes back the probes that have not returned. It doubles the lease, or a
// dependency that is slower than the lease could never close the breaker.
func (t *Trial) expire(now time.Duration) {
	t.running = slices.DeleteFunc(t.running, func(p *Probe) bool {
		expired := now-p.start >= p.lease
		if expired {
			t.rules.Lease = max(t.rules.Lease, 2*min(p.lease, math.MaxInt64/2))
		}
		return expired
	})
}
