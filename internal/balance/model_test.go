package balance_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/balance"
)

// A behaviour is how an endpoint treats one attempt.
type behaviour func(address string, random *rand.Rand) (time.Duration, balance.Outcome)

func answers(_ string, random *rand.Rand) (time.Duration, balance.Outcome) {
	return 10*ms + time.Duration(random.Int64N(int64(20*ms))), balance.Answered
}
func refuses(string, *rand.Rand) (time.Duration, balance.Outcome)  { return ms / 10, balance.Failed }
func hangs(string, *rand.Rand) (time.Duration, balance.Outcome)    { return 5000 * ms, balance.Failed }
func timesOut(string, *rand.Rand) (time.Duration, balance.Outcome) { return 500 * ms, balance.Failed }
func crawls(string, *rand.Rand) (time.Duration, balance.Outcome)   { return 200 * ms, balance.Answered }

func sometimes(share float64, bad behaviour) behaviour {
	return func(address string, random *rand.Rand) (time.Duration, balance.Outcome) {
		if random.Float64() < share {
			return bad(address, random)
		}
		return answers(address, random)
	}
}

// sick gives the behaviour to the named endpoints, or else to endpoint 0.
func sick(bad behaviour, addresses ...string) behaviour {
	if addresses == nil {
		addresses = []string{"0"}
	}
	return func(address string, random *rand.Rand) (time.Duration, balance.Outcome) {
		if slices.Contains(addresses, address) {
			return bad(address, random)
		}
		return answers(address, random)
	}
}

// A model makes single attempts at Poisson times.
type model struct {
	*balance.Balancer
	rate  float64
	serve behaviour

	now                 time.Duration
	pending             []ending // soonest first
	ejections, isolated int
}

type ending struct {
	at      time.Duration
	lease   balance.Lease
	outcome balance.Outcome
}

func newModel(endpoints int, rate float64, standby ...string) *model {
	m := &model{Balancer: newBalancer(1, names(endpoints), standby), rate: rate, serve: answers}
	m.run(2 * time.Second)
	return m
}

// run returns how many attempts each endpoint got.
func (m *model) run(d time.Duration) map[string]float64 {
	random := rand.New(rand.NewPCG(1, uint64(m.now)))
	got := map[string]float64{}
	for end := m.now + d; m.now < end; m.now += time.Duration(random.ExpFloat64() / m.rate * float64(time.Second)) {
		for ; len(m.pending) > 0 && m.pending[0].at <= m.now; m.pending = m.pending[1:] {
			m.finish(m.pending[0])
		}
		lease, _ := m.Pick(m.now, balance.Request{Standby: true})
		got[lease.Address()]++
		took, outcome := m.serve(lease.Address(), random)
		e := ending{m.now + took, lease, outcome}
		i, _ := slices.BinarySearchFunc(m.pending, e, func(a, b ending) int { return int(a.at - b.at) })
		m.pending = slices.Insert(m.pending, i, e)
	}
	return got
}

func (m *model) finish(e ending) {
	report := m.Done(e.at, e.lease, e.outcome)
	if report.Isolated {
		m.isolated++
	}
	for _, s := range report.Changed {
		if s.Ejected {
			m.ejections++
		}
	}
}

func sweep(t *testing.T, test func(t *testing.T, endpoints int, rate float64)) {
	for _, endpoints := range []int{2, 3, 10, 50} {
		for _, rate := range []float64{50, 1000} {
			t.Run(fmt.Sprintf("%d endpoints at %v a second", endpoints, rate), func(t *testing.T) { test(t, endpoints, rate) })
		}
	}
}

func TestEqualEndpointsGetEqualShares(t *testing.T) {
	sweep(t, func(t *testing.T, endpoints int, rate float64) {
		m := newModel(endpoints, rate)
		m.serve = sometimes(0.02, crawls)
		got := m.run(time.Duration(300 * float64(endpoints) / rate * float64(time.Second)))
		for _, address := range names(endpoints) {
			assert.InDelta(t, 300, got[address], 150, address) // Two slow calls in a row rest one for some seconds.
		}
	})
}

func TestASlowFirstAnswerStarvesNoEndpoint(t *testing.T) {
	for seed := range uint64(20) {
		b, got := newBalancer(seed, names(3), nil), map[string]int{}
		var now time.Duration
		for range 300 {
			lease, _ := b.Pick(now, balance.Request{})
			if now += ms / 4; got[lease.Address()] == 0 {
				now += 90 * ms >> len(got)
			}
			got[lease.Address()]++
			b.Done(now, lease, balance.Answered)
		}
		for _, address := range names(3) {
			assert.InDelta(t, 100, got[address], 35)
		}
	}
}

func TestASickEndpointGetsFewAttemptsAndComesBack(t *testing.T) {
	for name, bad := range map[string]behaviour{"refuses": refuses, "hangs": hangs, "crawls": crawls} {
		t.Run(name, func(t *testing.T) {
			sweep(t, func(t *testing.T, endpoints int, rate float64) {
				m := newModel(endpoints, rate)
				m.serve = sick(bad)
				assert.Less(t, m.run(30 * time.Second)["0"], 0.01*30*rate)
				m.serve = answers
				m.run(25 * time.Second)
				assert.Greater(t, m.run(20 * time.Second)["0"], 0.5*20*rate/float64(endpoints))
			})
		})
	}
}

func TestAHangCostsFewAttemptsBeforeTheFirstTimeout(t *testing.T) {
	m := newModel(3, 1000)
	m.serve = sick(hangs)
	assert.Less(t, m.run(4 * time.Second)["0"], 30.0)
}

func TestAFlakyEndpointIsEjected(t *testing.T) {
	m := newModel(3, 1000)
	m.serve = sick(sometimes(0.4, refuses))
	assert.Less(t, m.run(30 * time.Second)["0"], 0.02*30*1000)
	assert.Positive(t, m.ejections)
}

func TestHalfOfTheEndpointsCanFailAtOnce(t *testing.T) {
	m := newModel(20, 1000, "standby")
	m.serve = sick(refuses, names(10)...)
	got, lost := m.run(10*time.Second), 0.0
	for _, address := range names(10) {
		lost += got[address]
	}
	assert.Less(t, lost, 0.015*10*1000)
	assert.Zero(t, got["standby"])
}

func TestAFailureThatAllShareEjectsNone(t *testing.T) {
	for name, bad := range map[string]behaviour{"refuses": refuses, "times out": timesOut} {
		for _, share := range []float64{0.05, 0.3, 0.6, 0.9, 1} {
			t.Run(fmt.Sprint(name, " ", share), func(t *testing.T) {
				sweep(t, func(t *testing.T, endpoints int, rate float64) {
					m := newModel(endpoints, rate)
					m.serve = sometimes(share, bad)
					m.run(5 * time.Second)
					assert.Zero(t, m.ejections)
					assert.Less(t, float64(m.isolated), 0.1*5*rate)
				})
			})
		}
	}
}

func TestABadShardKeepsTrafficFromTheStandby(t *testing.T) {
	sweep(t, func(t *testing.T, endpoints int, rate float64) {
		m := newModel(endpoints, rate, "standby")
		m.serve = sometimes(0.6, refuses)
		assert.Less(t, m.run(30 * time.Second)["standby"], 0.05*30*rate)
	})
}

func TestAnEndpointReturnsGradually(t *testing.T) {
	m := newModel(3, 1000)
	m.serve = sick(refuses)
	m.run(500 * ms)
	m.serve = answers
	for ejected(m.Balancer) != "" {
		m.run(10 * ms)
	}
	assert.True(t, m.Statuses(m.now)[0].Warming)
	first := m.run(time.Second)["0"]
	assert.InDelta(t, 80, first, 60)
	m.run(4 * time.Second)
	assert.InDelta(t, 333, m.run(time.Second)["0"], 50)
	assert.False(t, m.Statuses(m.now)[0].Warming)
}

func TestAnEjectedEndpointIsProbedAtOnceWhenTheLastOneFails(t *testing.T) {
	m := newModel(2, 1000)
	m.serve = sick(refuses)
	m.run(17 * time.Second)
	m.serve = sick(refuses, "1")
	assert.Less(t, m.run(time.Second)["1"], 100.0)
}

func TestTrafficMovesToTheStandbyAndBack(t *testing.T) {
	sweep(t, func(t *testing.T, endpoints int, rate float64) {
		m := newModel(endpoints, rate, "standby")
		m.serve = sick(refuses, names(endpoints)...)
		m.run(3 * time.Second)
		assert.Greater(t, m.run(10 * time.Second)["standby"], 0.9*10*rate)
		m.serve = answers
		m.run(1500 * ms)
		assert.Zero(t, m.run(time.Second)["standby"])
	})
}
