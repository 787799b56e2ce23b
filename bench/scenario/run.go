package scenario

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Step is the resolution of a [Series].
const Step = 500 * time.Millisecond

// A Series counts events in each [Step] of a run.
type Series [Length / Step]float64

func (s *Series) add(t time.Duration) {
	if t < Length {
		s[t/Step]++
	}
}

func (s *Series) sum(from, to time.Duration) (total float64) {
	for _, n := range s[from/Step : to/Step] {
		total += n
	}
	return total
}

// A Result is how one client fared in one scenario.
type Result struct {
	Scenario
	Offered   Series // calls
	Succeeded Series // calls, by when they began
	Requests  Series // attempts that reached the server
}

// Goodput returns the successful calls as a share of the most that the server's
// capacity allows. It can pass 1, as calls may wait out the end of the fault.
func (r *Result) Goodput() float64 {
	inFault := r.offeredInFault()
	return r.Succeeded.sum(0, Length) / (r.Offered.sum(0, Length) - inFault + r.mostInFault(inFault))
}

// Load returns the requests sent during the fault, for each call offered.
func (r *Result) Load() float64 { return r.sentInFault() / r.offeredInFault() }

func (r *Result) offeredInFault() float64 { return r.Offered.sum(FaultStart, r.Fault.End()) }
func (r *Result) sentInFault() float64    { return r.Requests.sum(FaultStart, r.Fault.End()) }

// MinGoodput returns the target for [Result.Goodput], or 0 if there is none.
func (s Scenario) MinGoodput() float64 {
	if s.slowdown() > 1 && scale(s.Service, s.slowdown()) > s.Timeout/2 {
		return 0.9 // Some calls then time out with no queue at all.
	}
	return 0.95
}

// MaxLoad returns the target for [Result.Load].
func (f Fault) MaxLoad() float64 {
	if f.Refused == 1 {
		return 0.1
	}
	return 1.25
}

// Run plays s against a new instance of c.
func Run(t *testing.T, s Scenario, c Client) *Result {
	r := &Result{Scenario: s}
	synctest.Test(t, func(*testing.T) {
		var mu sync.Mutex
		server, policy := newServer(s), c.New(s.Timeout)
		offer(s.Seed, Length, s.rateAt, func(began time.Duration) {
			err := policy.Do(context.Background(), server.call)
			mu.Lock()
			defer mu.Unlock()
			r.Offered.add(began)
			if err == nil {
				r.Succeeded.add(began)
			}
		})
		r.Requests = server.requests
	})
	return r
}

// offer makes calls at Poisson times, however earlier ones fare, and waits for them.
func offer(seed uint64, length time.Duration, rateAt func(time.Duration) float64, call func(began time.Duration)) {
	var calls sync.WaitGroup
	defer calls.Wait()
	random := rand.New(rand.NewPCG(seed, 0))
	for now := time.Duration(0); now < length; {
		began := now
		calls.Go(func() { call(began) })
		gap := scale(time.Second, random.ExpFloat64()/rateAt(now))
		time.Sleep(gap)
		now += gap
	}
}

func steady(rate float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return rate }
}
