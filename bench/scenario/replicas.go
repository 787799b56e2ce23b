package scenario

import (
	"container/heap"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brace-go/brace"
)

// A run with replicas lasts 50 s, and its fault from second 10 to second 40.
const (
	replicasLength     = 50 * time.Second
	replicasFaultStart = 10 * time.Second
	replicasFaultEnd   = 40 * time.Second
)

// A Sickness is what is wrong with a replica.
type Sickness string

// The sicknesses.
const (
	Dead    Sickness = "dead"            // it refuses every request
	Hanging Sickness = "hangs"           // it answers none
	Slow    Sickness = "10 times slower" // its service time is ten times as long
)

// Sicknesses lists them all.
var Sicknesses = []Sickness{Dead, Hanging, Slow}

// Replicas is a dependency of several equal servers, of which one is sick for a
// while. The calls are dealt out at random to the instances of the client.
type Replicas struct {
	Point
	Sickness             Sickness
	Endpoints, Instances int
	Seed                 uint64
}

// ThreeReplicas returns the headline scenario.
func ThreeReplicas(s Sickness) Replicas {
	return Replicas{Point: Point{Rate: 1000, Service: 20 * ms, Timeout: 500 * ms}, Sickness: s, Endpoints: 3, Instances: 1, Seed: 1}
}

func (s Replicas) String() string {
	return fmt.Sprintf("1 of %d %s, %d instances, %v", s.Endpoints, s.Sickness, s.Instances, s.Point)
}

// workersEach returns 15, or as many more as leave the healthy replicas two
// thirds busy.
func (s Replicas) workersEach() int {
	return max(15, int(1.5*s.Rate*s.Service.Seconds())/(s.Endpoints-1))
}

// A ReplicaClient is one way to spread calls over endpoints. endpoint says, inside
// fn, where the attempt goes.
type ReplicaClient struct {
	Name string
	New  func(timeout time.Duration, endpoints []string) (p brace.Policy, endpoint func(context.Context) string)
}

// Balanced gives the endpoints to brace.
var Balanced = ReplicaClient{"with Endpoints", func(d time.Duration, endpoints []string) (brace.Policy, func(context.Context) string) {
	return newBrace(brace.Config{Timeout: d, Idempotent: true, Endpoints: endpoints}), brace.Endpoint
}}

// InTurn takes the endpoints in turn, under a dependency that knows nothing of them.
var InTurn = ReplicaClient{"in turn", func(d time.Duration, endpoints []string) (brace.Policy, func(context.Context) string) {
	var turn atomic.Uint64
	return Brace.New(d), func(context.Context) string { return endpoints[turn.Add(1)%uint64(len(endpoints))] }
}}

// A ReplicasResult describes the calls that began during the fault.
type ReplicasResult struct {
	Succeeded float64 // as a share of the calls
	Load      float64 // requests for each call
	P99       float64 // of the successes, in healthy service times
	// Returned is the sick replica's share of the requests in the last second of
	// the run, as a multiple of an even share.
	Returned float64
}

// MeetsTargets reports whether the sick replica cost next to nothing.
func (r ReplicasResult) MeetsTargets() bool {
	return r.Succeeded >= 0.998 && r.Load <= 1.05 && r.P99 <= 4
}

// RunReplicas plays s against new instances of c.
func RunReplicas(t *testing.T, s Replicas, c ReplicaClient) ReplicasResult {
	var (
		mu                     sync.Mutex
		calls, requests        float64
		lastSecond, lastOnSick float64
		latencies              []time.Duration
	)
	synctest.Test(t, func(*testing.T) {
		names, servers := s.newServers()
		policies, endpointOf := make([]brace.Policy, s.Instances), make([]func(context.Context) string, s.Instances)
		for i := range policies {
			policies[i], endpointOf[i] = c.New(s.Timeout, names)
		}
		offer(s.Seed, replicasLength, steady(s.Rate), func(began time.Duration) {
			instance, start := rand.IntN(s.Instances), time.Now()
			var sent, sentToSick float64
			err := policies[instance].Do(context.Background(), func(ctx context.Context) error {
				server := servers[endpointOf[instance](ctx)]
				if sent++; server.sickness != "" {
					sentToSick++
				}
				return server.call(ctx)
			})
			mu.Lock()
			defer mu.Unlock()
			switch {
			case began >= replicasLength-time.Second:
				lastSecond, lastOnSick = lastSecond+sent, lastOnSick+sentToSick
			case inReplicasFault(began):
				calls, requests = calls+1, requests+sent
				if err == nil {
					latencies = append(latencies, time.Since(start))
				}
			}
		})
	})
	r := ReplicasResult{
		Succeeded: float64(len(latencies)) / calls,
		Load:      requests / calls,
		Returned:  lastOnSick / lastSecond * float64(s.Endpoints),
	}
	if slices.Sort(latencies); len(latencies) > 0 {
		r.P99 = float64(latencies[len(latencies)*99/100]) / float64(s.Service)
	}
	return r
}

func inReplicasFault(t time.Duration) bool { return t >= replicasFaultStart && t < replicasFaultEnd }

func (s Replicas) newServers() (names []string, servers map[string]*replica) {
	servers = map[string]*replica{}
	for i := range s.Endpoints {
		name := "replica-" + strconv.Itoa(i)
		names, servers[name] = append(names, name), &replica{
			service: s.Service,
			born:    time.Now(),
			random:  rand.New(rand.NewPCG(s.Seed, uint64(i+1))),
			freeAt:  make(earliest, s.workersEach()),
		}
	}
	servers[names[0]].sickness = s.Sickness
	return names, servers
}

// A replica has a fixed number of workers behind an unbounded first-in,
// first-out queue, and also works for callers who have left.
type replica struct {
	service  time.Duration
	sickness Sickness // empty if it stays well
	born     time.Time

	mu     sync.Mutex
	random *rand.Rand
	freeAt earliest
}

func (r *replica) call(ctx context.Context) error {
	after, answer := r.accept(time.Since(r.born))
	if err := sleep(ctx, after); err != nil {
		return err
	}
	return answer
}

func (r *replica) accept(now time.Duration) (after time.Duration, answer error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	start, work := max(now, r.freeAt[0]), logNormal(r.random, r.service)
	switch {
	case r.sickness == Dead && inReplicasFault(now):
		return refusalTime, errUnavailable
	case r.sickness == Hanging && inReplicasFault(now):
		return time.Hour, errUnavailable
	case r.sickness == Slow && inReplicasFault(start):
		work *= 10
	}
	r.freeAt[0] = start + work
	heap.Fix(&r.freeAt, 0)
	return start + work - now, nil
}
