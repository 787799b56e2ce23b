package worlds

import (
	"fmt"
	"testing"

	"github.com/brace-go/brace/bench/scenario"
)

// A Comparison sets one run of a world beside another.
type Comparison struct {
	Gain     float64 // in points, each of which is 1% of the calls that count
	Slowdown float64 // how many times as long the calls took that succeeded in both
}

// Loses reports whether over one call in a hundred fewer succeeded.
func (c Comparison) Loses() bool { return c.Gain < -1 }

// Wins reports whether over one call in a hundred more succeeded.
func (c Comparison) Wins() bool { return c.Gain > 1 }

// Harms reports whether the client loses, or gains nothing and takes a quarter longer.
func (c Comparison) Harms() bool { return c.Loses() || (!c.Wins() && c.Slowdown > 1.25) }

func (c Comparison) String() string {
	return fmt.Sprintf("%+.1f points, %.2f times as long", c.Gain, c.Slowdown)
}

// Compare sets got beside base, for the calls that could succeed at all.
func (w *World) Compare(base, got Result) Comparison {
	return compare(base, got, func(i int) bool { return !w.calls[i].bad })
}

func compare(base, got Result, counts func(call int) bool) Comparison {
	var calls, gained, baseTime, gotTime float64
	for i := range base {
		if !counts(i) {
			continue
		}
		calls++
		switch {
		case base[i] > 0 && got[i] > 0:
			baseTime += base[i].Seconds()
			gotTime += got[i].Seconds()
		case base[i] > 0:
			gained--
		case got[i] > 0:
			gained++
		}
	}
	return Comparison{100 * gained / calls, gotTime / baseTime}
}

// A Score sums up the comparisons of many worlds.
type Score struct {
	Worlds, Harmed, Losses, Wins int
	Worst                        float64 // the least gain, if it is below 0
	gains                        float64
}

// Add counts one world.
func (s *Score) Add(c Comparison) {
	s.Worlds++
	s.gains += c.Gain
	s.Worst = min(s.Worst, c.Gain)
	if c.Harms() {
		s.Harmed++
	}
	if c.Loses() {
		s.Losses++
	}
	if c.Wins() {
		s.Wins++
	}
}

// ScoreFamily plays so many worlds from the first seed on, and scores each client beside a bare
// timeout. It logs each world in which brace is harmed.
func ScoreFamily(t *testing.T, draw func(Family, uint64) *World, f Family, first uint64, worlds int, clients ...scenario.Client) []Score {
	scores := make([]Score, len(clients))
	for seed := first; seed < first+uint64(worlds); seed++ {
		w := draw(f, seed)
		base := w.Run(t, scenario.TimeoutOnly)
		for i, c := range clients {
			comparison := w.Compare(base, w.Run(t, c))
			scores[i].Add(comparison)
			if comparison.Harms() && c.Name == scenario.Brace.Name {
				t.Logf("%s, seed %d: %v: %s", f, seed, comparison, w.About)
			}
		}
	}
	return scores
}

// Gain returns the mean gain in points.
func (s Score) Gain() float64 { return s.gains / float64(s.Worlds) }

func (s Score) String() string {
	return fmt.Sprintf("of %d worlds, %d harmed and %d better; mean gain %+.2f points, worst %.0f", s.Worlds, s.Harmed, s.Wins, s.Gain(), s.Worst)
}
