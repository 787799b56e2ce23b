package braceredis_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
)

// A bubble's clock starts at 946684800000 ms.
const goldenFleet = `- brace:fleet:{payments}:probe
   "INSTANCE 1"
- brace:fleet:{payments}:state
   born: "946684800000"
   down_since: "946684801000"
   failed: "INSTANCE"
   forced: "0"
   free_at: "946684805000"
   open_for: "2000"
   prober: "INSTANCE"
   round: "946684803000"
   since: "946684803000"
   state: "open"
   version: "1"
`

func TestFleetGoldenFormat(t *testing.T) {
	simulate(t, func(s *sim) {
		a, b := s.join(), s.join()
		s.pass(time.Second)
		trip(a)
		s.pass(0)
		votes, err := s.redis.SortedSet(votesKey)
		require.NoError(s, err)
		require.Len(s, votes, 1)
		for _, lapses := range votes {
			assert.Equal(s, int64(946684804000), int64(lapses))
		}

		trip(b)
		s.pass(coolDown)
		s.probe(a)(errDown)
		s.pass(coolDown)
		defer s.probe(b)(nil)
		assert.Equal(s, goldenFleet, regexp.MustCompile(`[A-Z2-7]{26}`).ReplaceAllString(s.redis.Dump(), "INSTANCE"))
		assert.Equal(s, 24*time.Hour, s.redis.TTL(stateKey))
		assert.Equal(s, probeLease, s.redis.TTL(probeKey))
	})
}

func TestFleetLeavesARecordOfAnotherVersionAlone(t *testing.T) {
	simulate(t, func(s *sim) {
		s.redis.HSet(stateKey, "version", "2")
		before := s.redis.Dump()
		a, b, _ := s.three(brace.StateClosed)
		trip(a, b)
		s.pass(pollInterval)
		assert.ErrorContains(s, a.fleet.View().Err, stateKey+" has version 2; want 1")
		assert.Equal(s, before, s.redis.Dump())
	})
}

func TestFleetNamesADamagedRecord(t *testing.T) {
	simulate(t, func(s *sim) {
		a := s.join()
		s.redis.HSet(stateKey, "round", "soon")
		s.pass(pollInterval)
		assert.ErrorContains(s, a.fleet.View().Err, stateKey+" has a bad round; delete the key")
	})
}

func TestNewFleetRefusesBadArguments(t *testing.T) {
	bad := braceredis.FleetConfig{Name: " {a}", Prefix: "}", Quorum: -1, PollInterval: 250, Timeout: time.Hour}
	assert.EqualError(t, bad.Validate(), `braceredis: FleetConfig.Name is " {a}"; want no space at either end
braceredis: FleetConfig.Name is " {a}"; want no braces, which choose the Cluster slot
braceredis: FleetConfig.Prefix is "}"; want no braces, which choose the Cluster slot
braceredis: FleetConfig.Quorum is -1; want 0 (the default) to 1,000
braceredis: FleetConfig.PollInterval is 250ns; want 0 (the default), or 1ms to 1m
braceredis: FleetConfig.Timeout is 1h0m0s; want 0 (the default), or 1ms to 1m`)
	assert.PanicsWithError(t, "braceredis: FleetConfig.Name is empty; want the dependency's name", func() {
		braceredis.NewFleet(&redis.Client{}, braceredis.FleetConfig{})
	})
	assert.PanicsWithError(t, "braceredis: NewFleet's client is nil; want a go-redis client", func() {
		braceredis.NewFleet(nil, braceredis.FleetConfig{Name: "payments"})
	})
}
