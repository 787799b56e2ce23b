// Package worlds draws whole worlds at random, so that no default can be fitted to
// them: how calls arrive, how long they take, and what goes wrong. Every client meets
// the same calls in virtual time, and is scored against a client that does the least.
//
// A world is a function of its seed, and so is brace's jitter while one runs. Only
// the order of goroutines that wake at the same instant differs from run to run.
package worlds

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// A Family says what is wrong in a world.
type Family string

// The families.
const (
	Healthy  Family = "healthy"  // Capacity is unlimited, and nothing fails.
	Partial  Family = "partial"  // Some requests fail or hang on every attempt, and the others are well.
	Busy     Family = "busy"     // Workers are 30% to 70% busy on average, so bursts queue.
	Blips    Family = "blips"    // Everything fails for up to 5 s, three times.
	Overload Family = "overload" // Capacity is below the load for the middle third.
)

// Families lists them all.
var Families = []Family{Healthy, Partial, Busy, Blips, Overload}

const callsPerWorld = 3000

// A World is one dependency, and the calls to it.
type World struct {
	Family  Family
	Seed    uint64
	About   string // what was drawn, for a person to read
	Timeout time.Duration

	calls     []call
	instances int // clients, which take the calls in turn
	loops     int // goroutines that take the calls in order; 0 if calls arrive by themselves

	workers  int // 0 for any number
	server   serverKind
	slowed   span    // when the workers run at speed
	speed    float64 // as a share of the usual
	outages  []span
	badHangs bool
}

type call struct {
	at, work   time.Duration
	deadline   time.Duration // the caller's own, from the start of the call; 0 for none
	bad        bool
	background bool
}

type span struct{ from, to time.Duration }

func (s span) covers(t time.Duration) bool { return t >= s.from && t < s.to }

// Draw returns the world with this seed.
func Draw(f Family, seed uint64) *World {
	r := rand.New(rand.NewPCG(seed, uint64(slices.Index(Families, f))))
	w := &World{Family: f, Seed: seed, calls: make([]call, callsPerWorld), instances: 1}
	mean, p99 := w.drawWork(r)
	inFlight := logUniform(r, 1, 60)
	w.drawArrivals(r, inFlight/mean, inFlight)
	w.Timeout = seconds(p99 * logUniform(r, 2, 20))
	if w.loops == 0 && r.IntN(4) == 0 {
		w.instances = 2 + r.IntN(7)
		w.describe("%d instances", w.instances)
	}

	switch f {
	case Partial:
		w.drawBadRequests(r)
	case Busy:
		w.drawWorkers(r, inFlight)
	case Overload:
		w.drawWorkers(r, inFlight)
		w.slowed = span{w.length() / 3, 2 * w.length() / 3}
		w.speed = inFlight / float64(w.workers) / logUniform(r, 1.3, 3)
		w.Timeout = max(w.Timeout, seconds(1.5*p99/w.speed))
		w.describe("speed %.2f", w.speed)
	case Blips:
		for range 3 {
			from := time.Duration(r.Int64N(int64(w.length()) + 1))
			w.outages = append(w.outages, span{from, from + min(seconds(logUniform(r, .2, 5)), w.length()/10)})
		}
	}
	w.describe("timeout %v; lasts %v", w.Timeout.Round(time.Millisecond), w.length().Round(time.Second))
	return w
}

func (w *World) length() time.Duration { return w.calls[len(w.calls)-1].at }

func (w *World) describe(format string, args ...any) { w.About += "; " + fmt.Sprintf(format, args...) }

// The ways in which service times vary.
const (
	steady = iota
	twoKinds
	shiftingMix
	shiftingLevel
	swingingLevel
	shapes
)

// drawWork gives each call its service time, and returns their mean and 99th percentile in seconds.
func (w *World) drawWork(r *rand.Rand) (mean, p99 float64) {
	base, sigma := logUniform(r, .003, .3), .2+r.Float64()
	shape, ratio, period := r.IntN(shapes), logUniform(r, 4, 60), logUniform(r, 200, 1500)
	w.About = fmt.Sprintf("%.0f ms, sigma %.1f, %s", 1000*base, sigma, [shapes]string{
		"steady", fmt.Sprintf("two kinds 1:%.0f", ratio), fmt.Sprintf("shifting mix 1:%.0f", ratio), "shifting level", "swinging level",
	}[shape])
	level, costlyShare := 1.0, 0.0
	if shape == twoKinds {
		costlyShare = logUniform(r, .02, .7)
	}
	all := make([]float64, len(w.calls))
	for i := range w.calls {
		switch shifts := r.IntN(400) == 0; {
		case shifts && shape == shiftingMix:
			root := r.Float64()
			costlyShare = root * root
		case shifts && shape == shiftingLevel:
			level = logUniform(r, 1, 10)
		case shape == swingingLevel:
			level = 4.5 - 3.5*math.Cos(2*math.Pi*float64(i)/period)
		}
		all[i] = base * level * math.Exp(sigma*min(r.NormFloat64(), 3))
		if r.Float64() < costlyShare {
			all[i] *= ratio
		}
		w.calls[i].work = seconds(all[i])
		mean += all[i] / callsPerWorld
	}
	slices.Sort(all)
	return mean, all[len(all)*99/100]
}

// The ways in which calls arrive.
const (
	poisson = iota
	inWaves
	inBatches
	fromLoops
	arrivalKinds
)

func (w *World) drawArrivals(r *rand.Rand, perSecond, inFlight float64) {
	kinds := arrivalKinds
	if w.Family == Overload || w.Family == Blips { // Loops would only spin through their calls.
		kinds = fromLoops
	}
	kind, batch := r.IntN(kinds), int(logUniform(r, 5, 150))
	if kind == fromLoops {
		w.loops = int(math.Ceil(inFlight))
	}
	w.describe("%.1f/s %s", perSecond, [arrivalKinds]string{
		"Poisson", "in waves", fmt.Sprint("in batches of ", batch), fmt.Sprint("from ", w.loops, " loops"),
	}[kind])
	now, wave := 0.0, 1.0
	for i := range w.calls {
		if kind == inWaves && r.IntN(150) == 0 {
			wave = logUniform(r, .4, 4)
		}
		if kind != inBatches {
			now += r.ExpFloat64() / perSecond / wave
		} else if i%batch == 0 {
			now += float64(batch) / perSecond
		}
		w.calls[i].at = seconds(now)
	}
}

// drawBadRequests is a two-state Markov chain, so bad requests come in runs.
func (w *World) drawBadRequests(r *rand.Rand) {
	share, run := logUniform(r, .02, .5), logUniform(r, 1, 40)
	w.badHangs = r.IntN(2) == 0
	bad := false
	for i := range w.calls {
		if bad {
			bad = r.Float64() > 1/run
		} else {
			bad = r.Float64() < share/(1-share)/run
		}
		w.calls[i].bad = bad
	}
	w.describe("%.0f%% bad in runs of %.0f, hang %v", 100*share, run, w.badHangs)
}

func (w *World) drawWorkers(r *rand.Rand, inFlight float64) {
	busy := .3 + .4*r.Float64()
	w.workers = int(math.Ceil(inFlight / busy))
	w.describe("%d workers", w.workers)
}

func logUniform(r *rand.Rand, low, high float64) float64 {
	return low * math.Pow(high/low, r.Float64())
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
