package braceredis_test

import (
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/dedup/storetest"
)

func storeOn(client redis.UniversalClient) *braceredis.Store {
	return braceredis.NewStore(client, braceredis.StoreConfig{})
}

func storeClient(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// chargeOnce returns the outcome of a keyed charge whose receipt is its key.
func chargeOnce(t *testing.T, runner *dedup.Runner, key string) dedup.Outcome {
	t.Helper()
	result, err := runner.Do(t.Context(), dedup.Request{Scope: "shop", Key: key}, func(context.Context) ([]byte, error) {
		return []byte(key), nil
	})
	if err == nil {
		assert.Equal(t, key, string(result.Value))
	}
	return result.Outcome
}

func TestStoreConformsOnMiniredis(t *testing.T) {
	t.Parallel()
	mini := redistest.Mini(t)
	now := time.Now()
	mini.SetTime(now)
	storetest.Run(t, storetest.Config{
		Store:  storeOn(storeClient(t, redis.Options{Addr: mini.Addr()})),
		Strict: true,
		Sleep: func(d time.Duration) {
			now = now.Add(d)
			mini.SetTime(now)
			mini.FastForward(d)
		},
	})
}

func TestStoreConformsOnOneNode(t *testing.T) {
	t.Parallel()
	storetest.Run(t, storetest.Config{Store: storeOn(redistest.Start(t).Client()), Strict: true})
}

func TestStoreConformsOnClusterAndSpreadsKeysWithBraces(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	store := storeOn(cluster.Client())
	runner := dedup.NewRunner(store, dedup.Config{})
	for i := range 30 {
		assert.Equal(t, dedup.Executed, chargeOnce(t, runner, "{one-slot}"+strconv.Itoa(i)))
	}
	for _, node := range cluster.Nodes {
		assert.Positive(t, node.Client().DBSize(t.Context()).Val())
	}
	storetest.Run(t, storetest.Config{Store: store, Strict: true})
}

func TestStoreConformsOnSentinelAndReplaysAfterFailover(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	store := storeOn(sentinel.Client())
	storetest.Run(t, storetest.Config{Store: store, Strict: true})

	runner := dedup.NewRunner(store, dedup.Config{})
	require.Equal(t, dedup.Executed, chargeOnce(t, runner, "k"))
	sentinel.Failover()
	outcome := dedup.StoreFailure
	for tries := 0; outcome == dedup.StoreFailure && tries < 20; tries++ {
		outcome = chargeOnce(t, runner, "k")
	}
	assert.Equal(t, dedup.Replayed, outcome)
}

// scriptTap counts the scripts sent on its connections, and can lose their replies.
type scriptTap struct {
	sent      atomic.Int32
	loseEvery atomic.Int32 // 2 loses the reply to every other script
}

func (tap *scriptTap) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &tappedConn{Conn: conn, tap: tap}, nil
}

type tappedConn struct {
	net.Conn
	tap       *scriptTap
	loseReply bool
}

func (c *tappedConn) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "\r\neval") {
		n, every := c.tap.sent.Add(1), c.tap.loseEvery.Load()
		c.loseReply = every > 0 && n%every == 1
	}
	return c.Conn.Write(p)
}

func (c *tappedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.loseReply {
		_ = c.Close() // the client may read again, and must not wait for its timeout
		return 0, io.EOF
	}
	return n, err
}

func TestStoreTakesOneRoundTripAStepAndSurvivesResends(t *testing.T) {
	t.Parallel()
	var tap scriptTap
	client := storeClient(t, redis.Options{Addr: redistest.Addr(t), Dialer: tap.dial})
	runner := dedup.NewRunner(storeOn(client), dedup.Config{Lease: time.Hour})
	chargeOnce(t, runner, "loads the scripts")
	tap.sent.Store(0)

	assert.Equal(t, dedup.Executed, chargeOnce(t, runner, "a"))
	assert.EqualValues(t, 2, tap.sent.Swap(0))
	assert.Equal(t, dedup.Replayed, chargeOnce(t, runner, "a"))
	assert.EqualValues(t, 1, tap.sent.Swap(0))

	tap.loseEvery.Store(2)
	assert.Equal(t, dedup.Executed, chargeOnce(t, runner, "b"))
	assert.EqualValues(t, 4, tap.sent.Load(), "the claim and the completion each ran twice")
	assert.Equal(t, dedup.Replayed, chargeOnce(t, runner, "b"))
}

func TestStoreRefusesWhileRedisIsAwayAndReplaysAfterARestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "appendonly yes", "appendfsync always")
	newRunner := func(timeout time.Duration) *dedup.Runner {
		client := storeClient(t, redis.Options{Addr: server.Addr, ContextTimeoutEnabled: true, DialerRetries: 1})
		return dedup.NewRunner(storeOn(client), dedup.Config{StoreTimeout: timeout})
	}
	patient, hasty := newRunner(time.Minute), newRunner(50*time.Millisecond)
	require.Equal(t, dedup.Executed, chargeOnce(t, patient, "k"))

	server.Freeze()
	assert.Equal(t, dedup.StoreFailure, chargeOnce(t, hasty, "frozen"))
	server.Kill()
	assert.Equal(t, dedup.StoreFailure, chargeOnce(t, hasty, "dead"))
	server.Restart()
	assert.Equal(t, dedup.Replayed, chargeOnce(t, patient, "k"))
	assert.Equal(t, dedup.Executed, chargeOnce(t, patient, "dead"))
}

func TestRepeatOnAnotherInstanceRunsAfterAFrozenRedisRunsTheClaim(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	admin := server.Client()
	store := storeOn(storeClient(t, redis.Options{Addr: server.Addr, ContextTimeoutEnabled: true}))
	require.Equal(t, dedup.Executed, chargeOnce(t, dedup.NewRunner(store, dedup.Config{}), "loads the script"))
	require.NoError(t, admin.ConfigResetStat(t.Context()).Err())

	server.Freeze()
	assert.Equal(t, dedup.StoreFailure, chargeOnce(t, dedup.NewRunner(store, dedup.Config{StoreTimeout: 200 * time.Millisecond}), "k"))
	server.Thaw()
	require.Eventually(t, func() bool {
		return strings.Contains(admin.Info(t.Context(), "commandstats").Val(), "cmdstat_evalsha")
	}, time.Minute, 5*time.Millisecond, "Redis never ran the claim")

	other := dedup.NewRunner(storeOn(admin), dedup.Config{})
	assert.Equal(t, dedup.Executed, chargeOnce(t, other, "k"))
	assert.Equal(t, dedup.Replayed, chargeOnce(t, other, "k"))
}

func TestClaimsSucceedWhateverRedissClockSays(t *testing.T) {
	t.Parallel()
	mini := redistest.Mini(t)
	runner := dedup.NewRunner(storeOn(storeClient(t, redis.Options{Addr: mini.Addr()})), dedup.Config{})
	for i, skew := range []time.Duration{-time.Hour, time.Hour, -time.Hour} {
		mini.SetTime(time.Now().Add(skew))
		assert.Equal(t, dedup.Executed, chargeOnce(t, runner, strconv.Itoa(i)))
	}
}

func TestFullRedisRefusesNewKeysButRecordsRunningWork(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t, "maxmemory-policy noeviction").Client()
	runner := dedup.NewRunner(storeOn(client), dedup.Config{})
	result, err := runner.Do(t.Context(), dedup.Request{Scope: "shop", Key: "k"}, func(ctx context.Context) ([]byte, error) {
		return []byte("k"), client.ConfigSet(ctx, "maxmemory", "1").Err()
	})
	require.NoError(t, err)
	assert.Equal(t, dedup.Executed, result.Outcome)
	assert.Equal(t, dedup.Replayed, chargeOnce(t, runner, "k"))

	_, err = runner.Do(t.Context(), dedup.Request{Scope: "shop", Key: "new"}, nil)
	assert.ErrorIs(t, err, dedup.ErrStoreFull)
}

// This layout is in users' servers. Add versions; never edit one.
func TestStoreGoldenRecord(t *testing.T) {
	t.Parallel()
	golden := map[string]string{"v": "1", "fingerprint": "v1:f", "owner": "me", "lease_end": "1700000015123", "result": "\x00paid"}
	mini := redistest.Mini(t)
	mini.SetTime(time.UnixMilli(1700000000123))
	client := storeClient(t, redis.Options{Addr: mini.Addr()})
	claim := dedup.Claim{ID: "id", Fingerprint: "v1:f", Owner: "me", Lease: 15 * time.Second, TTL: time.Hour}

	_, err := storeOn(client).Claim(t.Context(), claim)
	require.NoError(t, err)
	require.NoError(t, storeOn(client).Complete(t.Context(), claim, []byte("\x00paid")))
	assert.Equal(t, golden, client.HGetAll(t.Context(), "brace:dedup:id").Val())
	assert.Equal(t, time.Hour, mini.TTL("brace:dedup:id"))

	require.NoError(t, client.HSet(t.Context(), "old:id", golden).Err())
	old := braceredis.NewStore(client, braceredis.StoreConfig{Prefix: "old:"})
	record, err := old.Claim(t.Context(), claim)
	require.NoError(t, err)
	assert.Equal(t, dedup.Record{State: dedup.StateDone, Result: []byte("\x00paid")}, record)

	mini.HSet("old:id", "v", "2")
	_, err = old.Claim(t.Context(), claim)
	assert.ErrorContains(t, err, "version 2")
	assert.ErrorContains(t, old.Release(t.Context(), claim), "version 2")
}

func TestNewStoreRefusesBadArguments(t *testing.T) {
	assert.PanicsWithError(t, "braceredis: NewStore's client is nil; want a go-redis client", func() { storeOn(nil) })
	assert.PanicsWithError(t,
		`braceredis: StoreConfig.Prefix is "{a}"; want no braces, which would put every record in one Cluster slot`,
		func() { braceredis.NewStore(&redis.Client{}, braceredis.StoreConfig{Prefix: "{a}"}) })
}
