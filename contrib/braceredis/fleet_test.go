package braceredis_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestOpeningReachesTheFleetInOnePollOnceItHasAQuorum(t *testing.T) {
	simulate(t, func(s *sim) {
		s.cfg.Quorum = 3
		a, b, c := s.three(brace.StateClosed)
		idle := s.join()
		trip(a, b)
		s.pass(time.Second)
		requireState(s.T, brace.StateClosed, c, idle)
		trip(c)
		s.pass(pollInterval)
		s.requireRefused(a, b, c, idle)
	})
}

func TestInstanceWithALocalFaultNeverOpensTheFleet(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, c := s.three(brace.StateClosed)
		for range 4 {
			trip(a)
			s.pass(coolDown)
			requireState(s.T, brace.StateClosed, b, c)
		}
	})
}

func TestVoteEnds(t *testing.T) {
	for name, end := range map[string]func(*sim, *instance){
		"when it lapses":          func(s *sim, _ *instance) { s.pass(coolDown + s.breaker.Window) },
		"when its voter recovers": func(s *sim, a *instance) { s.pass(coolDown); s.probe(a)(nil) },
		"when its voter leaves":   func(s *sim, a *instance) { s.pass(0); a.fleet.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *sim) {
				a, b, c := s.three(brace.StateClosed)
				trip(a)
				end(s, a)
				trip(b)
				s.pass(pollInterval)
				requireState(s.T, brace.StateClosed, c)
			})
		})
	}
}

func TestNewInstanceJoinsAnOpenFleetAsOpenAndOverwritesNothing(t *testing.T) {
	simulate(t, func(s *sim) {
		s.three(brace.StateOpen)
		before := s.redis.Dump()
		var refusal *brace.Error
		require.ErrorAs(s, s.join().call(healthy), &refusal)
		assert.Equal(s, coolDown-pollInterval, refusal.RetryAfter)
		s.pass(pollInterval)
		assert.Equal(s, before, s.redis.Dump())
	})
}

func TestProbesResultReopensOrClosesEveryone(t *testing.T) {
	for name, resend := range map[string]bool{"sent once": false, "every command sent twice": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *sim) {
				s.resend, s.breaker.MaxOpenFor = resend, time.Minute
				a, b, c := s.three(brace.StateHalfOpen)
				finish := s.probe(a)
				s.requireRefused(a, b, c)
				finish(errDown)

				s.pass(2*coolDown - time.Millisecond)
				requireState(s.T, brace.StateOpen, a, b, c)
				s.pass(time.Millisecond)
				finish = s.probe(c)
				s.requireRefused(a, b, c)
				finish(nil)
				requireState(s.T, brace.StateClosed, c)
				s.pass(pollInterval)
				requireState(s.T, brace.StateClosed, a, b)
			})
		})
	}
}

func TestCoolDownEndsTogetherWhateverTheClocksSay(t *testing.T) {
	for _, skew := range []time.Duration{-time.Minute, time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			simulate(t, func(s *sim) {
				s.skew = skew
				a, b, c := s.three(brace.StateOpen)
				s.pass(coolDown - pollInterval - time.Millisecond)
				requireState(s.T, brace.StateOpen, a, b, c)
				s.pass(time.Millisecond)
				requireState(s.T, brace.StateHalfOpen, a, b, c)
				s.probe(c)(nil)
			})
		})
	}
}

func TestFailedProbersGiveTheOthersAHeadStart(t *testing.T) {
	simulate(t, func(s *sim) {
		s.cfg.Quorum = 3
		a, b, c := s.three(brace.StateClosed)
		trip(a, b, c)
		s.pass(coolDown)
		s.probe(a)(errDown)
		s.pass(coolDown)
		s.requireRefused(a)
		s.probe(b)(errDown)

		s.pass(2*coolDown - time.Millisecond)
		s.requireRefused(a, b)
		s.pass(time.Millisecond) // nobody else came
		s.probe(a)(errDown)
		s.pass(coolDown)
		s.requireRefused(a, b)
		s.probe(c)(nil)
	})
}

func TestDeadProbersLeaseExpiresAndItsLateResultIsVoid(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, c := s.three(brace.StateHalfOpen)
		late := s.probe(a)
		s.pass(probeLease - time.Millisecond)
		s.requireRefused(a, b, c)
		s.pass(time.Millisecond)
		s.requireRefused(a) // a hung probe counts as a failed one

		finish := s.probe(b)
		late(nil)
		s.pass(pollInterval)
		s.requireRefused(a, b, c)
		finish(nil)
	})
}

func TestProbeIsReturned(t *testing.T) {
	for name, end := range map[string]func(a *instance, finish func(error)){
		"when it is cancelled":     func(_ *instance, finish func(error)) { finish(errNeutral) },
		"when its instance leaves": func(a *instance, finish func(error)) { a.fleet.Close(); finish(errDown) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *sim) {
				a, b, _ := s.three(brace.StateHalfOpen)
				end(a, s.probe(a))
				s.probe(b)(nil)
			})
		})
	}
}

var errNeutral = brace.Mark(context.Canceled, brace.Verdict{Outcome: brace.Neutral})

func TestCallersWhoCannotWaitForRedisStillProbe(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, _ := s.three(brace.StateHalfOpen)
		impatient := func(in *instance) error {
			in.link.delay.Store(int64(100 * time.Millisecond))
			ctx, cancel := context.WithTimeout(s.Context(), 60*time.Millisecond)
			defer cancel()
			return in.Do(ctx, healthy)
		}
		require.ErrorIs(s, impatient(a), brace.ErrBreakerOpen)
		s.pass(2 * time.Second) // no other call comes to a, so it gives the lease back

		require.ErrorIs(s, impatient(b), brace.ErrBreakerOpen)
		s.pass(pollInterval)
		require.NoError(s, impatient(b))
	})
}

func TestClosedFleetHoldsNoLockAcrossCalls(t *testing.T) {
	simulate(t, func(s *sim) {
		a, start := s.join(), time.Now()
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				assert.NoError(s, a.call(func(context.Context) error { time.Sleep(100 * time.Millisecond); return nil }))
			})
		}
		callers.Wait()
		assert.Equal(s, 100*time.Millisecond, time.Since(start))
	})
}

func TestRedisTrafficDoesNotGrowWithCalls(t *testing.T) {
	for name, tc := range map[string]struct {
		state        brace.State
		probeIsTaken bool
		result       error
		most         int // scripts in a second, over 1,000 calls
	}{
		"closed":                {state: brace.StateClosed, most: 4},
		"open":                  {state: brace.StateOpen, most: 4},
		"another has the probe": {state: brace.StateHalfOpen, probeIsTaken: true, most: 5},
		"every probe cancelled": {state: brace.StateHalfOpen, result: errNeutral, most: 12},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *sim) {
				a, _, c := s.three(tc.state)
				if tc.probeIsTaken {
					defer s.probe(a)(nil)
				}
				before := len(c.link.commands())
				for range 1000 {
					_ = c.call(func(context.Context) error { return tc.result })
					s.pass(time.Millisecond)
				}
				assert.LessOrEqual(s, len(c.link.commands())-before, tc.most)
			})
		})
	}
}

func TestOperatorForcesTheFleet(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, c := s.three(brace.StateClosed)
		require.NoError(s, a.fleet.ForceOpen(s.Context()))
		s.pass(2 * coolDown)
		s.requireRefused(a, b, c, s.join())

		require.NoError(s, b.fleet.ForceClosed(s.Context()))
		s.pass(pollInterval)
		trip(a, b)
		s.pass(pollInterval)
		requireState(s.T, brace.StateClosed, a, b, c)

		for range 2 { // from forced, then from open
			require.NoError(s, c.fleet.Reset(s.Context()))
			s.pass(pollInterval)
			requireState(s.T, brace.StateClosed, a, b, c)
			trip(a, b)
			s.pass(pollInterval)
			requireState(s.T, brace.StateOpen, a, b, c)
		}

		a.link.cut.Store(true)
		assert.ErrorIs(s, a.fleet.Reset(s.Context()), errCut)
	})
}

func TestOperatorForcesTheFleetByHand(t *testing.T) {
	simulate(t, func(s *sim) {
		a := s.join()
		require.NoError(s, s.do("set", forceKey, " Open\n", "ex", 3).Err())
		s.pass(3*time.Second - time.Millisecond)
		requireState(s.T, brace.StateOpen, a)
		s.pass(pollInterval)
		requireState(s.T, brace.StateClosed, a)

		require.NoError(s, s.do("set", forceKey, "shut").Err())
		s.pass(pollInterval)
		assert.ErrorContains(s, a.fleet.View().Err, forceKey+" holds an unknown order; want open, closed or reset")
		assert.NoError(s, a.call(healthy))
	})
}
