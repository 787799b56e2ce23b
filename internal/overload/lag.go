package overload

import (
	"math"
	"runtime"
	"time"
)

const (
	lagHalfLife = 500 * time.Millisecond
	// A real queue can hide behind the lag, so the lag explains only so much latency.
	mostExplained = 250 * time.Millisecond
)

// A lag is how long goroutines have lately waited for a CPU in this process: a peak,
// with exponential decay. That wait looks like a queue inside the dependency, but
// a limit only makes it worse, as each permit is then held for longer.
type lag struct{ peak, peakAt time.Duration }

func (l lag) at(now time.Duration) time.Duration {
	return scale(l.peak, math.Exp2(-float64(now-l.peakAt)/float64(lagHalfLife)))
}

// Lagged notes that a goroutine has just waited so long for a CPU. It ends a check
// that this explains.
func (c *Controller) Lagged(now, waited time.Duration) {
	c.lag = lag{max(waited, c.lag.at(now)), now}
	if c.state == Checking && c.allowed == 0 && c.lagExplains(now, c.detector.recent.latency) {
		c.lift() // The alarm rang before the sample was in.
	}
}

func (c *Controller) lagExplains(now, latency time.Duration) bool {
	return max(latency-c.detector.usual, 0) < min(cpuWaits*c.lag.at(now), mostExplained, c.Timeout/4)
}

// sampleLag times one trip through the scheduler's global run queue, like a monitor
// of event loop lag. It runs one sample at a time, and at most one in a time slice.
func (l *Limiter) sampleLag(began time.Duration) {
	if began < l.sampleLagAt {
		return
	}
	l.sampleLagAt = math.MaxInt64
	go func() {
		runtime.Gosched()
		l.mu.Lock()
		defer l.mu.Unlock()
		now := time.Since(l.born)
		l.control.Lagged(now, now-began)
		l.serveAt(now)
		l.sampleLagAt = began + timeSlice
	}()
}
