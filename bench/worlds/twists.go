package worlds

import (
	"math/rand/v2"
	"slices"
	"time"
)

// DrawTwisted returns the world that [Draw] does, with more of what real traffic has:
// another kind of server, callers' own deadlines, idle gaps, a large fleet or
// priorities. Each of those comes in one world of three.
func DrawTwisted(f Family, seed uint64) *World {
	w := Draw(f, seed)
	r := rand.New(rand.NewPCG(seed, uint64(len(Families)+slices.Index(Families, f))))
	if w.workers > 0 {
		w.server = serverKind(r.IntN(int(serverKinds)))
		w.describe("the server %v", w.server)
	}
	for _, twist := range []func(*rand.Rand){w.addDeadlines, w.addIdleGaps, w.growFleet, w.addPriorities} {
		if r.IntN(3) == 0 {
			twist(r)
		}
	}
	return w
}

func (w *World) addDeadlines(r *rand.Rand) {
	share, deadline := min(logUniform(r, .1, 3), 1), scale(w.Timeout, logUniform(r, .1, 2))
	for i := range w.calls {
		if r.Float64() < share {
			w.calls[i].deadline = deadline
		}
	}
	w.describe("%.0f%% have a deadline of %v", 100*share, deadline.Round(time.Millisecond))
}

// addIdleGaps stops the calls a few times. What is wrong with the dependency moves with them.
func (w *World) addIdleGaps(r *rand.Rand) {
	if w.loops > 0 {
		return
	}
	gaps, gap := 1+r.IntN(10), seconds(logUniform(r, 1, 3600))
	for range gaps {
		from := w.calls[r.IntN(len(w.calls))].at
		delay := func(times ...*time.Duration) {
			for _, t := range times {
				if *t >= from {
					*t += gap
				}
			}
		}
		for i := range w.calls {
			delay(&w.calls[i].at)
		}
		for i := range w.outages {
			delay(&w.outages[i].from, &w.outages[i].to)
		}
		delay(&w.slowed.from, &w.slowed.to)
	}
	w.describe("%d idle gaps of %v", gaps, gap.Round(time.Second))
}

func (w *World) growFleet(r *rand.Rand) {
	w.instances = int(logUniform(r, 8, 101))
	w.describe("grown to %d instances", w.instances)
}

func (w *World) addPriorities(r *rand.Rand) {
	share := .2 + .6*r.Float64()
	for i := range w.calls {
		w.calls[i].background = r.Float64() < share
	}
	w.describe("%.0f%% background", 100*share)
}
