package overload_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/internal/overload"
)

const ms = time.Millisecond

// A step offers demand calls at once, as often as given. Those that the limit admits
// run side by side on the workers, and all take as long as the load makes them.
type step struct {
	times, demand, workers int
	service                time.Duration
	idle                   time.Duration // before it
	lag                    time.Duration // measured before it

	state overload.State
	limit int
}

type driver struct {
	overload.Controller
	now time.Duration
}

func newDriver() *driver { return &driver{Controller: overload.Controller{Timeout: time.Second}} }

func (d *driver) play(s step) {
	d.now += s.idle
	d.Observe(d.now, 0, 0)
	d.Lagged(d.now, s.lag)
	for range s.times {
		load := s.demand
		if limit := d.Limit(); limit > 0 {
			load = min(load, limit)
		}
		tickets := make([]overload.Ticket, load)
		for i := range tickets {
			tickets[i] = d.Admit(d.now, load, false)
		}
		d.Observe(d.now, load, s.demand-load)
		took, outcome := s.service*time.Duration(max(load, s.workers))/time.Duration(s.workers), overload.Answered
		if took > d.Timeout {
			took, outcome = d.Timeout, overload.TimedOut
		}
		d.now += took
		for _, ticket := range tickets {
			d.End(d.now, ticket, outcome, load)
		}
	}
}

var healthy = step{times: 10, demand: 8, workers: 10, service: 50 * ms, state: overload.Unlimited}

func TestControllerSteps(t *testing.T) {
	for name, steps := range map[string][]step{
		"a queue is found by halving, and the limit is lifted after it": {
			{times: 1, demand: 80, workers: 10, service: 50 * ms, state: overload.Checking, limit: 80},
			{times: 2, demand: 80, workers: 10, service: 50 * ms, state: overload.Probing, limit: 40},
			{times: 2, demand: 80, workers: 10, service: 50 * ms, state: overload.Probing, limit: 20},
			{times: 2, demand: 80, workers: 10, service: 50 * ms, state: overload.Probing, limit: 10},
			{times: 2, demand: 80, workers: 10, service: 50 * ms, state: overload.Limiting, limit: 15},
			{times: 20, demand: 80, workers: 10, service: 50 * ms, state: overload.Limiting, limit: 15},
			{times: 12, demand: 8, workers: 10, service: 50 * ms, state: overload.Unlimited},
		},
		"a dependency that is only slower gets more room, and then no limit": {
			{times: 1, demand: 80, workers: 1000, service: 400 * ms, state: overload.Checking, limit: 80},
			{times: 2, demand: 80, workers: 1000, service: 400 * ms, state: overload.Probing, limit: 40},
			{times: 2, demand: 80, workers: 1000, service: 400 * ms, state: overload.Limiting, limit: 180},
			{times: 20, demand: 80, workers: 1000, service: 400 * ms, state: overload.Unlimited},
		},
		"a pause is dismissed": {
			{times: 1, demand: 80, workers: 1000, service: 400 * ms, state: overload.Checking, limit: 80},
			{times: 2, demand: 80, workers: 1000, service: 50 * ms, state: overload.Unlimited},
		},
		"waiting for a CPU is no alarm, until that is over": {
			{times: 1, demand: 80, workers: 1000, service: 250 * ms, lag: 100 * ms, state: overload.Unlimited},
			{idle: time.Second, times: 1, demand: 80, workers: 1000, service: 250 * ms, state: overload.Checking, limit: 80},
		},
		"an alarm is called off if waiting for a CPU explains it": {
			{times: 1, demand: 80, workers: 1000, service: 250 * ms, state: overload.Checking, limit: 80},
			{lag: 10 * ms, state: overload.Checking, limit: 80},
			{lag: 100 * ms, state: overload.Unlimited},
		},
		"a long pause does not hide a queue": {
			{times: 1, demand: 80, workers: 10, service: 50 * ms, lag: time.Minute, state: overload.Checking, limit: 80},
		},
		"a queue is found beside a busy CPU, and stays limited": {
			{times: 1, demand: 80, workers: 10, service: 50 * ms, lag: 20 * ms, state: overload.Checking, limit: 80},
			{times: 20, demand: 80, workers: 10, service: 50 * ms, lag: 20 * ms, state: overload.Limiting, limit: 15},
			{times: 2, demand: 80, workers: 10, service: 50 * ms, lag: 100 * ms, state: overload.Limiting, limit: 15},
		},
		"twice the usual latency is no alarm": {
			{times: 50, demand: 20, workers: 10, service: 50 * ms, state: overload.Unlimited},
		},
		"a stall ends with the first answer": {
			{times: 1, demand: 5, workers: 10, service: time.Hour, state: overload.Unlimited},
			{times: 1, demand: 5, workers: 10, service: time.Hour, state: overload.Stalled, limit: 1},
			{times: 3, demand: 5, workers: 10, service: time.Hour, state: overload.Stalled, limit: 1},
			{times: 1, demand: 8, workers: 10, service: 50 * ms, state: overload.Checking, limit: 12},
			{times: 2, demand: 8, workers: 10, service: 50 * ms, state: overload.Unlimited},
		},
		"trouble is forgotten after a quiet spell": {
			{times: 1, demand: 8, workers: 10, service: time.Hour, state: overload.Stalled, limit: 1},
			{idle: 5 * time.Second, state: overload.Stalled, limit: 1},
			{idle: 2 * time.Second, state: overload.Unlimited},
		},
		"the limit follows the workers down and up": {
			{times: 20, demand: 80, workers: 10, service: 50 * ms, state: overload.Limiting, limit: 15},
			{times: 20, demand: 80, workers: 4, service: 50 * ms, state: overload.Limiting, limit: 6},
			{times: 50, demand: 80, workers: 20, service: 50 * ms, state: overload.Limiting, limit: 30},
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDriver()
			for i, s := range append([]step{healthy}, steps...) {
				d.play(s)
				require.Equal(t, s.state, d.State(), "the state after step %d", i)
				require.Equal(t, s.limit, d.Limit(), "the limit after step %d", i)
			}
		})
	}
}

func TestLagExplainsAtMost250msOrAQuarterOfTheTimeout(t *testing.T) {
	for name, tc := range map[string]struct {
		timeout time.Duration
		demand  int
		state   overload.State
	}{
		"200 ms late, with a long timeout":  {10 * time.Second, 50, overload.Unlimited},
		"350 ms late, with a long timeout":  {10 * time.Second, 80, overload.Checking},
		"200 ms late, with a short timeout": {600 * ms, 50, overload.Checking},
	} {
		d := newDriver()
		d.Timeout = tc.timeout
		d.play(healthy)
		d.play(step{times: 1, demand: tc.demand, workers: 10, service: 50 * ms, lag: time.Minute})
		assert.Equal(t, tc.state, d.State(), name)
	}
}

func TestACallOverflowsOnlyUntilAQueueIsProven(t *testing.T) {
	d := newDriver()
	d.play(healthy)
	d.play(step{times: 1, demand: 80, workers: 10, service: 50 * ms})
	assert.True(t, d.Overflow(0))
	d.play(step{times: 10, demand: 80, workers: 10, service: 50 * ms})
	assert.False(t, d.Overflow(0))
}

func TestOnlyABacklogThatKeepsGrowingIsShed(t *testing.T) {
	for name, tc := range map[string]struct {
		demands []int // each for three rounds of calls
		shed    bool
	}{
		"a pool of workers": {[]int{200, 200, 200, 200, 200, 200, 200, 200, 200, 200}, false},
		"a burst":           {[]int{900, 800, 700, 600, 500, 400, 300, 200, 100, 50}, false},
		"too many calls":    {[]int{100, 150, 200, 250, 300, 350, 400, 450, 500, 550}, true},
	} {
		d := newDriver()
		d.play(healthy)
		d.play(step{times: 12, demand: 40, workers: 10, service: 50 * ms})
		for _, demand := range tc.demands {
			for range 3 {
				d.now += 75 * ms
				d.End(d.now, d.Admit(d.now-75*ms, 15, false), overload.Answered, 14)
				d.Observe(d.now, 15, demand-15)
			}
		}
		assert.Equal(t, tc.shed, d.NewestFirst(), name)
		assert.Equal(t, tc.shed, d.Shedding(), name)
	}
}

func TestCallsThatHangAmongQuickAnswersAreNoQueue(t *testing.T) {
	d := newDriver()
	d.play(healthy)
	for range 100 {
		var hung [9]overload.Ticket
		for i := range hung {
			hung[i] = d.Admit(d.now, i+1, false)
		}
		d.End(d.now+50*ms, d.Admit(d.now, 10, false), overload.Answered, 9)
		d.now += d.Timeout
		for _, ticket := range hung {
			d.End(d.now, ticket, overload.TimedOut, 0)
		}
		require.Equal(t, overload.Unlimited, d.State())
		require.False(t, d.HoldsRepeats())
	}
}

func TestAStallIsARunOfTimeoutsFarLongerThanRecentOnes(t *testing.T) {
	hung := func(calls int) step { return step{times: calls, demand: 1, workers: 1, service: time.Hour} }
	answers := func(calls int, took time.Duration) step {
		return step{times: calls, demand: 1, workers: 1, service: took}
	}
	for name, tc := range map[string]struct {
		before []step
		run    int
	}{
		"none hung before":        {nil, 6},
		"a shard hangs":           {[]step{hung(4), answers(1, 50*ms)}, 18},
		"the shard has recovered": {[]step{hung(4), answers(20, 50*ms)}, 6},
		"answers are slow":        {[]step{hung(4), answers(1, 200*ms)}, 6},
	} {
		d := newDriver()
		d.play(healthy)
		for _, s := range append(tc.before, hung(tc.run-1)) {
			d.play(s)
		}
		assert.Equal(t, overload.Unlimited, d.State(), name)
		d.play(hung(1))
		assert.Equal(t, overload.Stalled, d.State(), name)
	}
}

func TestCallsThatNeverEndAreAStall(t *testing.T) {
	d := newDriver()
	for i := range 10 {
		d.Admit(0, i+1, false)
	}
	d.Observe(d.Timeout, 10, 0)
	assert.Equal(t, overload.Unlimited, d.State())
	d.Observe(d.Timeout+1, 10, 0)
	assert.Equal(t, overload.Stalled, d.State())
}
