package adaptive

import (
	"math"
	"slices"
)

const (
	candidates = 64

	serviceMemory = 20    // calls
	spread        = 0.35  // of the logarithm of a latency
	maxMisfit     = 20    // so that a candidate can come back when the dependency changes
	forgiveness   = 0.001 // of the misfit, for each call, so that higher loads are tried again
	reach         = 1.5   // from the fewest plausible workers to the most
	plausible     = 1     // the misfit up to which a candidate counts
)

// Each number of workers up to 10, then steps of 14% to about 12,000.
var logWorkers = func() (logs [candidates]float64) {
	workers := 1.0
	for i := range logs {
		logs[i] = math.Log(workers)
		workers = max(workers+1, math.Round(workers*1.14))
	}
	return logs
}()

// A workerFit guesses how many calls the dependency serves side by side. Up to
// that load a call takes the service time, and beyond it longer in proportion.
//
// Each candidate number follows the service time that would explain the latest
// calls, and adds up how badly that foretold each next one. The service time is
// soon forgotten and the misfit is not, so what was learned in good health still
// holds once the dependency has slowed down.
type workerFit struct {
	logService, misfit [candidates]float32
	calls              float64 // behind logService
}

// add takes in a call that was admitted at load. If it timed out, took is only
// the least that it would have taken.
func (f *workerFit) add(load int32, took float64, timedOut bool) {
	logLoad, logTook := math.Log(float64(load)), math.Log(max(took, 1e-9))
	f.calls = min(f.calls+1, serviceMemory)
	for i, w := range &logWorkers {
		miss := logTook - float64(f.logService[i]) - max(logLoad-w, 0)
		if timedOut && f.calls > 1 {
			miss = max(miss, 0)
		}
		f.logService[i] += float32(miss / f.calls)
		f.misfit[i] += float32(miss * miss / (2 * spread * spread) * (1 - 1/f.calls))
		if w > logLoad {
			f.misfit[i] *= 1 - forgiveness
		}
	}
	f.rebase()
}

// forgetService is for when the latency has changed, whatever the load.
func (f *workerFit) forgetService() { f.calls = 0 }

// rebase gives the best candidate a misfit of 0.
func (f *workerFit) rebase() {
	best := slices.Min(f.misfit[:])
	for i, misfit := range &f.misfit {
		f.misfit[i] = min(misfit-best, maxMisfit)
	}
}

// bounded reports whether load has clearly made calls slower.
func (f *workerFit) bounded() bool { return f.misfit[candidates-1] > maxMisfit/2 }

// guess returns the middle of the plausible candidates. While no load has made
// calls slower, that is a good quarter more than the highest one tried.
func (f *workerFit) guess() float64 {
	fewest, most := math.Inf(1), 0.0
	for i, misfit := range &f.misfit {
		if misfit <= plausible {
			fewest, most = min(fewest, logWorkers[i]), logWorkers[i]
		}
	}
	fewest, most = math.Round(math.Exp(fewest)), math.Round(math.Exp(most))
	return (fewest + min(most, fewest*reach+1)) / 2
}
