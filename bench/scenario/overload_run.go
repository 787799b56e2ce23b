package scenario

import (
	"container/heap"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/priority"

	"github.com/brace-go/brace"
)

// An OverloadResult is how one client fared in one overload. The calls that matter
// are those begun in the fault that are not doomed, background or the noisy tenant's.
type OverloadResult struct {
	Overload
	Goodput     float64 // successes that end in the fault, over the most possible
	Served      float64 // the share of the calls that matter which succeed
	Median, P99 float64 // of those successes, in mean service times during the fault
	Load        float64 // requests in the fault, for each call
	After       float64 // the share of calls begun after the fault which succeed
	Longest     time.Duration

	calls []overloadCall
}

type overloadCall struct {
	began, took        time.Duration
	instance, tenant   int // Tenant 0 is the noisy one.
	doomed, background bool
	succeeded          bool
}

func (c overloadCall) matters() bool { return !c.doomed && !c.background && c.tenant != 0 }

// RunOverload plays o against new instances of c.
func RunOverload(t *testing.T, o Overload, c Client) *OverloadResult {
	r := &OverloadResult{Overload: o}
	synctest.Test(t, func(*testing.T) {
		server := &overloadedServer{Overload: o, born: time.Now(), random: rand.New(rand.NewPCG(o.Seed, 1)), freeAt: make(earliest, o.Workers)}
		instances := make([]brace.Policy, max(o.Instances, 1))
		for i := range instances {
			instances[i] = c.New(o.Timeout)
		}
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(o.Seed, 3))
		offer(o.Seed, OverloadLength, o.rateAt, func(began time.Duration) {
			mu.Lock()
			call := o.draw(random, began)
			mu.Unlock()
			ctx, cancel := o.context(call)
			defer cancel()
			err := instances[call.instance].Do(ctx, func(ctx context.Context) error { return server.call(ctx, call.doomed) })
			call.took, call.succeeded = time.Since(server.born)-began, err == nil
			mu.Lock()
			defer mu.Unlock()
			r.calls = append(r.calls, call)
		})
		r.summarize(server.requests)
	})
	return r
}

func (o Overload) draw(random *rand.Rand, began time.Duration) overloadCall {
	const quietTenants = 20
	c := overloadCall{began: began, instance: random.IntN(max(o.Instances, 1)), tenant: 1 + random.IntN(quietTenants)}
	if share := random.Float64(); inOverload(began) {
		c.doomed, c.background = share < o.Fails+o.Hangs, share < o.Background
		if share < o.Noisy {
			c.tenant = 0
		}
	}
	return c
}

// context marks the call both for brace and for failsafe-go.
func (o Overload) context(c overloadCall) (context.Context, context.CancelFunc) {
	ctx := context.Background()
	switch {
	case c.background:
		ctx = priority.VeryLow.AddTo(brace.WithPriority(ctx, brace.PriorityBackground))
	case o.Background > 0:
		ctx = priority.High.AddTo(ctx)
	case o.Noisy > 0:
		tenant := strconv.Itoa(c.tenant)
		ctx = priority.ContextWithUser(priority.Medium.AddTo(brace.WithTenant(ctx, tenant)), tenant)
	}
	if o.Deadline > 0 {
		return context.WithTimeout(ctx, o.Deadline)
	}
	return ctx, func() {}
}

func (r *OverloadResult) summarize(requests float64) {
	var offered, possible, endedWell, matter, after, afterWell float64
	var latencies []time.Duration
	for _, c := range r.calls {
		r.Longest = max(r.Longest, c.took)
		endedWell += oneIf(c.succeeded && inOverload(c.began+c.took))
		after += oneIf(c.began >= OverloadEnd)
		afterWell += oneIf(c.began >= OverloadEnd && c.succeeded)
		if inOverload(c.began) {
			offered, possible, matter = offered+1, possible+oneIf(!c.doomed), matter+oneIf(c.matters())
			if c.matters() && c.succeeded {
				latencies = append(latencies, c.took)
			}
		}
	}
	service := float64(r.faultService())
	r.Load, r.After = requests/offered, afterWell/after
	if len(latencies) > 0 {
		r.Goodput = endedWell / min(possible, float64(r.Workers)*float64(OverloadEnd-OverloadStart)/service)
		r.Served = float64(len(latencies)) / matter
		slices.Sort(latencies)
		r.Median, r.P99 = float64(latencies[len(latencies)/2])/service, float64(latencies[len(latencies)*99/100])/service
	}
}

// An Interval is how the calls that began in one [Step] fared, of those that could matter.
type Interval struct {
	Succeeded   int
	Median, P99 time.Duration // of the successes
}

// Timeline returns an Interval for each [Step].
func (r *OverloadResult) Timeline() []Interval {
	latencies := make([][]time.Duration, OverloadLength/Step)
	for _, c := range r.calls {
		if c.matters() && c.succeeded {
			latencies[c.began/Step] = append(latencies[c.began/Step], c.took)
		}
	}
	timeline := make([]Interval, len(latencies))
	for i, took := range latencies {
		if slices.Sort(took); len(took) > 0 {
			timeline[i] = Interval{len(took), took[len(took)/2], took[len(took)*99/100]}
		}
	}
	return timeline
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// An overloadedServer is like a server, and also works for callers who have left.
type overloadedServer struct {
	Overload
	born time.Time

	mu       sync.Mutex
	random   *rand.Rand
	freeAt   earliest        // one for each worker
	running  []time.Duration // when each request ends, in order, if it is CPU-bound
	requests float64         // during the fault
}

func (s *overloadedServer) call(ctx context.Context, doomed bool) error {
	after, answer := s.accept(time.Since(s.born), doomed)
	if err := sleep(ctx, after); err != nil {
		return err
	}
	return answer
}

func (s *overloadedServer) accept(now time.Duration, doomed bool) (after time.Duration, answer error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests += oneIf(inOverload(now))
	switch {
	case doomed && s.Hangs > 0:
		return time.Hour, errUnavailable
	case doomed:
		return refusalTime, errUnavailable
	case s.CPUBound:
		ended, _ := slices.BinarySearch(s.running, now+1)
		s.running = s.running[ended:]
		took := scale(s.work(now), max(float64(len(s.running)+1)/float64(s.Workers), 1))
		at, _ := slices.BinarySearch(s.running, now+took)
		s.running = slices.Insert(s.running, at, now+took)
		return took, nil
	}
	start := max(now, s.freeAt[0])
	end := start + s.work(start)
	s.freeAt[0] = end
	heap.Fix(&s.freeAt, 0)
	return end - now, nil
}

func (s *overloadedServer) work(start time.Duration) time.Duration {
	mean := s.Service
	if s.random.Float64() < s.SlowShare {
		mean = s.SlowService
	}
	if inOverload(start) {
		mean = scale(mean, max(s.Slower, 1))
	}
	return logNormal(s.random, mean)
}
