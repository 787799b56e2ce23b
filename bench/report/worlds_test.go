package report

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/brace-go/brace/bench/scenario"
	"github.com/brace-go/brace/bench/worlds"
)

// No default was tuned on these seeds.
const firstSeed, worldsEach = 500_001, 200

func scoreCell(s worlds.Score) string {
	return fmt.Sprintf("%d, %d; %+.1f, %.0f", s.Harmed, s.Wins, s.Gain(), s.Worst)
}

func TestWorlds(t *testing.T) {
	onlyOnUpdate(t)
	ours, theirs := scenario.Brace, scenario.FailsafeTuned
	tb := newTable("Family", ours.Name, theirs.Name, "brace, twisted", "failsafe-go, twisted")
	for _, f := range worlds.Families {
		plain := worlds.ScoreFamily(t, worlds.Draw, f, firstSeed, worldsEach, ours, theirs)
		twisted := worlds.ScoreFamily(t, worlds.DrawTwisted, f, firstSeed, worldsEach, ours, theirs)
		tb.row(string(f), scoreCell(plain[0]), scoreCell(plain[1]), scoreCell(twisted[0]), scoreCell(twisted[1]))
	}
	tb.publish(t, "worlds", "families")
}

func TestQuotaWorlds(t *testing.T) {
	onlyOnUpdate(t)
	tb := newTable("Quotas told apart by", "Client", "Loses", "Much slower", "Bystanders hurt", "Mean gain", "429s (sent once)")
	for _, hidden := range []bool{false, true} {
		for _, c := range []scenario.HTTPClient{scenario.BraceHTTP, scenario.FailsafeHTTP} {
			s := worlds.ScoreQuotas(t, c, hidden, firstSeed, worldsEach)
			got, base := s.Throttled()
			tb.row(map[bool]string{false: "credential or route", true: "the body alone"}[hidden], c.Name, strconv.Itoa(s.Lost), strconv.Itoa(s.Slowed),
				fmt.Sprintf("%d of %d", s.BystandersHurt, s.Shared), fmt.Sprintf("%+.1f", s.Gain()), fmt.Sprintf("%.0f%% (%.0f%%)", 100*got, 100*base))
		}
	}
	tb.publish(t, "worlds", "quotas")
}

func TestReplicaWorlds(t *testing.T) {
	onlyOnUpdate(t)
	bases := []worlds.ReplicaClient{worlds.InTurn, worlds.InTurnWithRetries}
	tb := newTable("`Endpoints` beside replicas taken", "Loses", "Wins", "Mean gain")
	for i, s := range worlds.ScoreReplicas(t, firstSeed, worldsEach, bases...) {
		tb.row(bases[i].Name, strconv.Itoa(s.Losses), strconv.Itoa(s.Wins), fmt.Sprintf("%+.1f", s.Gain()))
	}
	tb.publish(t, "worlds", "replicas")
}
