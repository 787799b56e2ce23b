package braceredis_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
	"github.com/brace-go/brace/internal/wiretest"
)

// guardedCache returns a real server's client, with its own retries off, and a
// dependency that has no Classify.
func guardedCache(t *testing.T, config ...string) (*redis.Client, *brace.Dependency) {
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t, config...).Addr, MaxRetries: -1})
	t.Cleanup(func() { _ = client.Close() })
	d, err := brace.New(brace.Config{Name: "cache", Retry: brace.RetryConfig{BaseDelay: time.Millisecond}})
	require.NoError(t, err)
	return client, d
}

func TestMissesAndWrongCommandsAreNeitherRetriedNorFailures(t *testing.T) {
	client, d := guardedCache(t)
	require.NoError(t, client.Set(t.Context(), "word", "text", 0).Err())
	require.NoError(t, client.XGroupCreateMkStream(t.Context(), "stream", "group", "$").Err())
	for _, command := range [][]any{
		{"GET", "missing"},
		{"HGET", "missing", "field"},
		{"INCR", "word"},
		{"LPUSH", "word", "item"},
		{"GET"},
		{"NOSUCHCOMMAND"},
		{"EVALSHA", "0000000000000000000000000000000000000000", 0},
		{"EVAL", "return redis.error_reply('SOLDOUT no seats left')", 0},
		{"XGROUP", "CREATE", "stream", "group", "$"},
	} {
		for range 25 {
			var reply error
			err := d.Do(t.Context(), func(ctx context.Context) error {
				reply = client.Do(ctx, command...).Err()
				return reply
			})
			require.Error(t, err, command)
			require.Equal(t, reply, err, "the error comes back as it was")
		}
	}
	stats := d.Stats()
	assert.Equal(t, stats.Calls, stats.Attempts)
	assert.Zero(t, stats.Failures)
	assert.Zero(t, stats.StateChanges)
}

func TestAWatchedKeyThatChangedIsRetriedForFree(t *testing.T) {
	client, d := guardedCache(t)
	budget := d.Stats().BudgetLeft
	require.NoError(t, d.Do(t.Context(), func(ctx context.Context) error {
		return client.Watch(ctx, func(tx *redis.Tx) error {
			if brace.Attempt(ctx) < 3 {
				client.Incr(ctx, "stock")
			}
			_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Decr(ctx, "stock").Err() })
			return err
		}, "stock")
	}))
	assert.EqualValues(t, 2, d.Stats().Retries)
	assert.GreaterOrEqual(t, d.Stats().BudgetLeft, budget)
}

func TestAServerThatCannotWriteIsATransientFailure(t *testing.T) {
	for code, config := range map[string]func(*testing.T) string{
		"OOM":        func(*testing.T) string { return "maxmemory 1" },
		"NOREPLICAS": func(*testing.T) string { return "min-replicas-to-write 1" },
		"READONLY": func(t *testing.T) string {
			return "replicaof " + strings.Replace(redistest.Start(t).Addr, ":", " ", 1)
		},
	} {
		t.Run(code, func(t *testing.T) {
			client, d := guardedCache(t, config(t))
			set := func(ctx context.Context, c redis.Cmdable) error { return c.Set(ctx, "k", "v", 0).Err() }
			assert.True(t, brace.IsTransient(set(t.Context(), client)))
			assert.True(t, brace.IsTransient(client.Eval(t.Context(), "return redis.call('SET', KEYS[1], 'v')", []string{"k"}).Err()))

			// A transaction's error hides the cause, and must not pass for an answer.
			err := d.Do(t.Context(), func(ctx context.Context) error {
				_, err := client.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return set(ctx, pipe) })
				return err
			})
			require.ErrorIs(t, err, brace.ErrRetriesExhausted)
			assert.EqualValues(t, 1, d.Stats().Failures)
		})
	}
}

func TestABrokenConnectionAndAFullPoolAreTransient(t *testing.T) {
	wire := wiretest.Start(t, redistest.Start(t).Addr)
	client := redis.NewClient(&redis.Options{Addr: wire.Addr, MaxRetries: -1, PoolSize: 1, PoolTimeout: time.Millisecond})
	defer client.Close()

	wire.CutAfter("get")
	err := client.Get(t.Context(), "k").Err()
	require.ErrorIs(t, err, io.EOF)
	assert.True(t, brace.IsTransient(err))

	held := client.Conn()
	defer held.Close()
	require.NoError(t, held.Ping(t.Context()).Err())
	err = client.Get(t.Context(), "k").Err()
	require.ErrorIs(t, err, redis.ErrPoolTimeout)
	assert.True(t, brace.IsTransient(err))
	assert.True(t, brace.IsTransient(redis.ErrPoolExhausted))
}

func TestSentinelsThatKnowNoMasterAreAFailureAndNoMiss(t *testing.T) {
	sentinels := []string{redistest.StartSentinel(t).Sentinel.Addr}
	connect := func() *redis.Client {
		client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "unknown", SentinelAddrs: sentinels, MaxRetries: -1, DialerRetries: 1})
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	err := connect().Get(t.Context(), "k").Err()
	require.ErrorIs(t, err, redis.Nil, "go-redis wraps the sentinel's answer")
	assert.Equal(t, brace.Failure, brace.VerdictOf(err).Outcome)

	client := connect()
	d := addHook(t, client, brace.Config{})
	err = client.Incr(t.Context(), "k").Err()
	assert.True(t, brace.NotSent(err))
	assert.EqualValues(t, 1, d.Stats().Failures)
}

func TestACallersMistakeIsNeitherRetriedNorAFailure(t *testing.T) {
	client, d := guardedCache(t)
	set := func(ctx context.Context) error { return client.Set(ctx, "k", struct{}{}, 0).Err() }
	require.ErrorContains(t, d.Do(t.Context(), set), "can't marshal")
	require.NoError(t, client.Close())
	require.ErrorIs(t, d.Do(t.Context(), set), redis.ErrClosed)
	assert.EqualValues(t, 2, d.Stats().Attempts)
	assert.Zero(t, d.Stats().Failures)
}
