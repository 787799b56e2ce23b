package bracepg_test

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
)

// freezer makes a server look frozen to one pool. What the pool sends on an open
// connection stays queued, as in a socket, and new connections get no answer.
type freezer struct {
	frozen atomic.Bool
	mu     sync.Mutex
	queued map[net.Conn][]byte
}

func (f *freezer) pool(t *testing.T, db database) *pgxpool.Pool {
	f.queued = make(map[net.Conn][]byte)
	cfg := db.Config()
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if f.frozen.Load() {
			return nil, context.DeadlineExceeded
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return freezableConn{conn, f}, err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// thaw returns once the server has run all that was queued.
func (f *freezer) thaw(t *testing.T) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.frozen.Store(false)
	require.NotEmpty(t, f.queued)
	for conn, queued := range f.queued {
		_ = conn.SetDeadline(time.Time{})
		_, err := conn.Write(queued)
		require.NoError(t, err)
		require.NoError(t, conn.(*net.TCPConn).CloseWrite())
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}
}

type freezableConn struct {
	net.Conn
	*freezer
}

func (c freezableConn) Write(p []byte) (int, error) {
	if !c.frozen.Load() {
		return c.Conn.Write(p)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queued[c.Conn] = append(c.queued[c.Conn], p...)
	return len(p), nil
}

func (c freezableConn) Close() error {
	if c.frozen.Load() {
		return nil
	}
	return c.Conn.Close()
}

func TestRepeatOnAnotherInstanceRunsAfterAFrozenServerRunsTheClaim(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "pool_max_conns=1")
	other := dedup.NewRunner(db.store(), dedup.Config{})
	var f freezer
	store := bracepg.NewStore(f.pool(t, db), bracepg.StoreConfig{})
	requireCharge(t, dedup.Executed, dedup.NewRunner(store, dedup.Config{}), "prepares the statements")

	f.frozen.Store(true)
	requireCharge(t, dedup.StoreFailure, dedup.NewRunner(store, dedup.Config{StoreTimeout: 200 * time.Millisecond}), "k")
	f.thaw(t)
	requireCharge(t, dedup.Executed, other, "k")
	requireCharge(t, dedup.Replayed, other, "k")
}

func hourLongClaim() dedup.Claim {
	return dedup.Claim{ID: "id", Fingerprint: "v1:f", Owner: "me", Lease: time.Hour, TTL: time.Hour}
}

// awaitBlocked returns once n sessions wait, directly or not, for the locks of tx.
func (db database) awaitBlocked(tx pgx.Tx, n int) {
	db.t.Helper()
	require.Eventually(db.t, func() bool {
		var blocked int
		err := db.QueryRow(db.t.Context(), `
			WITH direct AS (SELECT pid FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))
			SELECT count(*) FROM pg_stat_activity WHERE pg_blocking_pids(pid) && (ARRAY(TABLE direct) || $1::int)`,
			tx.Conn().PgConn().PID()).Scan(&blocked)
		return err == nil && blocked == n
	}, time.Minute, 5*time.Millisecond)
}

func TestClaimThatALockHeldPastItsDeadlineTakesNothing(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	store, claim := db.store(), hourLongClaim()
	rival, err := db.Begin(t.Context())
	require.NoError(t, err)
	_, err = rival.Exec(t.Context(), "INSERT INTO brace_dedup VALUES ('id', 'v1:f', 'rival', now(), 'infinity')")
	require.NoError(t, err)

	claim.Deadline = time.Now().Add(300 * time.Millisecond)
	var wg sync.WaitGroup
	wg.Go(func() {
		_, err := store.Claim(t.Context(), claim)
		assert.ErrorContains(t, err, "past its deadline")
	})
	db.awaitBlocked(rival, 1)
	time.Sleep(time.Until(claim.Deadline))
	assert.NoError(t, rival.Rollback(t.Context()))
	wg.Wait()
	assert.Empty(t, db.column("SELECT id FROM brace_dedup"))
}

func TestReleaseWaitsForAClaimThatIsStuckInItsCommit(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	store := db.store()
	db.exec(`
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN LOCK ledger; RETURN new; END';
		CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON brace_dedup INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`)
	stall, err := db.Begin(t.Context())
	require.NoError(t, err)
	defer stall.Rollback(context.Background()) //nolint:errcheck // it matters only if the test fails first
	_, err = stall.Exec(t.Context(), "LOCK ledger")
	require.NoError(t, err)

	var wg sync.WaitGroup
	wg.Go(func() {
		_, err := store.Claim(t.Context(), hourLongClaim())
		assert.NoError(t, err)
	})
	db.awaitBlocked(stall, 1)
	wg.Go(func() { assert.NoError(t, store.Release(t.Context(), hourLongClaim())) })
	db.awaitBlocked(stall, 2)
	assert.NoError(t, stall.Rollback(t.Context()))
	wg.Wait()
	assert.Empty(t, db.column("SELECT id FROM brace_dedup"))
}

// A function that is found before PostgreSQL's own stands in for its clock.
func TestClaimsSucceedWhateverTheServersClockSays(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.store()
	setClock := func(offset string) {
		db.exec(`CREATE OR REPLACE FUNCTION clock_timestamp() RETURNS timestamptz LANGUAGE sql
			AS $$SELECT pg_catalog.clock_timestamp() + interval '` + offset + `'$$`)
	}
	setClock("-1 hour")
	cfg := db.Config()
	cfg.ConnConfig.RuntimeParams["search_path"] = db.schema + ", pg_catalog"
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	defer pool.Close()
	store := bracepg.NewStore(pool, bracepg.StoreConfig{})

	late := hourLongClaim()
	late.Deadline = time.Now().Add(-time.Second)
	_, err = store.Claim(t.Context(), late)
	assert.ErrorContains(t, err, "past its deadline")

	runner := dedup.NewRunner(store, dedup.Config{})
	requireCharge(t, dedup.Executed, runner, "behind")
	setClock("1 hour")
	requireCharge(t, dedup.Executed, runner, "after a step forward")
}
