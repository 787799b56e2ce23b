package braceredis_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

// A loadedFleet is three instances on a real server, each with a busy caller.
type loadedFleet struct {
	*testing.T
	instances []*instance

	// Calls hold it to read, so that none spans a change.
	mu     sync.RWMutex
	broken []*instance // whose calls the dependency fails
	strict bool        // no call may fail
	calls  atomic.Int64
}

func startLoadedFleet(t *testing.T, client redis.UniversalClient) *loadedFleet {
	f := &loadedFleet{T: t, strict: true}
	var callers sync.WaitGroup
	for range 3 {
		in := newInstance(t, client,
			braceredis.FleetConfig{PollInterval: 50 * time.Millisecond},
			brace.BreakerConfig{OpenFor: 200 * time.Millisecond, DisableFailureRate: true})
		f.instances = append(f.instances, in)
		callers.Go(func() {
			for ; t.Context().Err() == nil; time.Sleep(time.Millisecond) {
				f.call(in)
			}
		})
	}
	t.Cleanup(callers.Wait)
	f.await("the fleet to form", joined)
	return f
}

func (f *loadedFleet) call(in *instance) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	fn := healthy
	if slices.Contains(f.broken, in) {
		fn = down
	}
	if err := in.call(fn); f.strict {
		assert.NoError(f, err)
	}
	f.calls.Add(1)
}

func (f *loadedFleet) breakFor(instances ...*instance) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broken, f.strict = instances, false
}

// await returns once ok has held for each instance, and then more calls have ended.
func (f *loadedFleet) await(what string, ok func(*instance) bool) {
	f.Helper()
	for _, in := range f.instances {
		require.Eventually(f, func() bool { return ok(in) }, time.Minute, time.Millisecond, "waiting for %s", what)
	}
	enough := f.calls.Load() + 100
	require.Eventually(f, func() bool { return f.calls.Load() > enough }, time.Minute, time.Millisecond, "calls are stuck")
}

func joined(in *instance) bool { return !in.Stats().FleetLost }
func alone(in *instance) bool  { return in.Stats().FleetLost && in.lost.Load() > 0 }

func inState(s brace.State) func(*instance) bool {
	return func(in *instance) bool { return in.Stats().State == s }
}

// requireSharing has two instances open the third, which sees no failure itself.
func (f *loadedFleet) requireSharing() {
	f.Helper()
	f.breakFor(f.instances[:2]...)
	f.await("the fleet to open", inState(brace.StateOpen))
	f.breakFor()
	f.await("the fleet to close", inState(brace.StateClosed))
}

func TestNoCallFailsWhileRedisIsAwayAndTheFleetRejoins(t *testing.T) {
	t.Parallel()
	for name, fault := range fleetFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			f := startLoadedFleet(t, endlessClient(t, server))
			t.Cleanup(server.Kill) // first, or a failed test would wait on a frozen server

			fault.begin(server)
			f.await("the loss to be reported", alone)
			fault.end(server)
			f.await("the fleet to rejoin", func(in *instance) bool { return joined(in) && in.rejoined.Load() > 0 })
			f.requireSharing()
		})
	}
}

func TestBreakersOpenAndCloseAloneWhileRedisIsAway(t *testing.T) {
	t.Parallel()
	for name, fault := range fleetFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			f := startLoadedFleet(t, endlessClient(t, server))
			t.Cleanup(server.Kill)
			f.breakFor(f.instances...)
			f.await("the fleet to open", func(in *instance) bool { return in.fleet.View().State == brace.StateOpen })

			fault.begin(server)
			f.await("the loss to be reported", alone)
			for _, state := range []brace.State{brace.StateClosed, brace.StateOpen, brace.StateClosed} {
				if state == brace.StateOpen {
					f.breakFor(f.instances...)
				} else {
					f.breakFor()
				}
				f.await("each breaker to be "+state.String(), inState(state))
			}
			fault.end(server)
			f.await("the fleet to rejoin", joined)
			f.requireSharing()
		})
	}
}

var fleetFaults = map[string]struct{ begin, end func(*redistest.Server) }{
	"killed, then restarted": {(*redistest.Server).Kill, (*redistest.Server).Restart},
	"frozen, then thawed":    {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
}

// endlessClient never gives up on a read, so a call that waited for it would hang.
func endlessClient(t *testing.T, server *redistest.Server) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestNoCallFailsWhenRedisIsFlushed(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client()
	f := startLoadedFleet(t, client)
	f.await("a flush to be reported", func(in *instance) bool {
		// Again and again: the loss lasts one poll, and a stalled caller can miss it.
		rejoined := in.rejoined.Load()
		assert.NoError(t, errors.Join(client.FlushAll(t.Context()).Err(), client.ScriptFlush(t.Context()).Err()))
		time.Sleep(200 * time.Millisecond)
		return in.rejoined.Load() > rejoined
	})
	f.await("the fleet to rejoin", joined)
	f.requireSharing()
}

func TestFleetFollowsASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	f := startLoadedFleet(t, sentinel.Client())
	sentinel.Failover()
	f.requireSharing()
}

func TestLeaseOfAProberThatIsCutOffExpiresInRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	cfg := braceredis.FleetConfig{Quorum: 1, PollInterval: 20 * time.Millisecond, Timeout: time.Minute}
	breaker := brace.BreakerConfig{OpenFor: 50 * time.Millisecond, ProbeTimeout: 300 * time.Millisecond}
	dying := server.Client()
	a, b := newInstance(t, dying, cfg, breaker), newInstance(t, server.Client(), cfg, breaker)
	trip(a)
	for _, in := range []*instance{a, b} {
		require.Eventually(t, func() bool { return in.fleet.View().State == brace.StateOpen }, time.Minute, time.Millisecond)
	}

	var asked time.Time
	require.Eventually(t, func() bool {
		asked = time.Now()
		return a.call(func(context.Context) error { return dying.Close() }) == nil
	}, time.Minute, time.Millisecond)
	require.Eventually(t, func() bool { return b.call(healthy) == nil }, time.Minute, time.Millisecond)
	assert.GreaterOrEqual(t, time.Since(asked), breaker.ProbeTimeout-2*time.Millisecond)
}
