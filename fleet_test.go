package brace_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

type fleetMember struct {
	*brace.Dependency
	link *memoryLink
	log  eventLog
}

func (f *memoryFleet) join(cfg brace.BreakerConfig) *fleetMember {
	m := &fleetMember{link: &memoryLink{fleet: f}}
	cfg.Fleet = m.link
	m.Dependency = brace.Observe("payments", brace.NewBreaker(cfg), m.log.observe)
	return m
}

func (m *fleetMember) trip() { repeat(context.Background(), 10, m, fail) }

// fleetOfThree runs test in a bubble. The fleet starts in the given state.
func fleetOfThree(t *testing.T, start brace.State, cfg brace.BreakerConfig, test func(t *testing.T, f *memoryFleet, a, b, c *fleetMember)) {
	synctest.Test(t, func(t *testing.T) {
		f := newMemoryFleet()
		a, b, c := f.join(cfg), f.join(cfg), f.join(cfg)
		if start != brace.StateClosed {
			a.trip()
			b.trip()
		}
		if start == brace.StateHalfOpen {
			time.Sleep(f.view.Load().OpenFor)
		}
		requireAll(t, start, a, b, c)
		test(t, f, a, b, c)
	})
}

func requireAll(t *testing.T, want brace.State, members ...*fleetMember) {
	t.Helper()
	for i, m := range members {
		require.Equal(t, want, m.Stats().State, "member %d", i)
	}
}

func TestFleetOpensOnAQuorumAndNewcomersJoinItOpen(t *testing.T) {
	fleetOfThree(t, brace.StateClosed, brace.BreakerConfig{}, func(t *testing.T, f *memoryFleet, a, b, c *fleetMember) {
		a.trip()
		requireAll(t, brace.StateOpen, a)
		requireAll(t, brace.StateClosed, b, c)

		b.trip()
		time.Sleep(12 * time.Second)
		opened := f.view.Load()
		for _, m := range []*fleetMember{a, b, c, f.join(brace.BreakerConfig{})} {
			err := m.Do(t.Context(), explode)
			assert.ErrorIs(t, err, brace.ErrBreakerOpen)
			assert.Equal(t, 18*time.Second, details(t, err).RetryAfter)
			assert.Len(t, m.log.of(brace.EventStateChange), 1)
			assert.Zero(t, m.link.claims.Load())
		}
		assert.Same(t, opened, f.view.Load())
	})
}

func TestMemberThatIsOpenAloneProbesAloneAndTakesBackItsVote(t *testing.T) {
	fleetOfThree(t, brace.StateClosed, brace.BreakerConfig{}, func(t *testing.T, _ *memoryFleet, a, b, c *fleetMember) {
		a.trip()
		time.Sleep(30 * time.Second)
		require.NoError(t, a.Do(t.Context(), succeed))
		assert.Zero(t, a.link.claims.Load())
		b.trip()
		requireAll(t, brace.StateClosed, a, c)
	})
}

func TestFleetSendsOneProbeACoolDownAndSharesItsGrowth(t *testing.T) {
	cfg := brace.BreakerConfig{OpenFor: time.Second, MaxOpenFor: time.Minute}
	fleetOfThree(t, brace.StateHalfOpen, cfg, func(t *testing.T, _ *memoryFleet, a, b, c *fleetMember) {
		members := []*fleetMember{a, b, c}
		for round, next := range []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second} {
			finish := inFlight(t.Context(), members[round])
			for _, m := range members {
				assert.ErrorIs(t, m.Do(t.Context(), explode), brace.ErrBreakerOpen)
			}
			require.Equal(t, errBoom, finish(errBoom))
			for _, m := range members {
				assert.Equal(t, next, details(t, m.Do(t.Context(), explode)).RetryAfter)
			}
			time.Sleep(next)
		}
		require.NoError(t, c.Do(t.Context(), succeed))
		requireAll(t, brace.StateClosed, a, b, c)
	})
}

func TestFleetProbeWithoutAResultIsReturned(t *testing.T) {
	fleetOfThree(t, brace.StateHalfOpen, brace.BreakerConfig{}, func(t *testing.T, _ *memoryFleet, a, b, c *fleetMember) {
		assert.ErrorIs(t, a.Do(cancelledAfter(t, time.Second), hang), context.Canceled)
		assert.Panics(t, func() { _ = b.Do(t.Context(), explode) })
		assert.NoError(t, c.Do(t.Context(), succeed))
	})
}

func TestFleetProbeThatOutlivesItsLeaseIsVoid(t *testing.T) {
	fleetOfThree(t, brace.StateHalfOpen, brace.BreakerConfig{}, func(t *testing.T, _ *memoryFleet, a, b, c *fleetMember) {
		late := inFlight(t.Context(), a)
		time.Sleep(30 * time.Second)
		second := inFlight(t.Context(), b)
		require.NoError(t, late(nil))
		assert.ErrorIs(t, c.Do(t.Context(), explode), brace.ErrBreakerOpen)
		require.Equal(t, errBoom, second(errBoom))
		requireAll(t, brace.StateOpen, a, b, c)
	})
}

func TestBreakerCutOffFromItsFleetCarriesOnAloneAndSaysSo(t *testing.T) {
	fleetOfThree(t, brace.StateOpen, brace.BreakerConfig{}, func(t *testing.T, _ *memoryFleet, a, b, c *fleetMember) {
		for range 2 {
			c.link.cut()
			assert.True(t, c.Stats().FleetLost)
		}
		assert.Equal(t, []brace.Event{{Kind: brace.EventFleetLost, Dependency: "payments", Err: errBoom}}, c.log.of(brace.EventFleetLost))
		requireAll(t, brace.StateOpen, c)

		time.Sleep(30 * time.Second)
		require.NoError(t, c.Do(t.Context(), succeed))
		assert.Zero(t, c.link.claims.Load())
		requireAll(t, brace.StateHalfOpen, a, b)

		c.link.mend()
		requireAll(t, brace.StateClosed, a, b, c)
		assert.False(t, c.Stats().FleetLost)
		assert.Len(t, c.log.of(brace.EventFleetRejoined), 1)
	})
}

func TestFleetThatForgetsIsVotedOpenAgainForTheRestOfTheCoolDown(t *testing.T) {
	fleetOfThree(t, brace.StateOpen, brace.BreakerConfig{}, func(t *testing.T, f *memoryFleet, a, b, _ *fleetMember) {
		time.Sleep(10 * time.Second)
		f.decide(brace.FleetView{})
		requireAll(t, brace.StateOpen, a, b)
		assert.Equal(t, 20*time.Second, details(t, f.join(brace.BreakerConfig{}).Do(t.Context(), explode)).RetryAfter)
	})
}

func TestFleetClosingEndsOnlyTheOpeningsBeforeIt(t *testing.T) {
	fleetOfThree(t, brace.StateClosed, brace.BreakerConfig{}, func(t *testing.T, f *memoryFleet, a, b, c *fleetMember) {
		a.trip()
		b.link.cut()
		time.Sleep(time.Second)
		f.decide(brace.FleetView{Since: time.Now()})
		time.Sleep(time.Second)
		b.trip()
		b.link.mend()
		requireAll(t, brace.StateClosed, a, c)
		requireAll(t, brace.StateOpen, b)

		a.trip() // and b has voted anew
		requireAll(t, brace.StateOpen, c)
	})
}

func TestForcedFleetHoldsThroughAnOutageUntilALocalReset(t *testing.T) {
	fleetOfThree(t, brace.StateClosed, brace.BreakerConfig{}, func(t *testing.T, f *memoryFleet, a, b, c *fleetMember) {
		f.force(brace.StateClosed)
		a.trip()
		requireAll(t, brace.StateClosed, a)

		f.force(brace.StateOpen)
		requireAll(t, brace.StateOpen, a, b, c)
		a.link.cut()
		time.Sleep(time.Hour)
		requireAll(t, brace.StateOpen, a, b, c)
		a.Breaker().Reset()
		requireAll(t, brace.StateClosed, a)
		a.link.mend()
		requireAll(t, brace.StateOpen, a)

		f.decide(brace.FleetView{})
		requireAll(t, brace.StateClosed, a, b, c)
	})
}

func TestLocalForcingOverridesTheFleetAndCastsNoVote(t *testing.T) {
	fleetOfThree(t, brace.StateClosed, brace.BreakerConfig{}, func(t *testing.T, f *memoryFleet, a, b, c *fleetMember) {
		a.Breaker().ForceOpen()
		b.Breaker().ForceOpen()
		requireAll(t, brace.StateClosed, c)

		c.Breaker().ForceClosed()
		f.force(brace.StateOpen)
		requireAll(t, brace.StateClosed, c)
		c.Breaker().Reset()
		requireAll(t, brace.StateOpen, c)
		assert.Len(t, c.log.of(brace.EventStateChange), 1)
	})
}

func TestObservingMembersVoteButRefuseNothing(t *testing.T) {
	fleetOfThree(t, brace.StateOpen, brace.BreakerConfig{ObserveOnly: true}, func(t *testing.T, _ *memoryFleet, _, _, c *fleetMember) {
		assert.NoError(t, c.Do(t.Context(), succeed))
		assert.Len(t, c.log.of(brace.EventWouldRefuse), 1)
	})
}

func TestDisabledBreakerIgnoresItsFleet(t *testing.T) {
	f := newMemoryFleet()
	f.force(brace.StateOpen)
	m := f.join(brace.BreakerConfig{Disabled: true})
	assert.NoError(t, m.Do(t.Context(), succeed))
	requireAll(t, brace.StateClosed, m)
}

func TestFleetHearsOfAnOpeningBeforeASlowListenerDoes(t *testing.T) {
	fleetOfThree(t, brace.StateClosed, brace.BreakerConfig{}, func(t *testing.T, f *memoryFleet, a, _, c *fleetMember) {
		a.trip()
		var others brace.State
		f.join(brace.BreakerConfig{OnStateChange: func(_, _ brace.State) { others = c.Stats().State }}).trip()
		assert.Equal(t, brace.StateOpen, others)
	})
}

func TestFleetRulesOutSeveralProbesAndGroups(t *testing.T) {
	link := &memoryLink{fleet: newMemoryFleet()}
	assert.NoError(t, brace.BreakerConfig{Fleet: link, Probes: 1}.Validate())
	assert.ErrorContains(t, brace.BreakerConfig{Fleet: link, Probes: 2}.Validate(), "BreakerConfig.Probes is 2; want 0 (the default) or 1 with a Fleet")
	assert.ErrorContains(t, brace.BreakerConfig{Fleet: link, ProbeShare: 0.1}.Validate(), "BreakerConfig.ProbeShare is 0.1; want 0 with a Fleet")
	group := brace.GroupConfig{Member: brace.Config{Name: "hosts", Breaker: brace.BreakerConfig{Fleet: link}}}
	assert.ErrorContains(t, group.Validate(), "GroupConfig.Member.Breaker.Fleet")
}

func TestClosedBreakerInAFleetAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	b := brace.NewBreaker(brace.BreakerConfig{Fleet: &memoryLink{fleet: newMemoryFleet()}})
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _ = b.Do(t.Context(), succeed) }))
}

// Whatever befalls a fleet under load, its members close once all is well, and
// each one's events form an unbroken chain.
func TestFleetRecoversFromAnyHistory(t *testing.T) {
	for seed := range uint64(20) {
		fleetOfThree(t, brace.StateClosed, brace.BreakerConfig{OpenFor: time.Second, Window: time.Second}, func(t *testing.T, f *memoryFleet, a, b, c *fleetMember) {
			members, random := []*fleetMember{a, b, c}, rand.New(rand.NewPCG(seed, 0))
			var down, done atomic.Bool
			var callers sync.WaitGroup
			for i := range 6 {
				callers.Go(func() {
					for ; !done.Load(); time.Sleep(50 * ms) {
						_ = members[i%3].Do(t.Context(), taking(50*ms, map[bool]error{true: errBoom}[down.Load()]))
					}
				})
			}
			for range 40 {
				m := members[random.IntN(3)]
				steps := []func(){
					m.link.cut, m.link.mend, m.Breaker().Reset,
					func() { down.Store(true) }, func() { down.Store(false) },
					func() { f.decide(brace.FleetView{}) }, func() { f.force(brace.State(random.IntN(2))) },
				}
				steps[random.IntN(len(steps))]()
				time.Sleep(time.Duration(random.IntN(20)) * 50 * ms)
			}
			down.Store(false)
			if f.view.Load().Forced {
				f.decide(brace.FleetView{Since: time.Now()})
			}
			for _, m := range members {
				m.link.mend()
			}
			time.Sleep(5 * time.Second)
			done.Store(true)
			callers.Wait()

			requireAll(t, brace.StateClosed, members...)
			for _, m := range members {
				state := brace.StateClosed
				for _, e := range m.log.of(brace.EventStateChange) {
					require.Equal(t, state, e.From, "seed %d", seed)
					state = e.To
				}
				require.Len(t, m.log.of(brace.EventFleetRejoined), len(m.log.of(brace.EventFleetLost)), "seed %d", seed)
			}
		})
	}
}
