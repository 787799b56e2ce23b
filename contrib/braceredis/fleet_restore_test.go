package braceredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

func TestResetOutlastsARestartFromAnOlderSnapshot(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client()
	f := startLoadedFleet(t, client)
	f.breakFor()
	operator := f.instances[0].fleet
	require.NoError(t, operator.ForceOpen(t.Context()))
	require.NoError(t, client.Save(t.Context()).Err())
	f.await("the fleet to open", inState(brace.StateOpen))
	require.NoError(t, operator.Reset(t.Context()))
	f.await("the fleet to close", inState(brace.StateClosed))

	f.mu.Lock()
	f.strict = true
	f.mu.Unlock()
	server.Kill()
	f.await("the loss to be reported", alone)
	server.Restart()
	f.await("the fleet to rejoin", joined)
	require.Zero(t, client.Exists(t.Context(), forceKey).Val())
	f.requireSharing()
}

// snapshot returns a function that takes Redis back to the present.
func (s *sim) snapshot() (goBack func()) {
	state, order := s.do("hgetall", stateKey).Val().(map[any]any), s.do("get", forceKey).Val()
	return func() {
		s.redis.FlushAll()
		for field, value := range state {
			s.redis.HSet(stateKey, field.(string), value.(string))
		}
		if order != nil {
			require.NoError(s, s.do("set", forceKey, order).Err())
		}
	}
}

func (s *sim) order(in *instance, order func(*braceredis.Fleet, context.Context) error) {
	s.Helper()
	require.NoError(s, order(in.fleet, s.Context()))
	s.pass(pollInterval)
}

var (
	forceOpen   = (*braceredis.Fleet).ForceOpen
	forceClosed = (*braceredis.Fleet).ForceClosed
	reset       = (*braceredis.Fleet).Reset
)

func TestLatestOrderStandsWhenRedisGoesBack(t *testing.T) {
	orders := map[string]func(*braceredis.Fleet, context.Context) error{"open": forceOpen, "closed": forceClosed, "reset": reset}
	for first := range orders {
		for last := range orders {
			t.Run(first+" then "+last, func(t *testing.T) {
				simulate(t, func(s *sim) {
					a, b, _ := s.three(brace.StateClosed)
					s.order(a, orders[first])
					goBack := s.snapshot()
					s.order(b, orders[last])
					goBack()
					s.pass(pollInterval)
					for _, in := range []*instance{a, b, s.join()} {
						require.Equal(s, last == "open", in.Stats().State == brace.StateOpen)
						require.Equal(s, last != "reset", in.fleet.View().Forced)
					}
				})
			})
		}
	}
}

func TestRestoredOrderKeepsItsExpiry(t *testing.T) {
	simulate(t, func(s *sim) {
		a := s.join()
		goBack := s.snapshot()
		require.NoError(s, s.do("set", forceKey, "open", "ex", 10).Err())
		s.pass(5 * time.Second)
		goBack()
		s.pass(4 * time.Second)
		requireState(s.T, brace.StateOpen, a)
		s.pass(time.Second + pollInterval)
		requireState(s.T, brace.StateClosed, a)
	})
}

func TestInstanceThatMissedTheResetCannotUndoIt(t *testing.T) {
	simulate(t, func(s *sim) {
		a, behind := s.join(), s.join()
		goBack := s.snapshot()
		s.order(a, forceOpen)
		setCut(true, behind)
		s.order(a, reset)
		setCut(true, a)
		goBack()
		for _, in := range []*instance{behind, a} {
			setCut(false, in)
			s.pass(2 * pollInterval)
		}
		requireState(s.T, brace.StateClosed, a, behind)
	})
}

func TestOrderGivenAfterRedisWentBackStands(t *testing.T) {
	for name, order := range map[string]func(*sim){
		"by a new instance": func(s *sim) { s.order(s.join(), forceClosed) },
		"by hand":           func(s *sim) { require.NoError(s, s.do("set", forceKey, "open").Err()) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *sim) {
				a := s.join()
				s.order(a, forceClosed)
				goBack := s.snapshot()
				s.order(a, reset)
				setCut(true, a)
				goBack()
				order(s)
				setCut(false, a)
				s.pass(2 * pollInterval)
				require.True(s, a.fleet.View().Forced)
			})
		})
	}
}

func TestOpeningThatIsOverDoesNotComeBackWithASnapshot(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b, c := s.three(brace.StateHalfOpen)
		goBack := s.snapshot()
		s.probe(a)(nil)
		s.pass(pollInterval)
		goBack()
		s.pass(pollInterval)
		requireState(s.T, brace.StateClosed, a, b, c)
	})
}
