package scenario

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/brace-go/brace"
)

// A Strategy is a backoff, with the means of 100 runs of the simulator that AWS
// published with "Exponential Backoff and Jitter".
type Strategy struct {
	Name     string
	AWSCalls float64
	AWSTime  time.Duration

	retry brace.RetryConfig
}

// Strategies follow AWS: the first window is 10 ms, or 5 to 15 ms if decorrelated.
var Strategies = []Strategy{
	{"no backoff", 2425, 2036 * ms, brace.RetryConfig{BackOff: func() backoff.BackOff { return &backoff.ZeroBackOff{} }}},
	{"no jitter", 1851, 62_984 * ms, brace.RetryConfig{Jitter: brace.NoJitter, BaseDelay: 10 * ms}},
	{"equal jitter", 812, 6552 * ms, brace.RetryConfig{Jitter: brace.EqualJitter, BaseDelay: 10 * ms}},
	{"full jitter", 796, 4965 * ms, brace.RetryConfig{Jitter: brace.FullJitter, BaseDelay: 10 * ms}},
	{"decorrelated jitter", 1003, 4559 * ms, brace.RetryConfig{Jitter: brace.DecorrelatedJitter, BaseDelay: 5 * ms}},
}

var errStale = errors.New("stale version")

// A row takes a write only from a client that has read its latest version.
type row struct {
	born time.Time

	mu      sync.Mutex
	random  *rand.Rand
	version int
	writes  []time.Duration
}

func (r *row) update(context.Context) error {
	r.travel()
	version := r.read()
	r.travel()
	r.travel()
	defer r.travel()
	return r.write(version)
}

func (r *row) travel() {
	r.mu.Lock()
	leg := scale(ms, math.Abs(10+2*r.random.NormFloat64()))
	r.mu.Unlock()
	time.Sleep(leg)
}

func (r *row) read() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.version
}

func (r *row) write(version int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes = append(r.writes, time.Since(r.born))
	if version != r.version {
		return errStale
	}
	r.version++
	return nil
}

// Contend has 100 clients update one row, all starting together. It returns
// when each write arrived, and how long it took for all to succeed.
func Contend(t *testing.T, s Strategy, seed uint64) (writes []time.Duration, took time.Duration) {
	cfg := s.retry
	cfg.MaxAttempts, cfg.MaxDelay = math.MaxInt, 2*time.Second
	cfg.Budget = brace.NewBudget(brace.BudgetConfig{Unlimited: true})
	synctest.Test(t, func(t *testing.T) {
		r, retry := &row{born: time.Now(), random: rand.New(rand.NewPCG(seed, 0))}, brace.NewRetry(cfg)
		var clients sync.WaitGroup
		for range 100 {
			clients.Go(func() {
				if err := retry.Do(context.Background(), r.update); err != nil {
					t.Errorf("%s: a client gave up: %v", s.Name, err)
				}
			})
		}
		clients.Wait()
		writes, took = r.writes, time.Since(r.born)
	})
	return writes, took
}

// Contention returns the means of 100 runs of [Contend].
func Contention(t *testing.T, s Strategy) (calls float64, took time.Duration) {
	const runs = 100
	for seed := range uint64(runs) {
		writes, d := Contend(t, s, seed)
		calls += float64(len(writes)) / runs
		took += d / runs
	}
	return calls, took
}
