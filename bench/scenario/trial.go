package scenario

import (
	"math"
	"testing"
)

// One run at 5 calls a second has about ten calls in a hiccup, so its figures
// are mostly chance.
const trialCalls = 12_000

// A Trial is the runs of one scenario with different seeds.
type Trial []*Result

// Try runs s as often as it takes to offer 12,000 calls at its rate.
func Try(t *testing.T, s Scenario, c Client) (runs Trial) {
	for range int(math.Ceil(trialCalls / s.Rate / Length.Seconds())) {
		runs = append(runs, Run(t, s, c))
		s.Seed += 1 << 32
	}
	return runs
}

// Goodput returns the mean of [Result.Goodput].
func (runs Trial) Goodput() (mean float64) {
	for _, r := range runs {
		mean += r.Goodput() / float64(len(runs))
	}
	return mean
}

// Load is [Result.Load] for all the runs together.
func (runs Trial) Load() float64 {
	var sent, offered float64
	for _, r := range runs {
		sent, offered = sent+r.sentInFault(), offered+r.offeredInFault()
	}
	return sent / offered
}
