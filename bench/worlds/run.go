package worlds

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bench/scenario"
	"github.com/brace-go/brace/internal/random"
)

// A Result has each call's latency, waits included, or 0 if the call failed.
type Result []time.Duration

func (r Result) median() time.Duration {
	succeeded := slices.DeleteFunc(slices.Sorted(slices.Values(r)), func(d time.Duration) bool { return d == 0 })
	if len(succeeded) == 0 {
		return 0
	}
	return succeeded[len(succeeded)/2]
}

// simulate runs f in virtual time, with brace's jitter seeded. The seed is the whole
// process's, so worlds cannot run in parallel.
func simulate(t *testing.T, seed uint64, f func()) {
	defer random.Seed(seed)()
	synctest.Test(t, func(*testing.T) { f() })
}

// Run plays w against new instances of c. Every call is a read.
func (w *World) Run(t *testing.T, c scenario.Client) Result {
	result := make(Result, len(w.calls))
	simulate(t, w.Seed, func() {
		clients := make([]brace.Policy, w.instances)
		for i := range clients {
			clients[i] = c.New(w.Timeout)
		}
		s := &lockedServer{server: newServer(w), born: time.Now()}
		w.offer(func(i int) {
			ctx, cancel := w.calls[i].context()
			defer cancel()
			began := time.Now()
			if clients[i%len(clients)].Do(ctx, func(ctx context.Context) error { return s.serve(ctx, w.calls[i]) }) == nil {
				result[i] = time.Since(began)
			}
		})
	})
	return result
}

func (c call) context() (context.Context, context.CancelFunc) {
	ctx := context.Background()
	if c.background {
		ctx = brace.WithPriority(ctx, brace.PriorityBackground)
	}
	if c.deadline > 0 {
		return context.WithTimeout(ctx, c.deadline)
	}
	return context.WithCancel(ctx) // failsafe-go keeps a goroutine until the context ends.
}

// offer makes each call, and waits for them all.
func (w *World) offer(call func(i int)) {
	var calls sync.WaitGroup
	defer calls.Wait()
	if w.loops == 0 {
		start := time.Now()
		for i, c := range w.calls {
			time.Sleep(c.at - time.Since(start))
			calls.Go(func() { call(i) })
		}
		return
	}
	var taken atomic.Int64
	for range w.loops {
		calls.Go(func() {
			for i := int(taken.Add(1)) - 1; i < len(w.calls); i = int(taken.Add(1)) - 1 {
				call(i)
			}
		})
	}
}

type lockedServer struct {
	*server
	born time.Time
	mu   sync.Mutex
}

func (s *lockedServer) serve(ctx context.Context, c call) error {
	now := time.Since(s.born)
	leaves := now + s.Timeout // failsafe-go's timeout does not show in the context.
	if deadline, ok := ctx.Deadline(); ok {
		leaves = min(leaves, deadline.Sub(s.born))
	}
	s.mu.Lock()
	took, err := s.answer(c, now, leaves)
	s.mu.Unlock()
	return answerAfter(ctx, took, err)
}

func answerAfter(ctx context.Context, d time.Duration, answer error) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return answer
	case <-ctx.Done():
		return ctx.Err()
	}
}
