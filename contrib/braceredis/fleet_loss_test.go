package braceredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func setCut(cut bool, instances ...*instance) {
	for _, in := range instances {
		in.link.cut.Store(cut)
	}
}

func TestProbeWaitsOneTimeoutForAFrozenRedisAndOthersNotAtAll(t *testing.T) {
	simulate(t, func(s *sim) {
		a, _, _ := s.three(brace.StateHalfOpen)
		a.link.delay.Store(int64(5 * time.Second))
		start, waited := time.Now(), make(chan time.Duration)
		go func() {
			assert.NoError(s, a.call(healthy))
			waited <- time.Since(start)
		}()
		s.pass(0)
		s.requireRefused(a)
		assert.Zero(s, time.Since(start))

		assert.Equal(s, 500*time.Millisecond, <-waited)
		assert.True(s, a.Stats().FleetLost)
		assert.ErrorIs(s, a.fleet.View().Err, context.DeadlineExceeded)
		requireState(s.T, brace.StateClosed, a)
	})
}

func TestFleetThatStartsWithoutRedisWorksAloneAndJoinsLater(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, c := s.three(brace.StateClosed)
		link := &simLink{sim: s}
		link.cut.Store(true)
		late := newInstance(s.T, link, s.cfg, s.breaker)
		trip(late, a)
		assert.True(s, late.Stats().FleetLost)

		link.cut.Store(false)
		s.pass(2 * pollInterval)
		requireState(s.T, brace.StateOpen, late) // hearing the round, it votes in it
		s.pass(pollInterval)
		requireState(s.T, brace.StateOpen, b, c)
	})
}

func TestRedisThatReturnsWithAnOldOpeningRefusesNoCall(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, c := s.three(brace.StateOpen)
		setCut(true, a, b, c)
		s.pass(coolDown)
		s.probe(a)(errDown) // and a is idle from now on
		s.probe(b)(nil)
		s.probe(c)(nil)
		s.pass(coolDown)

		for _, in := range []*instance{a, b, c} {
			setCut(false, in)
			for range 10 {
				s.pass(pollInterval / 5)
				requireState(s.T, brace.StateClosed, b, c)
			}
		}
		requireState(s.T, brace.StateClosed, a)
	})
}

func TestFlushIsReportedAndTheFleetStaysOpen(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, c := s.three(brace.StateOpen)
		require.NoError(s, s.do("flushall").Err())
		for range 4 {
			s.pass(pollInterval)
			s.requireRefused(a, b, c)
		}
		s.requireRefused(s.join())
		for _, in := range []*instance{a, b, c} {
			assert.EqualValues(s, 1, in.lost.Load())
			assert.EqualValues(s, 1, in.rejoined.Load())
		}
	})
}

func TestCommandsThatArriveAgainLaterChangeNothing(t *testing.T) {
	replay := func(s *sim, commands [][]any) {
		before := s.redis.Dump()
		for _, args := range commands {
			require.NoError(s, s.do(args...).Err())
			require.Equal(s, before, s.redis.Dump())
		}
	}
	t.Run("from an earlier round or claim", func(t *testing.T) {
		simulate(t, func(s *sim) {
			s.cfg.Timeout = time.Minute // so that none is too late to count
			a, b, _ := s.three(brace.StateHalfOpen)
			s.probe(a)(errDown)
			s.pass(coolDown)
			s.probe(b)(errNeutral)
			s.pass(pollInterval)
			defer s.probe(b)(nil)
			replay(s, a.link.commands())
			replay(s, b.link.commands())
		})
	})
	t.Run("after their deadline", func(t *testing.T) {
		simulate(t, func(s *sim) {
			a := s.join()
			trip(a)
			s.pass(coolDown)
			withVote := a.link.commands()
			s.probe(a)(nil)
			replay(s, withVote)
		})
	})
}

func TestClosedFleetLeavesItsBreakerWorking(t *testing.T) {
	simulate(t, func(s *sim) {
		a, _, _ := s.three(brace.StateHalfOpen)
		a.fleet.Close()
		sent := len(a.link.commands())
		assert.NoError(s, a.call(healthy))
		trip(a)
		s.pass(time.Second)
		s.requireRefused(a)
		assert.EqualError(s, a.fleet.View().Err, `braceredis: fleet "payments": closed`)
		assert.Len(s, a.link.commands(), sent)
	})
}
