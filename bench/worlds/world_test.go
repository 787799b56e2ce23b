package worlds_test

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bench/scenario"
	"github.com/brace-go/brace/bench/worlds"
)

var (
	first = flag.Uint64("first", 1, "the seed of the first world")
	count = flag.Int("worlds", 20, "how many worlds of each family to run")
)

func score(t *testing.T, draw func(worlds.Family, uint64) *worlds.World, f worlds.Family, c scenario.Client) worlds.Score {
	s := worlds.ScoreFamily(t, draw, f, *first, *count, c)[0]
	t.Log(s)
	return s
}

// allowed returns how many of so many worlds may be harmed, rounded up.
func allowed(inAHundred, worlds int) int { return (inAHundred*worlds + 99) / 100 }

func TestTheDefaultsSeldomDoWorseThanATimeout(t *testing.T) {
	for f, want := range map[worlds.Family]struct {
		harmed int // in a hundred
		gain   float64
	}{
		worlds.Healthy: {2, -.1}, worlds.Partial: {16, -.8}, worlds.Busy: {6, 0}, worlds.Blips: {16, -.3}, worlds.Overload: {16, 7},
	} {
		t.Run(string(f), func(t *testing.T) {
			s := score(t, worlds.Draw, f, scenario.Brace)
			assert.LessOrEqual(t, s.Harmed, allowed(want.harmed, s.Worlds))
			assert.GreaterOrEqual(t, s.Gain(), want.gain)
		})
	}
}

func TestTheDefaultsCopeWithTwists(t *testing.T) {
	for f, harmed := range map[worlds.Family]int{worlds.Healthy: 2, worlds.Partial: 16, worlds.Busy: 8, worlds.Blips: 16, worlds.Overload: 25} {
		t.Run(string(f), func(t *testing.T) {
			s := score(t, worlds.DrawTwisted, f, scenario.Brace)
			assert.LessOrEqual(t, s.Harmed, allowed(harmed, s.Worlds))
			assert.GreaterOrEqual(t, s.Gain(), -.8)
		})
	}
}

func TestAQuotaBindsOnlyItsOwnCalls(t *testing.T) {
	s := worlds.ScoreQuotas(t, scenario.BraceHTTP, false, *first, *count)
	got, base := s.Throttled()
	t.Logf("%+v", s)
	assert.LessOrEqual(t, s.Lost, allowed(2, s.Worlds))
	assert.LessOrEqual(t, s.Slowed, allowed(5, s.Worlds))
	assert.LessOrEqual(t, s.BystandersHurt, allowed(5, s.Shared))
	assert.LessOrEqual(t, got, 0.7*base)
}

func TestQuotasThatCannotBeToldApartCostLittle(t *testing.T) {
	s := worlds.ScoreQuotas(t, scenario.BraceHTTP, true, *first, *count)
	t.Logf("%+v", s)
	assert.LessOrEqual(t, s.Lost, allowed(14, s.Worlds))
	assert.GreaterOrEqual(t, s.Gain(), 0.0)
}

func TestEndpointsDoNoWorseThanTakingReplicasInTurn(t *testing.T) {
	for _, s := range worlds.ScoreReplicas(t, *first, *count, worlds.InTurn, worlds.InTurnWithRetries) {
		t.Log(s)
		assert.LessOrEqual(t, s.Losses, allowed(2, s.Worlds))
		assert.Positive(t, s.Gain())
	}
}

func TestTheWorldsPunishPlainRetries(t *testing.T) {
	assert.Negative(t, score(t, worlds.Draw, worlds.Overload, scenario.Backoff).Gain())
}

func TestAWorldRunsAgainFromItsSeed(t *testing.T) {
	w := worlds.Draw(worlds.Blips, 5) // Its calls come one at a time, so no two wake together.
	result := w.Run(t, scenario.Brace)
	assert.Equal(t, result, worlds.Draw(worlds.Blips, 5).Run(t, scenario.Brace))
	assert.NotEqual(t, result, w.Run(t, scenario.TimeoutOnly), "no retry succeeded, so no jitter showed")
}
