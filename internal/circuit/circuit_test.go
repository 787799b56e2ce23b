package circuit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/circuit"
)

func TestWhenARunIsLong(t *testing.T) {
	// f fails, r is a retry that fails, and a dot is 100 ms.
	ten := strings.Repeat("f", 10)
	for name, tc := range map[string]struct {
		steps string // Only the last may make the run long.
		long  bool
	}{
		"ten over 400 ms":           {"fffffffff....f", true},
		"nine":                      {"ffffffff....f", false},
		"a blip":                    {ten + ten + "...f", false},
		"a blip whose retries fail": {ten + "....r", true},
		"retries are not requests":  {"frrfrrfrr....frrfrr", false},
	} {
		var run circuit.Run
		var now time.Duration
		for i, step := range tc.steps {
			assert.False(t, run.Long(), "%s: before step %d", name, i)
			if step == '.' {
				now += 100 * time.Millisecond
			} else {
				run.Fail(now, step == 'r')
			}
		}
		assert.Equal(t, tc.long, run.Long(), name)
	}
}

func TestSamplesThinOutButNeverStop(t *testing.T) {
	var run circuit.Run
	now := time.Minute
	run.Fail(0, false)
	for !run.Long() {
		run.Fail(now, false)
	}
	samplesIn := func(calls int, gap time.Duration) (samples int) {
		for range calls {
			now += gap
			if run.Sample(now) {
				samples++
				run.Fail(now, false)
			}
		}
		return samples
	}
	assert.Equal(t, 8, samplesIn(16, time.Millisecond), "every other call at first")
	samplesIn(5000, time.Millisecond)
	assert.Equal(t, 100, samplesIn(3200, time.Millisecond), "then one in 32")
	assert.Equal(t, 10, samplesIn(10, time.Second), "and all, if they are a second apart")
	assert.False(t, run.Stale(now+time.Minute, time.Minute))
	assert.True(t, run.Stale(now+2*time.Minute, time.Minute))
}

func TestATrialIsDecidedOnce(t *testing.T) {
	trial := circuit.NewTrial(circuit.Rules{Probes: 2, Lease: time.Second})
	first, second := trial.Admit(0, nil), trial.Admit(0, nil)
	assert.Nil(t, trial.Admit(0, nil))
	assert.Equal(t, circuit.Failed, trial.Finish(first, 0, circuit.Failed))
	assert.Equal(t, circuit.Undecided, trial.Finish(second, 0, circuit.Passed))
	assert.Nil(t, trial.Admit(time.Hour, nil))
}
