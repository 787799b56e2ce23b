package circuit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/circuit"
)

func TestWhatIsAnOutage(t *testing.T) {
	// f fails, r is a retry that fails, t times out after a second, s succeeds, w
	// begins and stays in flight, a dot is 100 ms and a comma a minute.
	ten := strings.Repeat("f", 10)
	partial := strings.Repeat("fffs", 20)
	for name, tc := range map[string]struct {
		steps string // Only the last may find an outage.
		down  bool
	}{
		"ten over 400 ms":                {"fffffffff....f", true},
		"nine":                           {"ffffffff....f", false},
		"a blip":                         {ten + ten + "...f", false},
		"a blip whose retries fail":      {ten + "....r", true},
		"retries are not requests":       {"frrfrrfrr....frrfrr", false},
		"a success between":              {"fffff....sfffff", false},
		"a witness may still succeed":    {"fw" + ten + "....f", false},
		"a witness that is stuck":        {"fw" + ten + ",f", true},
		"timeouts in a silence":          {"s..........tttttttttt", true},
		"timeouts beside answers":        {"..........stttttttttt", false},
		"a long run in partial failure":  {partial + ten + "...." + ten, false},
		"a far longer one":               {partial + ten + ten + "fffffffff....f", true},
		"partial failure is forgotten":   {partial + ",fffffffff....f", true},
		"one blip hides no later outage": {strings.Repeat(ten, 99) + "s" + strings.Repeat(ten, 4) + "....f", true},
	} {
		var o circuit.Outage
		var now time.Duration
		down := false
		for i, step := range tc.steps {
			assert.False(t, down, "%s: before step %d", name, i)
			switch step {
			case '.':
				now += 100 * time.Millisecond
			case ',':
				now += time.Minute
			case 's':
				o.Succeeded(now, true)
			case 'w':
				o.Begin(now)
			default:
				f := circuit.Failure{Witness: o.Begin(now), Repeat: step == 'r'}
				if step == 't' {
					f.TimedOut = time.Second
				}
				down = o.Failed(now, f, 10*time.Second, 2*time.Second)
			}
		}
		assert.Equal(t, tc.down, down, name)
	}
}

func TestDoubtLastsOnlyWhileResultsFail(t *testing.T) {
	var d circuit.Doubt
	assert.False(t, d.PutsOff())
	d.Raise()
	assert.Equal(t, []bool{true, true, false}, []bool{d.PutsOff(), d.PutsOff(), d.PutsOff()})
	d.Raise()
	d.Clear()
	assert.False(t, d.PutsOff())
}

func TestATrialIsDecidedOnce(t *testing.T) {
	trial := circuit.NewTrial(circuit.Rules{Probes: 2, Lease: time.Second})
	first, second := trial.Admit(0, nil), trial.Admit(0, nil)
	assert.Nil(t, trial.Admit(0, nil))
	assert.Equal(t, circuit.Failed, trial.Finish(first, 0, circuit.Failed))
	assert.Equal(t, circuit.Undecided, trial.Finish(second, 0, circuit.Passed))
	assert.Nil(t, trial.Admit(time.Hour, nil))
}
