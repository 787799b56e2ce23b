package braceredis_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
	"github.com/brace-go/brace/internal/wiretest"
)

func hookDependency(t *testing.T, cfg brace.Config) *brace.Dependency {
	cfg.Name, cfg.Retry.BaseDelay = "cache", time.Millisecond
	d, err := brace.New(cfg)
	require.NoError(t, err)
	return d
}

func addHook(t *testing.T, client redis.UniversalClient, cfg brace.Config) *brace.Dependency {
	d := hookDependency(t, cfg)
	client.AddHook(braceredis.NewHook(d))
	return d
}

// A hookedClient reaches a real server through a wire that can be cut.
type hookedClient struct {
	*redis.Client
	d           *brace.Dependency
	server      *redistest.Server
	direct      *redis.Client
	wire        *wiretest.Proxy
	failedDials atomic.Int32 // how many of the next dials fail
}

func advised(o *redis.Options) { o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries = true, -1, 1 }

func newHookedClient(t *testing.T, cfg brace.Config, configure ...func(*redis.Options)) *hookedClient {
	c := &hookedClient{server: redistest.Start(t)}
	c.direct, c.wire = c.server.Client(), wiretest.Start(t, c.server.Addr)
	options := &redis.Options{Addr: c.wire.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if c.failedDials.Add(-1) >= 0 {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}}
	for _, f := range configure {
		f(options)
	}
	c.Client = redis.NewClient(options)
	t.Cleanup(func() { _ = c.Close() })
	c.d = addHook(t, c, cfg)
	return c
}

func TestAnAnswerComesBackAsItWasEvenAfterARetry(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{}, advised), t.Context()
	require.NoError(t, c.Set(ctx, "word", "text", 0).Err())
	for range 25 {
		require.Equal(t, redis.Nil, c.Get(ctx, "missing").Err())
		require.Equal(t, c.direct.Incr(ctx, "word").Err(), c.Incr(ctx, "word").Err())
	}
	assert.EqualValues(t, 51, c.d.Stats().Attempts, "a new connection's own commands are no calls")

	c.wire.CutAfter("missing")
	assert.Equal(t, redis.Nil, c.Get(ctx, "missing").Err())
	assert.Equal(t, "text", redis.NewScript("return redis.call('GET', KEYS[1])").Run(ctx, c, []string{"word"}).Val())
	assert.EqualValues(t, 1, c.d.Stats().Retries)
	assert.Zero(t, c.d.Stats().Failures)
}

func TestTheErrorOfAContextThatHasEndedComesBackAsItIs(t *testing.T) {
	c := newHookedClient(t, brace.Config{}, advised)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, context.Canceled, c.Get(ctx, "k").Err())
	cmds, err := c.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Get(ctx, "k").Err() })
	assert.Equal(t, context.Canceled, err)
	assert.Equal(t, context.Canceled, cmds[0].Err())
}

func TestAWriteWhoseReplyIsLostRunsOnce(t *testing.T) {
	incr := func(ctx context.Context) func(redis.Pipeliner) error {
		return func(pipe redis.Pipeliner) error { pipe.Get(ctx, "other"); return pipe.Incr(ctx, "n").Err() }
	}
	writes := map[string]func(context.Context, *redis.Client) error{
		"a command": func(ctx context.Context, c *redis.Client) error { return c.Incr(ctx, "n").Err() },
		"a script": func(ctx context.Context, c *redis.Client) error {
			return c.Eval(ctx, "return redis.call('INCR', 'n')", nil).Err()
		},
		"a pipeline": func(ctx context.Context, c *redis.Client) error { _, err := c.Pipelined(ctx, incr(ctx)); return err },
		"a transaction, though it is called idempotent": func(ctx context.Context, c *redis.Client) error {
			_, err := c.TxPipelined(brace.Idempotent(ctx), incr(ctx))
			return err
		},
		"a command with a key, which Redis ignores": func(ctx context.Context, c *redis.Client) error {
			return c.Incr(brace.WithIdempotencyKey(ctx, "order-1"), "n").Err()
		},
	}
	eager := brace.Config{
		Retry:    brace.RetryConfig{RetryIf: brace.IsTransient},
		Classify: func(err error) error { return brace.RetryAfter(err, 0) },
	}
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			for _, c := range []*hookedClient{
				newHookedClient(t, brace.Config{}, advised), newHookedClient(t, brace.Config{}), newHookedClient(t, eager, advised),
			} {
				c.wire.CutAfter("incr")
				err := write(t.Context(), c.Client)
				assert.ErrorIs(t, err, brace.ErrOutcomeUnknown)
				assert.False(t, brace.NotSent(err))
				assert.Equal(t, "1", c.direct.Get(t.Context(), "n").Val())
			}
		})
	}
}

func TestAnIdempotentWriteIsRetried(t *testing.T) {
	c := newHookedClient(t, brace.Config{}, advised)
	c.wire.CutAfter("value")
	require.NoError(t, c.Set(brace.Idempotent(t.Context()), "k", "value", 0).Err())
	assert.EqualValues(t, 1, c.d.Stats().Retries)
}

func TestAWriteThatWasNotSentIsRetried(t *testing.T) {
	ctx := brace.AtMostOnce(t.Context())
	incr := func(pipe redis.Pipeliner) error { return pipe.Incr(ctx, "n").Err() }
	for name, write := range map[string]func(*hookedClient) error{
		"the dial fails":      func(c *hookedClient) error { c.failedDials.Store(1); return c.Incr(ctx, "n").Err() },
		"the handshake fails": func(c *hookedClient) error { c.wire.CutAfter("hello"); return c.Incr(ctx, "n").Err() },
		"a pipeline":          func(c *hookedClient) error { c.failedDials.Store(1); _, err := c.Pipelined(ctx, incr); return err },
		"a transaction":       func(c *hookedClient) error { c.failedDials.Store(1); _, err := c.TxPipelined(ctx, incr); return err },
	} {
		c := newHookedClient(t, brace.Config{}, advised)
		assert.NoError(t, write(c), name)
		assert.EqualValues(t, 1, c.d.Stats().Retries, name)
		assert.Equal(t, "1", c.direct.Get(ctx, "n").Val(), name)
	}
}

func TestAWriteThatTimesOutWaitingForAConnectionWasNotSent(t *testing.T) {
	c := newHookedClient(t, brace.Config{Timeout: 300 * time.Millisecond}, advised, func(o *redis.Options) { o.PoolSize = 1 })
	held := c.Conn()
	defer held.Close()
	require.NoError(t, held.Ping(t.Context()).Err())
	err := c.Incr(t.Context(), "n").Err()
	assert.ErrorIs(t, err, brace.ErrTimeout)
	assert.True(t, brace.NotSent(err))
}

func TestWithConnectionsCutAtRandomNothingIsPushedTwice(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{}), t.Context()
	c.wire.CutAtRandom(1, 0.1)
	outcomes := make([]error, 300)
	for i := range outcomes {
		if i%2 == 0 {
			outcomes[i] = c.RPush(ctx, strconv.Itoa(i), "x").Err()
		} else {
			_, outcomes[i] = c.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.RPush(ctx, strconv.Itoa(i), "x").Err() })
		}
	}
	for i, err := range outcomes {
		switch pushed := c.direct.LLen(ctx, strconv.Itoa(i)).Val(); {
		case err == nil:
			assert.EqualValues(t, 1, pushed)
		case errors.Is(err, brace.ErrOutcomeUnknown):
			assert.LessOrEqual(t, pushed, int64(1))
		default:
			assert.Zero(t, pushed, err)
		}
	}
	assert.Greater(t, c.wire.Cuts(), 20)
}

func TestAPipelineOfReadsIsRetriedWhole(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{}, advised), t.Context()
	require.NoError(t, c.Set(ctx, "k", "v", 0).Err())
	c.wire.CutAfter("missing")
	pipe := c.Pipeline()
	miss, hit := pipe.Get(ctx, "missing"), pipe.Get(ctx, "k")
	_, err := pipe.Exec(ctx)
	assert.Equal(t, redis.Nil, err)
	assert.Equal(t, redis.Nil, miss.Err())
	assert.NoError(t, hit.Err())
	assert.Equal(t, "v", hit.Val())
}

func TestARefusedPipelineSetsTheErrorOnEveryCommand(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{}, advised), t.Context()
	c.d.Breaker().ForceOpen()
	for _, pipe := range []redis.Pipeliner{c.Pipeline(), c.TxPipeline()} {
		pipe.Incr(ctx, "n")
		pipe.Exists(ctx, "n")
		cmds, err := pipe.Exec(ctx)
		require.ErrorIs(t, err, brace.ErrBreakerOpen)
		require.Len(t, cmds, 2)
		for _, cmd := range cmds {
			assert.ErrorIs(t, cmd.Err(), brace.ErrBreakerOpen)
		}
	}
}

func TestAFallbackCannotMakeAFailedCommandReadAsZero(t *testing.T) {
	client, d := redistest.Start(t).Client(), hookDependency(t, brace.Config{})
	client.AddHook(braceredis.NewHook(brace.Chain(brace.NewFallback(func(context.Context, error) error { return nil }), d)))
	d.Breaker().ForceOpen()
	assert.ErrorIs(t, client.Exists(t.Context(), "k").Err(), brace.ErrBreakerOpen)
}

func TestAPipelineCountsByItsGravestError(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{}, advised), t.Context()
	_, err := c.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Do(ctx, "nosuchcommand").Err() })
	require.True(t, redis.IsExecAbortError(err))
	assert.Zero(t, c.d.Stats().Failures)

	require.NoError(t, c.direct.ConfigSet(ctx, "min-replicas-to-write", "1").Err())
	pipe := c.Pipeline()
	miss, set := pipe.Get(ctx, "missing"), pipe.Set(ctx, "k", "v", 0)
	_, _ = pipe.Exec(ctx)
	assert.Equal(t, redis.Nil, miss.Err())
	assert.True(t, redis.IsNoReplicasError(set.Err()))
	assert.EqualValues(t, 1, c.d.Stats().Failures)
}

func TestATransactionWhoseWatchedKeyChangedIsNotRepeatedAlone(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{Idempotent: true}, advised), t.Context()
	err := c.Watch(ctx, func(tx *redis.Tx) error {
		require.NoError(t, c.direct.Set(ctx, "stock", 0, 0).Err())
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Decr(ctx, "stock").Err() })
		return err
	}, "stock")
	assert.Equal(t, redis.TxFailedErr, err)
	assert.Equal(t, "0", c.direct.Get(ctx, "stock").Val())
}

func TestARefusalLeavesNoWatchOnAPooledConnection(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{}, advised), t.Context()
	require.NoError(t, c.Watch(ctx, func(*redis.Tx) error { c.d.Breaker().ForceOpen(); return nil }, "stock"))
	c.d.Breaker().Reset()
	require.NoError(t, c.direct.Incr(ctx, "stock").Err())
	_, err := c.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Incr(ctx, "other").Err() })
	assert.NoError(t, err)
}

func TestANewConnectionDoesNotWaitForItsOwnCallersPermit(t *testing.T) {
	c := newHookedClient(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}}, advised, func(o *redis.Options) { o.DB = 3 })
	assert.NoError(t, c.Ping(t.Context()).Err())
	assert.Zero(t, c.d.Stats().Refusals)
}

func TestABlockingCommandOutlastsTheTimeoutButNotAFrozenServer(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{Timeout: 400 * time.Millisecond}, advised), t.Context()
	require.Equal(t, redis.Nil, c.BLPop(ctx, time.Second, "jobs").Err())
	time.AfterFunc(600*time.Millisecond, func() { c.direct.RPush(ctx, "jobs", "job") })
	require.Equal(t, []string{"jobs", "job"}, c.BLPop(ctx, 0, "jobs").Val())
	require.Zero(t, c.d.Stats().Timeouts)

	short, cancel := context.WithTimeout(ctx, 600*time.Millisecond)
	defer cancel()
	require.Error(t, c.BLPop(short, 0, "jobs").Err())
	require.Zero(t, c.d.Stats().Failures, "the caller's deadline is no evidence")

	require.NoError(t, c.Ping(ctx).Err())
	c.server.Freeze()
	assert.ErrorIs(t, c.BLPop(ctx, time.Second, "jobs").Err(), brace.ErrTimeout)
	assert.EqualValues(t, 1, c.d.Stats().Failures)
}

func TestSubscriptionsWorkBesideTheHook(t *testing.T) {
	c, ctx := newHookedClient(t, brace.Config{}, advised), t.Context()
	subscription := c.Subscribe(ctx, "news")
	defer subscription.Close()
	_, err := subscription.Receive(ctx)
	require.NoError(t, err)
	require.NoError(t, c.Publish(ctx, "news", "hello").Err())
	message, err := subscription.ReceiveMessage(ctx)
	require.NoError(t, err)
	assert.Equal(t, "hello", message.Payload)
}

// A cluster has no option that stops it resending and still lets it follow redirections.
func TestInAClusterAWriteWhoseReplyIsLostRunsOnce(t *testing.T) {
	cluster, ctx := redistest.StartCluster(t), t.Context()
	wires := make(map[string]*wiretest.Proxy)
	for _, addr := range cluster.Addrs {
		wires[addr] = wiretest.Start(t, addr)
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: cluster.Addrs, ContextTimeoutEnabled: true,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, wires[addr].Addr)
		},
	})
	defer client.Close()
	d := addHook(t, client, brace.Config{})
	direct, keys := cluster.Client(), []string{"a", "b", "c"}
	owner, err := direct.MasterForKey(ctx, "a")
	require.NoError(t, err)
	wire := wires[owner.Options().Addr]

	wire.CutAfter("incr")
	assert.ErrorIs(t, client.Incr(ctx, "a").Err(), brace.ErrOutcomeUnknown)
	wire.CutAfter("incr")
	pipe := client.Pipeline()
	lost, kept := pipe.Incr(ctx, "a"), pipe.IncrBy(ctx, "b", 2)
	pipe.IncrBy(ctx, "c", 2)
	_, _ = pipe.Exec(ctx)
	assert.ErrorIs(t, lost.Err(), brace.ErrOutcomeUnknown)
	assert.NoError(t, kept.Err())
	for _, key := range keys {
		assert.Equal(t, "2", direct.Get(ctx, key).Val(), key)
	}

	wire.CutAfter("mset")
	assert.ErrorIs(t, client.MSet(ctx, "{a}token", 1).Err(), brace.ErrOutcomeUnknown)
	wire.CutAfter("token")
	assert.ErrorIs(t, client.Del(ctx, "{a}token").Err(), brace.ErrOutcomeUnknown, "a second run would say that it deleted nothing")

	client.SetCommandInfoResolver(client.NewDynamicResolver())
	assert.EqualValues(t, 3, client.Del(ctx, keys...).Val(), "the replies of several nodes are merged")
	assert.Equal(t, "OK", client.MSet(ctx, "a", "1", "b", "1").Val())
	assert.Equal(t, "OK", client.Do(ctx, "mset", "c", "1").Val())
	assert.EqualValues(t, 1, client.Unlink(ctx, "c").Val())

	d.Breaker().ForceOpen()
	assert.ErrorIs(t, client.DBSize(ctx).Err(), brace.ErrBreakerOpen)
	assert.ErrorIs(t, client.ScriptLoad(ctx, "return 1").Err(), brace.ErrBreakerOpen)
}

func TestNewHookNeedsAPolicy(t *testing.T) {
	assert.PanicsWithError(t, "braceredis: NewHook's policy is nil; want a Policy", func() { braceredis.NewHook(nil) })
}
