package bracepg_test

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/internal/pgtest"
)

// countedConn counts its writes, each of which starts a round trip.
type countedConn struct {
	net.Conn
	writes *atomic.Int32
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "pool_max_conns=1")
	db.store()
	var writes atomic.Int32
	cfg := db.Config()
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return countedConn{conn, &writes}, err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	defer pool.Close()

	for _, want := range []struct {
		store         dedup.Store
		first, replay int32
	}{
		{bracepg.NewStore(pool, bracepg.StoreConfig{}), 2, 1},
		{bracepg.NewTxStore(pool, bracepg.TxStoreConfig{}), 4 + 1, 3}, // one is the work's own
	} {
		key := fmt.Sprintf("%T", want.store)
		runner := dedup.NewRunner(want.store, dedup.Config{Lease: time.Hour})
		requireCharge(t, dedup.Executed, runner, key+" prepares its statements")
		writes.Store(0)
		requireCharge(t, dedup.Executed, runner, key)
		assert.Equal(t, want.first, writes.Swap(0), key)
		requireCharge(t, dedup.Replayed, runner, key)
		assert.Equal(t, want.replay, writes.Swap(0), key)
	}
}

func TestStoreReplaysWithoutWriting(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	runner := dedup.NewRunner(db.store(), dedup.Config{})
	requireCharge(t, dedup.Executed, runner, "k")
	const lastWriters = "SELECT xmin::text || ' ' || xmax::text FROM brace_dedup"
	before := db.column(lastWriters)
	requireCharge(t, dedup.Replayed, runner, "k")
	assert.Equal(t, before, db.column(lastWriters))
}

func TestStoreHoldsNoConnectionWhileWorkRuns(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "pool_max_conns=1")
	requireCharge(t, dedup.Executed, dedup.NewRunner(db.store(), dedup.Config{}), "k", func(ctx context.Context) error {
		_, ok := bracepg.Tx(ctx)
		assert.False(t, ok)
		assert.NoError(t, db.Ping(ctx))
		return nil
	})
}

func TestBothStoresCanShareATable(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	leased := dedup.NewRunner(db.store(), dedup.Config{DisableWait: true})
	hasty := dedup.NewRunner(db.store(), dedup.Config{StoreTimeout: 50 * time.Millisecond})
	inTx := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{DisableWait: true})

	requireCharge(t, dedup.Executed, leased, "a", func(context.Context) error {
		requireCharge(t, dedup.Conflict, inTx, "a")
		return nil
	})
	requireCharge(t, dedup.Executed, inTx, "b", func(context.Context) error {
		requireCharge(t, dedup.StoreFailure, hasty, "b") // it waits for the transaction
		return nil
	})
	requireCharge(t, dedup.Replayed, inTx, "a")
	requireCharge(t, dedup.Replayed, leased, "b")
}

func TestDeleteExpiredWorksInBatchesAndSparesWhatIsLiveOrInUse(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	store := db.txStore(bracepg.TxStoreConfig{})
	runner := dedup.NewRunner(store, dedup.Config{})
	requireCharge(t, dedup.Executed, runner, "reused")
	db.exec("UPDATE brace_dedup SET expires_at = now()")
	requireCharge(t, dedup.Executed, runner, "live")
	db.exec(`
		INSERT INTO brace_dedup SELECT n::text, 'f', 'o', now(), now(), 'r' FROM generate_series(1, 3500) n;
		CREATE TABLE deleted_by (tx bigint);
		CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO deleted_by VALUES (txid_current()); RETURN old; END';
		CREATE TRIGGER watch AFTER DELETE ON brace_dedup FOR EACH ROW EXECUTE FUNCTION watch()`)

	var deleted atomic.Int64
	requireCharge(t, dedup.Executed, runner, "reused", func(ctx context.Context) error {
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				n, err := store.DeleteExpired(ctx)
				assert.NoError(t, err)
				deleted.Add(n)
			})
		}
		wg.Wait()
		return nil
	})
	assert.EqualValues(t, 3500, deleted.Load())
	largestBatch, err := strconv.Atoi(db.column("SELECT count(*)::text FROM deleted_by GROUP BY tx ORDER BY count(*) DESC")[0])
	require.NoError(t, err)
	assert.LessOrEqual(t, largestBatch, 1000)
	requireCharge(t, dedup.Replayed, runner, "live")
	requireCharge(t, dedup.Replayed, runner, "reused")
}

func TestStoresRefuseWhilePostgresIsDownAndReplayAfterItRecovers(t *testing.T) {
	t.Parallel()
	server, err := pgtest.Start()
	if pgtest.Skippable(err) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	db := newDatabaseAt(t, server.URL)
	leased := dedup.NewRunner(db.store(), dedup.Config{})
	inTx := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{})
	requireCharge(t, dedup.Executed, leased, "leased")
	requireCharge(t, dedup.Executed, inTx, "committed")

	requireCharge(t, dedup.StoreFailure, inTx, "cut short", func(context.Context) error {
		server.Crash()
		return nil
	})
	requireCharge(t, dedup.StoreFailure, leased, "refused")
	requireCharge(t, dedup.StoreFailure, inTx, "refused")

	require.NoError(t, server.Resume())
	db.Reset()
	assert.Equal(t, []string{"committed"}, db.ledger())
	requireCharge(t, dedup.Replayed, leased, "leased")
	requireCharge(t, dedup.Replayed, inTx, "committed")
	requireCharge(t, dedup.Executed, inTx, "cut short")
}
