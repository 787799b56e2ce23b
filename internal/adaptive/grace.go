package adaptive

const (
	reviewEvery = 1.5
	leastGrowth = 1.1 // of the limit, between reviews
)

// A grace is the time in which a limit delays calls but does not refuse them, as
// it has yet to prove that it is needed. The dependency may only have paused,
// become slower without being full, or recovered.
type grace struct {
	on bool
	// Once the dependency is seen to be full, calls that cannot wait no longer pass.
	full       bool
	limit      int // at the last review
	reviewedAt float64
}

func (g *grace) begin() { *g = grace{on: true} }
func (g *grace) end()   { g.on = false }

// review is for when calls have to wait long. The grace goes on only while the
// limit grows to take them.
func (g *grace) review(now float64, limit int) {
	if now-g.reviewedAt >= reviewEvery {
		g.on = g.on && float64(limit) >= float64(g.limit)*leastGrowth
		g.limit, g.reviewedAt = limit, now
	}
}
