package braceredis_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

const (
	pollInterval = 250 * time.Millisecond // the default
	coolDown     = 2 * time.Second
	probeLease   = 3 * time.Second

	stateKey = "brace:fleet:{payments}:state"
	votesKey = "brace:fleet:{payments}:votes"
	probeKey = "brace:fleet:{payments}:probe"
	forceKey = "brace:fleet:{payments}:force"
)

var errDown = errors.New("the dependency is down")

func healthy(context.Context) error { return nil }
func down(context.Context) error    { return errDown }

// An instance is a breaker in a fleet.
type instance struct {
	*brace.Dependency
	fleet          *braceredis.Fleet
	link           *simLink // in a sim
	lost, rejoined atomic.Int32
}

func newInstance(t testing.TB, client redis.UniversalClient, cfg braceredis.FleetConfig, breaker brace.BreakerConfig) *instance {
	cfg.Name = "payments"
	in := &instance{fleet: braceredis.NewFleet(client, cfg)}
	t.Cleanup(in.fleet.Close)
	breaker.Fleet, breaker.ConsecutiveFailures = in.fleet, 3
	in.Dependency = brace.Observe("payments", brace.NewBreaker(breaker), func(_ context.Context, e brace.Event) {
		switch e.Kind {
		case brace.EventFleetLost:
			in.lost.Add(1)
		case brace.EventFleetRejoined:
			in.rejoined.Add(1)
		}
	})
	return in
}

func (in *instance) call(fn func(context.Context) error) error {
	return in.Do(context.Background(), fn)
}

func trip(instances ...*instance) {
	for _, in := range instances {
		for range 3 {
			_ = in.call(down)
		}
	}
}

func requireState(t *testing.T, want brace.State, instances ...*instance) {
	t.Helper()
	for i, in := range instances {
		require.Equal(t, want, in.Stats().State, "instance %d", i)
	}
}

// A sim runs the real script in virtual time. Commands leave the synctest
// bubble for a miniredis whose clock follows the bubble's.
type sim struct {
	*testing.T
	redis   *miniredis.Miniredis
	client  *redis.Client
	cfg     braceredis.FleetConfig
	breaker brace.BreakerConfig
	skew    time.Duration // of Redis's clock
	resend  bool          // run every command twice

	mu       sync.Mutex
	lastTime time.Time
	jobs     chan func()
	done     chan struct{}
}

func simulate(t *testing.T, test func(s *sim)) {
	t.Parallel()
	s := &sim{redis: redistest.Mini(t), jobs: make(chan func()), done: make(chan struct{})}
	s.breaker = brace.BreakerConfig{OpenFor: coolDown, ProbeTimeout: probeLease, Window: time.Second}
	s.client = redis.NewClient(&redis.Options{Addr: s.redis.Addr(), ReadTimeout: time.Minute})
	defer s.client.Close()
	defer close(s.jobs)
	go func() {
		for job := range s.jobs {
			job()
			s.done <- struct{}{}
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		s.T, s.lastTime = t, time.Now()
		test(s)
	})
}

// do runs a command outside the bubble, whose clock stands still meanwhile.
func (s *sim) do(args ...any) (cmd *redis.Cmd) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.jobs <- func() {
		s.redis.SetTime(now.Add(s.skew))
		s.redis.FastForward(now.Sub(s.lastTime))
		cmd = s.client.Do(context.Background(), args...)
		if s.resend {
			cmd = s.client.Do(context.Background(), args...)
		}
	}
	<-s.done
	s.lastTime = now
	return cmd
}

func (s *sim) join() *instance {
	link := &simLink{sim: s}
	in := newInstance(s.T, link, s.cfg, s.breaker)
	in.link = link
	return in
}

// three returns three instances whose fleet is in the given state.
func (s *sim) three(state brace.State) (a, b, c *instance) {
	a, b, c = s.join(), s.join(), s.join()
	if state != brace.StateClosed {
		trip(a, b)
		s.pass(pollInterval)
	}
	if state == brace.StateHalfOpen {
		s.pass(coolDown)
	}
	requireState(s.T, state, a, b, c)
	return a, b, c
}

// pass lets d go by, and all that is due by then happen.
func (s *sim) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// probe starts a call that must be admitted. finish ends it with err.
func (s *sim) probe(in *instance) (finish func(err error)) {
	s.Helper()
	answer, admitted := make(chan error), atomic.Bool{}
	go func() {
		_ = in.call(func(context.Context) error {
			admitted.Store(true)
			return <-answer
		})
	}()
	synctest.Wait()
	require.True(s, admitted.Load(), "the probe was refused")
	return func(err error) {
		answer <- err
		synctest.Wait()
	}
}

func (s *sim) requireRefused(instances ...*instance) {
	s.Helper()
	for i, in := range instances {
		require.ErrorIs(s, in.call(healthy), brace.ErrBreakerOpen, "instance %d", i)
	}
}

// A simLink is one instance's client. Like go-redis, it ignores its context.
type simLink struct {
	redis.UniversalClient
	sim   *sim
	cut   atomic.Bool
	delay atomic.Int64 // before a command reaches Redis

	mu   sync.Mutex
	sent [][]any
}

var errCut = errors.New("connection refused")

func (l *simLink) send(ctx context.Context, args ...any) *redis.Cmd {
	l.mu.Lock()
	l.sent = append(l.sent, args)
	l.mu.Unlock()
	if l.cut.Load() {
		cmd := redis.NewCmd(ctx)
		cmd.SetErr(errCut)
		return cmd
	}
	time.Sleep(time.Duration(l.delay.Load()))
	return l.sim.do(args...)
}

func (l *simLink) commands() [][]any {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent
}

func (l *simLink) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	cmd := l.send(ctx, "evalsha", sha, 4, keys[0], keys[1], keys[2], keys[3], args[0])
	if redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		cmd.SetErr(redis.ErrNoScript)
	}
	return cmd
}

func (l *simLink) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return l.send(ctx, "eval", script, 4, keys[0], keys[1], keys[2], keys[3], args[0])
}
