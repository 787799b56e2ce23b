package scenario

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	sigma       = 0.3 // of the logarithm of the service time
	refusalTime = time.Millisecond
)

var errUnavailable = errors.New("unavailable")

// A server has a fixed number of workers behind an unbounded first-in, first-out
// queue. It also works on requests whose caller has left, so the time of each
// answer is known as soon as the request arrives.
type server struct {
	Scenario
	born time.Time

	mu       sync.Mutex
	random   *rand.Rand
	freeAt   earliest // one for each worker
	requests Series
}

func newServer(s Scenario) *server {
	return &server{
		Scenario: s,
		born:     time.Now(),
		random:   rand.New(rand.NewPCG(s.Seed, 1)),
		freeAt:   make(earliest, s.Workers()),
	}
}

func (s *server) call(ctx context.Context) error {
	after, answer := s.accept(time.Since(s.born))
	if err := sleep(ctx, after); err != nil {
		return err
	}
	return answer
}

func (s *server) accept(now time.Duration) (after time.Duration, answer error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests.add(now)
	if s.Fault.covers(now) && s.random.Float64() < s.Fault.Refused {
		return refusalTime, errUnavailable
	}

	start, work := max(now, s.freeAt[0]), logNormal(s.random, s.Service)
	if s.Fault.covers(start) {
		work = scale(work, s.slowdown())
	}
	end := start + work
	if s.Fault.Stalled && end > FaultStart && start < s.Fault.End() {
		end += s.Fault.End() - max(start, FaultStart)
	}
	s.freeAt[0] = end
	heap.Fix(&s.freeAt, 0)
	return end - now, nil
}

// earliest is a heap that never changes size.
type earliest []time.Duration

func (e earliest) Len() int           { return len(e) }
func (e earliest) Less(i, j int) bool { return e[i] < e[j] }
func (e earliest) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (earliest) Push(any)             { panic("unused") }
func (earliest) Pop() any             { panic("unused") }

func logNormal(random *rand.Rand, mean time.Duration) time.Duration {
	return scale(mean, math.Exp(sigma*random.NormFloat64()-sigma*sigma/2))
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
