package simtest_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// model is the breaker's specification, in whole seconds, with every call
// written down instead of counted in buckets.
type model struct {
	cfg        brace.BreakerConfig
	now        int
	state      brace.State
	generation int
	calls      []modelCall
	streak     int
	until      int
	openFor    int
	probing    int
	passed     int
}

type modelCall struct {
	at     int
	failed bool
}

func (m *model) enter(s brace.State) {
	m.state, m.calls, m.streak, m.probing, m.passed = s, nil, 0, 0, 0
	m.generation++
	switch s {
	case brace.StateOpen:
		m.openFor = min(max(2*m.openFor, int(m.cfg.OpenFor.Seconds())), int(m.cfg.MaxOpenFor.Seconds()))
		m.until = m.now + m.openFor
	case brace.StateClosed:
		m.openFor = 0
	}
}

func (m *model) pass(seconds int) {
	if m.now += seconds; m.state == brace.StateOpen && m.now >= m.until {
		m.enter(brace.StateHalfOpen)
	}
}

func (m *model) admit() bool {
	if m.state == brace.StateHalfOpen && m.probing+m.passed < m.cfg.Probes {
		m.probing++
		return true
	}
	return m.state == brace.StateClosed
}

func (m *model) finish(generation int, outcome brace.Outcome) {
	switch {
	case generation != m.generation:
	case m.state == brace.StateHalfOpen:
		m.probing--
		switch outcome {
		case brace.Failure:
			m.enter(brace.StateOpen)
		case brace.Success:
			if m.passed++; m.passed == m.cfg.Probes {
				m.enter(brace.StateClosed)
			}
		}
	case outcome != brace.Neutral:
		m.count(outcome == brace.Failure)
	}
}

func (m *model) count(failed bool) {
	if m.streak++; !failed {
		m.streak = 0
	}
	m.calls = slices.DeleteFunc(append(m.calls, modelCall{m.now, failed}), func(c modelCall) bool { return m.now-c.at >= 10 })
	failures := 0
	for _, c := range m.calls {
		if c.failed {
			failures++
		}
	}
	if m.streak >= m.cfg.ConsecutiveFailures || failures >= m.cfg.FailureCount ||
		len(m.calls) >= m.cfg.MinCalls && float64(failures) >= m.cfg.FailureRate*float64(len(m.calls)) {
		m.enter(brace.StateOpen)
	}
}

func TestBreakerFollowsItsModel(t *testing.T) {
	visits := map[brace.State]int{}
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			m := &model{cfg: brace.BreakerConfig{
				FailureRate:         float64(1+rng.IntN(4)) / 4,
				MinCalls:            2 + rng.IntN(10),
				ConsecutiveFailures: 2 + rng.IntN(6),
				FailureCount:        3 + rng.IntN(10),
				OpenFor:             time.Duration(1+rng.IntN(3)) * time.Second,
				MaxOpenFor:          time.Duration(3+rng.IntN(9)) * time.Second,
				Probes:              1 + rng.IntN(3),
				ProbeTimeout:        24 * time.Hour,
			}}
			b := brace.NewBreaker(m.cfg)

			var running []func(brace.Outcome)
			for step := range 400 {
				switch action := rng.IntN(10); {
				case action == 0:
					seconds := 1 + rng.IntN(6)
					time.Sleep(time.Duration(seconds) * time.Second)
					m.pass(seconds)
				case action <= 4 || len(running) == 0:
					admitted, generation, finish := m.admit(), m.generation, inFlight(t.Context(), b)
					running = append(running, func(outcome brace.Outcome) {
						err := brace.Mark(errBoom, brace.Verdict{Outcome: outcome})
						if outcome == brace.Success && step%2 == 0 {
							err = nil
						}
						require.Equal(t, !admitted, errors.Is(finish(err), brace.ErrBreakerOpen), "seed %d, step %d", seed, step)
						if admitted {
							m.finish(generation, outcome)
						}
					})
				default:
					i := rng.IntN(len(running))
					running[i]([]brace.Outcome{brace.Success, brace.Success, brace.Failure, brace.Neutral}[rng.IntN(4)])
					running = slices.Delete(running, i, i+1)
				}
				require.Equal(t, m.state, b.State(), "seed %d, step %d", seed, step)
				visits[m.state]++
			}
			for _, finish := range running {
				finish(brace.Neutral)
			}
		})
	}
	for _, s := range []brace.State{brace.StateClosed, brace.StateOpen, brace.StateHalfOpen} {
		require.Greater(t, visits[s], 2000, "the walk should spend time in %v", s)
	}
}
