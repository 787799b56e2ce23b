package pace

import "time"

const (
	// A run of throttled answers is no accident once it is this many times as long
	// as the mean run. Runs that come by chance are geometrically distributed, so
	// about one in 20,000 gets that far.
	runFactor = 10
	// runMemory is how many runs the mean is taken over.
	runMemory = 64
	// A stated pause binds once the run has lasted this long, which gives the slower
	// answers to other accounts the time to arrive.
	bindAfter = 500 * time.Millisecond
	// sureRun is a run that chance seldom gives, even if nine calls in ten are one
	// account's. A shorter one is reason to refuse calls only if it asks for a long pause.
	sureRun = 60
	// probeWait is how long a probe's answer is awaited before the next one goes,
	// outside a stated pause. A throttled answer takes no longer, and real work may.
	probeWait = 250 * time.Millisecond
)

// A pause holds all attempts back while no answer is being accepted. It backs off
// exponentially until a pause that the dependency stated takes over.
type pause struct {
	run      float64 // throttled answers since the last accepted one
	runSince time.Time

	meanRun float64
	runs    int // in the mean

	gap    time.Duration // between probes; 0 if nothing is held back
	next   time.Time     // of the next probe
	resume time.Time     // the end of the stated pause

	binding bool // Calls may be refused for it.
}

func (p *pause) delay(now time.Time) time.Duration { return until(p.next, now) }
func (p *pause) asked(now time.Time) time.Duration { return until(p.resume, now) }

func (p *pause) send(now time.Time) {
	if p.gap > 0 {
		p.next = now.Add(min(p.gap, max(probeWait, p.asked(now))))
	}
}

func (p *pause) throttled(now time.Time, asked time.Duration, retry bool) {
	if p.run == 0 {
		p.runSince = now
	}
	if p.run++; retry {
		p.run -= 0.75 // it says little that its first attempt did not
	}
	lasted := now.Sub(p.runSince)
	if p.run < p.longRun(lasted) {
		return
	}
	p.binding = p.run*max(asked.Seconds(), 1) >= sureRun && lasted >= bindAfter
	p.gap = lasted / 8 // So an eighth of the time is the most that is lost after the run ends.
	if asked > 0 && (lasted >= bindAfter || asked < p.gap) {
		p.gap = asked
	}
	p.gap = min(p.gap, ProbeEvery)
	p.next, p.resume = now.Add(p.gap), now.Add(asked)
}

// longRun returns the length of a run that is no accident. It is more careful while
// the mean rests on few runs, or on none and the run is young.
func (p *pause) longRun(lasted time.Duration) float64 {
	switch {
	case p.runs > 0:
		return runFactor * (1 + p.meanRun) * (1 + 4/float64(p.runs))
	case lasted < bindAfter:
		return 4 * runFactor
	default:
		return runFactor
	}
}

// accepted ends the run. Only an attempt that was sent amid throttling shows that
// runs end by chance.
func (p *pause) accepted(amidThrottling bool) {
	if amidThrottling {
		p.runs = min(p.runs+1, runMemory)
		p.meanRun += (p.run - p.meanRun) / float64(p.runs)
	}
	*p = pause{meanRun: p.meanRun, runs: p.runs}
}
