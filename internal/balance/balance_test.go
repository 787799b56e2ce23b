package balance_test

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/internal/balance"
)

const ms = time.Millisecond

func newBalancer(seed uint64, primary, standby []string) *balance.Balancer {
	b := balance.New(rand.New(rand.NewPCG(seed, 0)))
	b.Replace(0, primary, standby)
	return b
}

func names(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func only(address string) balance.Request {
	return balance.Request{Standby: true, Allow: func(a string) bool { return a == address }}
}

func ejected(b *balance.Balancer) string {
	var out []string
	for _, s := range b.Statuses(0) {
		if s.Ejected {
			out = append(out, s.Address)
		}
	}
	return strings.Join(out, " ")
}

// A step is some attempts at one endpoint, and what holds after the last.
type step struct {
	at       time.Duration
	to       string
	times    int
	outcome  balance.Outcome
	took     time.Duration
	isolated bool
	ejected  string
}

func TestSteps(t *testing.T) {
	const ok, fail = balance.Answered, balance.Failed
	for name, steps := range map[string][]step{
		"an outlier is ejected, and a probe restores it": {
			{to: "a", times: 1, outcome: fail},
			{to: "b", times: 200, outcome: ok},
			{to: "a", times: 1, outcome: fail},
			{to: "a", times: 1, outcome: fail, isolated: true, ejected: "a"},
			{at: time.Second, to: "a", times: 1, outcome: fail, isolated: true, ejected: "a"},
			{at: 3 * time.Second, to: "a", times: 1, outcome: ok},
		},
		"failures are isolated before any peer has answered": {
			{to: "a", times: 2, outcome: fail},
			{to: "a", times: 50, outcome: fail, isolated: true},
		},
		"failures that the peers share are not isolated": {
			{to: "a", times: 1, outcome: fail},
			{to: "b", times: 2, outcome: fail},
			{to: "b", times: 2, outcome: ok},
			{to: "a", times: 3, outcome: fail},
		},
		"one that only throttles is ejected": {
			{to: "a", times: 1, outcome: balance.Throttled},
			{to: "b", times: 200, outcome: ok},
			{to: "a", times: 2, outcome: balance.Throttled, isolated: true, ejected: "a"},
		},
		"throttling everywhere is no outage": {
			{to: "a", times: 1, outcome: balance.Throttled},
			{to: "b", times: 10, outcome: balance.Throttled, isolated: true},
			{to: "a", times: 10, outcome: balance.Throttled},
		},
		"only callers who waited count against an endpoint": {
			{to: "a", times: 1, outcome: ok, took: 20 * ms},
			{to: "a", times: 1, outcome: balance.Abandoned, took: 50 * ms},
			{to: "b", times: 200, outcome: ok},
			{to: "a", times: 50, outcome: balance.Abandoned, took: 10 * ms},
			{to: "a", times: 2, outcome: balance.Abandoned, took: 50 * ms, isolated: true, ejected: "a"},
		},
		"the last ones give way only to a standby that is well": {
			{to: "a", times: 2, outcome: fail},
			{to: "b", times: 2, outcome: fail},
			{to: "a", times: 1, outcome: fail, isolated: true, ejected: "a b"},
			{to: "standby", times: 4, outcome: fail, ejected: "a b"},
			{to: "standby", times: 1, outcome: fail},
			{to: "a", times: 1, outcome: fail},
			{at: ms, to: "standby", times: 1, outcome: ok, ejected: "a b"},
			{at: 2 * ms, to: "b", times: 1, outcome: ok},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBalancer(1, []string{"a", "b"}, []string{"standby"})
			reported := map[string]bool{}
			for i, s := range steps {
				var report balance.Report
				for range s.times {
					lease, found := b.Pick(s.at, only(s.to))
					require.True(t, found, "step %d", i)
					report = b.Done(s.at+s.took, lease, s.outcome)
					for _, c := range report.Changed {
						reported[c.Address] = c.Ejected
					}
				}
				assert.Equal(t, s.isolated, report.Isolated, "step %d", i)
				assert.Equal(t, s.ejected, ejected(b), "step %d", i)
				for _, status := range b.Statuses(s.at) {
					assert.Equal(t, status.Ejected, reported[status.Address], "step %d reported on %s", i, status.Address)
				}
			}
		})
	}
}

func TestACallTriesEveryEndpointBeforeAnyTwice(t *testing.T) {
	for n := 1; n <= 6; n++ {
		b := newBalancer(uint64(n), names(n), []string{"standby"})
		r := balance.Request{Standby: true}
		var order []string
		for range 2 * n {
			lease, _ := b.Pick(0, r)
			r.Tried, order = append(r.Tried, lease), append(order, lease.Address())
		}
		assert.ElementsMatch(t, names(n), order[:n])
		assert.Equal(t, order[:n], order[n:])
	}
}

func TestAPickLooksAtAFewEndpoints(t *testing.T) {
	b := newBalancer(1, names(balance.MaxEndpoints), nil)
	looked := 0
	r := balance.Request{Allow: func(string) bool { looked++; return true }}
	assert.Zero(t, testing.AllocsPerRun(999, func() {
		lease, _ := b.Pick(0, r)
		b.Done(ms, lease, balance.Answered)
	}))
	assert.Equal(t, 2*1000, looked)
}

func TestAPickFindsNothingIfNothingIsAllowed(t *testing.T) {
	_, found := newBalancer(1, names(3), []string{"standby"}).Pick(0, only("standby"))
	assert.False(t, found)
	_, found = newBalancer(1, nil, nil).Pick(0, balance.Request{Standby: true})
	assert.False(t, found)
}

func TestARetryTurnsToTheStandbySoonerThanAFirstAttempt(t *testing.T) {
	b := newBalancer(1, names(1), []string{"standby"})
	var retries []string
	for range 3 {
		first, _ := b.Pick(0, balance.Request{Standby: true})
		require.Equal(t, "0", first.Address())
		b.Done(0, first, balance.Failed)
		retry, _ := b.Pick(0, balance.Request{Standby: true, Repeat: true})
		retries = append(retries, retry.Address())
	}
	assert.Equal(t, []string{"0", "0", "standby"}, retries)
}

func TestWritesAreCongestedOnlyWhileTheStandbyIsInUse(t *testing.T) {
	b := newBalancer(1, names(2), []string{"standby"})
	var leases []balance.Lease
	for range 10 {
		lease, _ := b.Pick(0, balance.Request{})
		leases = append(leases, lease)
	}
	assert.False(t, b.Congested())
	for _, lease := range leases[2:] {
		b.Done(time.Second, lease, balance.Failed)
	}
	assert.True(t, b.Congested())
	b.Done(time.Second, leases[1], balance.Failed)
	assert.False(t, b.Congested())
}

func TestReplaceKeepsWhatWasLearned(t *testing.T) {
	m := &model{Balancer: newBalancer(1, names(3), nil), rate: 1000, serve: sick(refuses)}
	m.run(500 * ms)
	require.Equal(t, "0", ejected(m.Balancer))
	before := m.Statuses(m.now)
	leaving, _ := m.Pick(m.now, only("2"))

	m.Replace(m.now, []string{"0", "1", "new"}, nil)
	assert.Equal(t, append(before[:2], balance.Status{Address: "new", Warming: true}), m.Statuses(m.now))
	assert.True(t, m.Done(m.now, leaving, balance.Failed).Isolated)
	assert.Zero(t, m.run(time.Second)["2"])

	m.Replace(m.now, []string{"0"}, nil)
	assert.Empty(t, ejected(m.Balancer), "the last one")
}

func TestStress(t *testing.T) {
	b := newBalancer(1, names(5), []string{"standby"})
	var clock atomic.Int64
	now := func() time.Duration { return time.Duration(clock.Add(int64(ms))) }
	var workers sync.WaitGroup
	for seed := range uint64(8) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 3000 {
				if random.IntN(200) == 0 {
					all := append(names(5), "standby")
					random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
					b.Replace(now(), all[:1+random.IntN(4)], all[5:])
				}
				r := balance.Request{Standby: random.IntN(2) == 0}
				for range 1 + random.IntN(3) {
					lease, found := b.Pick(now(), r)
					assert.True(t, found)
					r.Tried = append(r.Tried, lease)
				}
				for _, lease := range r.Tried {
					outcome := balance.Outcome(random.IntN(4))
					if lease.Address() == "0" {
						outcome = balance.Failed
					}
					b.Done(now(), lease, outcome)
				}
			}
		})
	}
	workers.Wait()
	for _, s := range b.Statuses(now()) {
		assert.Zero(t, s.InFlight, s.Address)
	}
	assert.False(t, b.Congested())
}
