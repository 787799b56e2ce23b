package overload_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/overload"
)

// A phase is one second of even traffic to a server that works through its calls in order.
type phase struct {
	perSecond, workers int
	service            time.Duration
}

type flight struct {
	ticket  overload.Ticket
	endsAt  time.Duration
	outcome overload.Outcome
}

// limitsAfter plays the phases, drops the calls that find no room, and returns the
// limit at the end of each. A dash is no limit.
func limitsAfter(phases []phase) string {
	const timeout = time.Second
	c := overload.Controller{Timeout: timeout}
	var flights []flight
	var busyUntil []time.Duration
	var limits []string
	for i, p := range phases {
		for now := time.Duration(i) * time.Second; now < time.Duration(i+1)*time.Second; now += time.Second / time.Duration(p.perSecond) {
			slices.SortStableFunc(flights, func(a, b flight) int { return int(a.endsAt - b.endsAt) })
			for ; len(flights) > 0 && flights[0].endsAt <= now; flights = flights[1:] {
				c.End(flights[0].endsAt, flights[0].ticket, flights[0].outcome, len(flights)-1)
			}
			c.Observe(now)
			if c.Limit() > 0 && len(flights) >= c.Limit() {
				c.Full()
				continue
			}
			start := now
			if len(busyUntil) >= p.workers {
				start = max(now, busyUntil[len(busyUntil)-p.workers])
			}
			busyUntil = append(busyUntil, start+p.service)
			f := flight{c.Admit(now, len(flights)+1), start + p.service, overload.Answered}
			if f.endsAt > now+timeout {
				f.endsAt, f.outcome = now+timeout, overload.Unanswered
			}
			flights = append(flights, f)
		}
		limits = append(limits, strings.Replace(fmt.Sprintf(" %d", c.Limit()), " 0", " -", 1))
	}
	return strings.Join(limits, "")[1:]
}

func TestWhatTheLimitDoesEachSecond(t *testing.T) {
	calm := phase{250, 10, 20 * ms}
	for name, tc := range map[string]struct {
		trouble phase
		limits  string // for 2 calm seconds, 6 of trouble and 3 calm ones
	}{
		"a surge to twice the capacity": {phase{1000, 10, 20 * ms}, "- - 63 20 20 20 20 20 - - -"},
		"four times slower, and queued": {phase{250, 10, 80 * ms}, "- - 18 11 22 21 20 20 - - -"},
		"ten times slower, with room":   {phase{250, 1000, 200 * ms}, "- - - - - - - - - - -"},
		"a surge, with room":            {phase{2000, 1000, 20 * ms}, "- - - - - - - - - - -"},
		"every call hangs":              {phase{250, 10_000, 2 * time.Second}, "- - - - - - - - - - -"},
	} {
		script := slices.Concat([]phase{calm, calm}, slices.Repeat([]phase{tc.trouble}, 6), []phase{{250, tc.trouble.workers, calm.service}, calm, calm})
		assert.Equal(t, tc.limits, limitsAfter(script), name)
	}
}
