package worlds

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brace-go/brace"
)

// A ReplicaWorld is 2 to 20 replicas, to some of which things happen.
type ReplicaWorld struct {
	Seed    uint64
	About   string
	Timeout time.Duration

	replicas  int
	workers   int // of each
	calls     []replicaCall
	incidents []incident
}

type replicaCall struct {
	at, work time.Duration
	write    bool // with no key, so it is sent again only if it was not taken
}

// A trouble is what happens to a replica.
type trouble string

const (
	dies      trouble = "dies"            // Connections are refused.
	hangs     trouble = "hangs"           // Nothing is answered.
	slows     trouble = "slows"           // Work takes 3 to 30 times as long.
	refuses   trouble = "refuses quickly" // Each request gets an error.
	throttles trouble = "throttles"       // Each request is told to come back later.
	replaced  trouble = "is replaced"     // It dies, and the client then hears of another address.
)

type incident struct {
	replica int
	trouble trouble
	span
	slower    float64
	tellsWhen bool
}

const replicaCalls = 1000

// DrawReplicas returns the replica world with this seed.
func DrawReplicas(seed uint64) *ReplicaWorld {
	r := rand.New(rand.NewPCG(seed, 98))
	rate, service, writes := logUniform(r, 1.0/60, 1000), logUniform(r, .005, .3), oneOf(r, 0, r.Float64(), 1)
	w := &ReplicaWorld{Seed: seed, replicas: int(logUniform(r, 2, 21)), Timeout: seconds(service * logUniform(r, 8, 50))}
	w.workers = int(math.Ceil(rate * service / float64(w.replicas) / (.2 + .4*r.Float64())))
	w.About = fmt.Sprintf("%d replicas of %d workers; %.2f/s, %.0f%% writes; %.0f ms, timeout %v",
		w.replicas, w.workers, rate, 100*writes, 1000*service, w.Timeout.Round(time.Millisecond))

	now := 0.0
	for len(w.calls) < replicaCalls || now < 10 {
		now += r.ExpFloat64() / rate
		w.calls = append(w.calls, replicaCall{seconds(now), seconds(service * math.Exp(.5*min(r.NormFloat64(), 3))), r.Float64() < writes})
	}
	for _, replica := range r.Perm(w.replicas)[:1+r.IntN((w.replicas+1)/2)] {
		from := now * r.Float64() / 2
		in := incident{
			replica: replica, trouble: oneOf(r, dies, hangs, slows, refuses, throttles, replaced),
			span: span{seconds(from), seconds(from + now*logUniform(r, .02, 1))}, slower: logUniform(r, 3, 30), tellsWhen: r.IntN(2) == 0,
		}
		w.incidents = append(w.incidents, in)
		w.About += fmt.Sprintf("; one %s for %v", in.trouble, (in.to - in.from).Round(time.Millisecond))
	}
	return w
}

// A ReplicaClient is one way to spread calls over replicas.
type ReplicaClient struct {
	Name     string
	Balanced bool // It gives the replicas to brace. Otherwise it takes them in turn.
	Retry    brace.RetryConfig
}

// The clients. Each hears of a replacement at the same moment.
var (
	InTurn            = ReplicaClient{Name: "in turn", Retry: brace.RetryConfig{Disabled: true}}
	InTurnWithRetries = ReplicaClient{Name: "in turn, with retries"}
	WithEndpoints     = ReplicaClient{Name: "with Endpoints", Balanced: true}
)

// Run plays w against a new instance of c. It fails t if a write is taken twice.
func (w *ReplicaWorld) Run(t *testing.T, c ReplicaClient) Result {
	result := make(Result, len(w.calls))
	simulate(t, w.Seed, func() {
		client, servers := newReplicaClient(t, w, c), newReplicaServers(w)
		var calls sync.WaitGroup
		for _, in := range w.incidents {
			if in.trouble == replaced {
				calls.Go(func() { time.Sleep(in.to); client.replace(t, in.replica, w.replicas+in.replica) })
			}
		}
		for i, call := range w.calls {
			time.Sleep(call.at - time.Since(servers.born))
			calls.Go(func() {
				ctx, began, taken := brace.Idempotent(context.Background()), time.Now(), 0
				if call.write {
					ctx = context.Background()
				}
				err := client.Do(ctx, func(ctx context.Context) error { return servers.serve(ctx, client.next(ctx), call, &taken) })
				if err == nil {
					result[i] = time.Since(began)
				}
				if call.write && taken > 1 {
					t.Errorf("seed %d: a write was taken %d times", w.Seed, taken)
				}
			})
		}
		calls.Wait()
	})
	return result
}

// Compare sets got beside base.
func (w *ReplicaWorld) Compare(base, got Result) Comparison {
	return compare(base, got, func(int) bool { return true })
}

type replicaClient struct {
	*brace.Dependency
	cfg      brace.Config
	balanced bool
	turn     atomic.Uint64

	mu        sync.Mutex
	addresses []string
}

func newReplicaClient(t *testing.T, w *ReplicaWorld, c ReplicaClient) *replicaClient {
	client := &replicaClient{cfg: brace.Config{Name: "replicas", Timeout: w.Timeout, Retry: c.Retry}, balanced: c.Balanced}
	if c.Retry.Disabled {
		client.cfg.Breaker.Disabled, client.cfg.AdaptiveLimit.Disabled, client.cfg.RateLimit.DisableLearning = true, true, true
	}
	for i := range w.replicas {
		client.addresses = append(client.addresses, strconv.Itoa(i))
	}
	var err error
	if client.Dependency, err = brace.New(client.config()); err != nil {
		t.Fatal(err)
	}
	return client
}

func (c *replicaClient) config() brace.Config {
	cfg := c.cfg
	if c.balanced {
		cfg.Endpoints = slices.Clone(c.addresses)
	}
	return cfg
}

func (c *replicaClient) replace(t *testing.T, old, with int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addresses[old] = strconv.Itoa(with)
	if err := c.Update(c.config()); err != nil {
		t.Error(err)
	}
}

func (c *replicaClient) next(ctx context.Context) (replica int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	address := brace.Endpoint(ctx)
	if !c.balanced {
		address = c.addresses[c.turn.Add(1)%uint64(len(c.addresses))]
	}
	replica, _ = strconv.Atoi(address)
	return replica
}

// replicaServers work through their requests in order, even those whose caller has left.
type replicaServers struct {
	*ReplicaWorld
	born time.Time

	mu     sync.Mutex
	freeAt [][]time.Duration // by replica and worker; the second half are replacements
}

func newReplicaServers(w *ReplicaWorld) *replicaServers {
	s := &replicaServers{ReplicaWorld: w, born: time.Now()}
	for range 2 * w.replicas {
		s.freeAt = append(s.freeAt, make([]time.Duration, w.workers))
	}
	return s
}

var (
	errRefusedConnection = brace.Mark(errors.New("connection refused"), brace.Verdict{Retry: brace.Retryable, NotSent: true})
	errServer            = errors.New("internal error")
)

func (s *replicaServers) serve(ctx context.Context, replica int, c replicaCall, taken *int) error {
	now, work := time.Since(s.born), c.work
	for _, in := range s.incidents {
		if in.replica != replica || now < in.from || (now >= in.to && in.trouble != replaced) {
			continue
		}
		switch in.trouble {
		case dies, replaced:
			return answerAfter(ctx, time.Millisecond, errRefusedConnection)
		case throttles:
			return answerAfter(ctx, time.Millisecond, brace.Throttled(errServer, map[bool]time.Duration{true: in.to - now}[in.tellsWhen]))
		case refuses:
			*taken++
			return answerAfter(ctx, time.Millisecond, map[bool]error{false: errServer, true: brace.NoRetry(errServer)}[c.write])
		case hangs:
			*taken++
			return answerAfter(ctx, time.Hour, errServer)
		case slows:
			work = scale(work, in.slower)
		}
	}
	*taken++
	s.mu.Lock()
	workers := s.freeAt[replica]
	free := &workers[slices.Index(workers, slices.Min(workers))]
	*free = max(*free, now) + work
	took := *free - now
	s.mu.Unlock()
	return answerAfter(ctx, took, nil)
}

// ScoreReplicas plays so many worlds from the first seed on, and scores [WithEndpoints] beside
// each base. It logs each world that loses.
func ScoreReplicas(t *testing.T, first uint64, worlds int, bases ...ReplicaClient) []Score {
	scores := make([]Score, len(bases))
	for seed := first; seed < first+uint64(worlds); seed++ {
		w := DrawReplicas(seed)
		got := w.Run(t, WithEndpoints)
		for i, base := range bases {
			comparison := w.Compare(w.Run(t, base), got)
			scores[i].Add(comparison)
			if comparison.Loses() {
				t.Logf("beside %s, seed %d: %v: %s", base.Name, seed, comparison, w.About)
			}
		}
	}
	return scores
}
