package balance

import (
	"math"
	"time"
)

const (
	// An idle endpoint's latency decays with this time constant, so that one that
	// was slow is tried again.
	latencyDecay = 10 * time.Second
	// Each answer moves the latency this far down towards its own, as TCP smooths
	// its round-trip time.
	latencyGain = 1.0 / 8
	// Latencies within this factor of each other differ only by chance, and so do
	// all that are below the floor.
	latencyNoise = 2
	latencyFloor = time.Millisecond

	slowStart    = 5 * time.Second
	sitOutRounds = 2
)

// An endpoint is what has been learned of one address.
type endpoint struct {
	address string
	pool    *pool // nil once it has been removed
	standby bool

	inFlight           int
	held               int // answers that are still being read
	attempts, failures uint64

	latency    float64       // the peak EWMA, in nanoseconds; 0 before the first answer
	latest     float64       // the latest answer's own, unless it was the first, which had to connect
	measuredAt time.Duration // when latency was last set

	failing              bool // its latest attempt to say either way failed
	misses               int  // attempts in a row for which it has done no work
	shunnedUntil         time.Duration
	missedAt             int           // the pool's count of picks at the latest of them
	restSince, restUntil time.Duration // for any quota
	episode              episode
	wellAt               time.Duration // the latest start of an attempt that it answered

	ejected, reportedEjected bool
	backoff                  time.Duration // between probes; it outlasts a short return
	probeAt                  time.Duration
	warmAt                   time.Duration // when its slow start ends
}

func (e *endpoint) begin(now time.Duration) {
	e.inFlight++
	e.attempts++
	e.pool.inFlight++
	e.pool.lastPick = now
	e.pool.picks++
}

func (e *endpoint) end(now, took time.Duration, o Outcome) {
	e.inFlight--
	if e.pool != nil {
		e.pool.inFlight--
		e.pool.lastEnd = max(e.pool.lastEnd, now)
	}
	switch o {
	case Answered: // Only work is timed, or an endpoint that fails quickly would look fast.
		e.measure(now, float64(took))
	case Failed:
		e.failures++
	}
}

// measure updates the peak EWMA, which rises at once and falls slowly. One answer
// can raise it only within the noise, so a stray slow call diverts no traffic.
func (e *endpoint) measure(now time.Duration, took float64) {
	if e.latency > 0 {
		e.latest = took
	}
	switch decayed := e.decayedLatency(now); {
	case e.latency == 0:
		e.latency = took
	case took > decayed:
		e.latency = min(took, latencyNoise*max(e.latency, float64(latencyFloor)))
	default:
		e.latency = decayed + (took-decayed)*latencyGain
	}
	e.measuredAt = now
}

func (e *endpoint) decayedLatency(now time.Duration) float64 {
	return e.latency * math.Exp(-float64(max(now-e.measuredAt, 0))/float64(latencyDecay))
}

// expectedLatency does not decay while attempts are in flight, or an endpoint
// that hangs would look faster and faster.
func (e *endpoint) expectedLatency(now time.Duration) float64 {
	if e.inFlight > 0 {
		return max(e.latency, float64(latencyFloor))
	}
	return max(e.decayedLatency(now), float64(latencyFloor))
}

// recentMisses count as attempts in flight. Otherwise an endpoint that fails
// quickly would always be the least loaded.
func (e *endpoint) recentMisses(now time.Duration) int {
	if now >= e.shunnedUntil && e.sitOutIsOver() {
		return 0
	}
	return e.misses
}

// sitOutIsOver reports whether the others have had some rounds since e's latest miss. A
// quiet client would otherwise find that its time is up at every call.
func (e *endpoint) sitOutIsOver() bool {
	return e.pool.picks-e.missedAt >= sitOutRounds*len(e.pool.members)
}

// load is what gives away an endpoint that hangs, long before its first timeout.
func (e *endpoint) load(now time.Duration) float64 {
	return float64(1 + e.inFlight + e.held + e.recentMisses(now))
}

// cost is e's beside rival. Between endpoints of like latency it is the load. Beyond
// the noise it rises steeply with the ratio of their latencies. If it were only
// proportional, a busy client would still send over 1% of its calls to an endpoint
// that is ten times slower, and they would be its p99.
func (e *endpoint) cost(now time.Duration, rival *endpoint) float64 {
	tolerated := latencyNoise * rival.expectedLatency(now)
	// One whose latest answer was quick must get the traffic to bring its average down.
	if rival.latency == 0 || e.latest <= tolerated {
		return e.load(now)
	}
	slower := max(e.expectedLatency(now)/tolerated, 1)
	return e.load(now) * math.Pow(slower, 4)
}

// warmth is the share of its wins that the endpoint takes. It grows linearly
// during the slow start.
func (e *endpoint) warmth(now time.Duration) float64 {
	return min(max(1-float64(e.warmAt-now)/float64(slowStart), 0.1), 1)
}
