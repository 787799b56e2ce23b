package bracepg_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
)

var errDeclined = errors.New("declined")

func TestWritesAppearOnlyWithTheRecord(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{})
	requireCharge(t, dedup.Executed, runner, "k", func(context.Context) error {
		assert.Empty(t, db.column("SELECT key FROM ledger UNION SELECT id FROM brace_dedup"))
		return nil
	})
	assert.Equal(t, db.column("SELECT xmin::text FROM brace_dedup"), db.column("SELECT xmin::text FROM ledger"),
		"the transactions that wrote each")
	requireCharge(t, dedup.Replayed, runner, "k")
	assert.Equal(t, []string{"k"}, db.ledger())
}

func TestWorkThatDoesNotCommitLeavesNothingAndRunsAgain(t *testing.T) {
	t.Parallel()
	ignoring := func(sql string) func(context.Context) error {
		return func(ctx context.Context) error {
			_, _ = txOf(ctx).Exec(ctx, sql)
			return nil
		}
	}
	for name, c := range map[string]struct {
		step    func(context.Context) error
		outcome dedup.Outcome
		message string
	}{
		"Error":    {func(context.Context) error { return errDeclined }, dedup.Released, "declined"},
		"Release":  {func(ctx context.Context) error { dedup.Release(ctx); return errDeclined }, dedup.Released, "declined"},
		"Commit":   {func(ctx context.Context) error { return txOf(ctx).Commit(ctx) }, dedup.Released, "may not commit"},
		"Rollback": {func(ctx context.Context) error { return txOf(ctx).Rollback(ctx) }, dedup.StoreFailure, "tx is closed"},
		"RowsLeftOpen": {func(ctx context.Context) error {
			_, err := txOf(ctx).Query(ctx, "SELECT generate_series(1, 10)")
			return err
		}, dedup.StoreFailure, "conn busy"},
		"IgnoredError":   {ignoring("SELECT 1/0"), dedup.StoreFailure, "transaction is aborted"},
		"LostConnection": {ignoring("SELECT pg_terminate_backend(pg_backend_pid())"), dedup.StoreFailure, "conn closed"},
		"CommitRefused": {
			ignoring("CREATE TABLE late (n int UNIQUE INITIALLY DEFERRED); INSERT INTO late VALUES (1), (1)"),
			dedup.StoreFailure, "bracepg: commit: ERROR: duplicate key",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, "pool_max_conns=1") // so that a connection that is not returned fails what follows
			runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{MaxWait: time.Minute})
			outcome, err := charge(runner, "k", c.step)
			assert.Equal(t, c.outcome, outcome)
			assert.ErrorContains(t, err, c.message)
			requireCharge(t, dedup.Executed, runner, "k")
			assert.Equal(t, []string{"k"}, db.ledger())
		})
	}
}

func TestPanicRollsBack(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "pool_max_conns=1")
	runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{})
	assert.Panics(t, func() { _, _ = charge(runner, "k", func(context.Context) error { panic("bug") }) })
	requireCharge(t, dedup.Executed, runner, "k")
	assert.Equal(t, []string{"k"}, db.ledger())
}

func TestSavepointRecoversFromAFailedStatement(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{})
	requireCharge(t, dedup.Executed, runner, "k", func(ctx context.Context) error {
		assert.ErrorContains(t, pgx.BeginFunc(ctx, txOf(ctx), func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "SELECT 1/0")
			return err
		}), "division by zero")
		return nil
	})
	assert.Equal(t, []string{"k"}, db.ledger())
}

func TestFrozenOwnerLosesItsKeyAndCannotCommit(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	frozen := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{IdleTimeout: time.Second}), dedup.Config{})
	heir := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{MaxWait: time.Minute})
	requireCharge(t, dedup.StoreFailure, frozen, "k", func(context.Context) error {
		requireCharge(t, dedup.Executed, heir, "k")
		return nil
	})
	assert.Equal(t, []string{"k"}, db.ledger())
}

func TestSettingsApplyToTheWorkAlone(t *testing.T) {
	t.Parallel()
	const show = "SELECT current_setting('transaction_isolation') || ', ' || current_setting('idle_in_transaction_session_timeout')"
	db := newDatabase(t, "pool_max_conns=1", "default_transaction_isolation=serializable")
	for want, cfg := range map[string]bracepg.TxStoreConfig{
		"serializable, 2min":    {},
		"repeatable read, 5min": {Isolation: " REPEATABLE_READ ", IdleTimeout: 5 * time.Minute},
	} {
		var got string
		requireCharge(t, dedup.Executed, dedup.NewRunner(db.txStore(cfg), dedup.Config{}), want, func(ctx context.Context) error {
			return txOf(ctx).QueryRow(ctx, show).Scan(&got)
		})
		assert.Equal(t, want, got)
		assert.Equal(t, []string{"serializable, 0"}, db.column(show))
	}
}

func TestUnrelatedKeysDoNotCollideUnderSerializable(t *testing.T) {
	t.Parallel()
	const keys = 4
	db := newDatabase(t, "pool_max_conns=4")
	runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{Isolation: pgx.Serializable}), dedup.Config{})
	var nested func(n int)
	nested = func(n int) { // all are open at once
		requireCharge(t, dedup.Executed, runner, strconv.Itoa(n), func(ctx context.Context) error {
			if n < keys {
				nested(n + 1)
			}
			var searched bool
			err := txOf(ctx).QueryRow(ctx,
				"SELECT count(*) > 0 FROM pg_locks WHERE mode = 'SIReadLock' AND pid = pg_backend_pid()").Scan(&searched)
			assert.False(t, searched)
			return err
		})
	}
	nested(1)
	assert.Len(t, db.ledger(), keys)
}

// Each rollback hands the key on while other copies are asking for it.
func TestCopiesOfOneRequestAreNeverAMismatch(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead} {
		db := newDatabase(t)
		runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{Isolation: level}), dedup.Config{DisableWait: true})
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for n := range 100 {
					outcome, err := charge(runner, strconv.Itoa(n/10), func(context.Context) error {
						if n%10 < 8 {
							return errDeclined
						}
						return nil
					})
					assert.Contains(t, []dedup.Outcome{dedup.Executed, dedup.Replayed, dedup.Released, dedup.Conflict}, outcome, err)
				}
			})
		}
		wg.Wait()
		assert.Empty(t, db.column("SELECT key FROM ledger GROUP BY key HAVING count(*) > 1"))
	}
}

func TestHalfReleasedLocksAreNotAMismatch(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{DisableWait: true})
	var group, key int32
	requireCharge(t, dedup.Released, runner, "k", func(ctx context.Context) error {
		require.NoError(t, txOf(ctx).QueryRow(ctx, `
			SELECT classid::int4, objid::int4 FROM pg_locks
			WHERE locktype = 'advisory' AND pid = pg_backend_pid() AND objid::int4 % 2 = 0`).Scan(&group, &key))
		return errDeclined
	})
	require.NoError(t, pgx.BeginFunc(t.Context(), db, func(ending pgx.Tx) error {
		_, err := ending.Exec(t.Context(), "SELECT pg_advisory_xact_lock($1, $2)", group, key)
		requireCharge(t, dedup.Conflict, runner, "k")
		return err
	}))
}

func TestFullPoolRefusesAfterOneWaitOrWhenTheCallerLeaves(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "pool_max_conns=1")
	stores := []dedup.Store{db.store(), db.txStore(bracepg.TxStoreConfig{})}
	onlyConn, err := db.Acquire(t.Context())
	require.NoError(t, err)
	defer onlyConn.Release()

	for _, store := range stores {
		before := db.Stat().CanceledAcquireCount()
		requireCharge(t, dedup.StoreFailure, dedup.NewRunner(store, dedup.Config{StoreTimeout: 20 * time.Millisecond}), "k")
		assert.EqualValues(t, 1, db.Stat().CanceledAcquireCount()-before, "waits in %T", store)

		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(20*time.Millisecond, leave)
		result, err := dedup.NewRunner(store, dedup.Config{StoreTimeout: time.Hour}).Do(ctx, dedup.Request{Scope: "shop", Key: "k"}, nil)
		assert.Equal(t, dedup.Canceled, result.Outcome)
		assert.ErrorIs(t, err, context.Canceled)
	}
}

func TestWorkMayChangeItsSearchPathAndRole(t *testing.T) {
	t.Parallel()
	for _, change := range []string{
		"SET LOCAL search_path = TENANT", "SET search_path = TENANT", "SET LOCAL search_path = ''",
		"SET LOCAL ROLE TENANT", "SET ROLE TENANT; SET LOCAL search_path = TENANT",
	} {
		for _, mode := range []string{"cache_statement", "cache_describe", "simple_protocol"} {
			t.Run(change+"/"+mode, func(t *testing.T) {
				t.Parallel()
				db := newDatabase(t, "pool_max_conns=1", "default_query_exec_mode="+mode)
				runner := dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{}), dedup.Config{})
				const settings = "current_user || ' ' || current_setting('search_path')"
				names := strings.NewReplacer("TENANT", db.schema+"_tenant")
				db.exec(names.Replace(`
					CREATE ROLE TENANT; CREATE SCHEMA TENANT AUTHORIZATION TENANT;
					CREATE TABLE TENANT.brace_dedup (LIKE brace_dedup INCLUDING ALL);
					CREATE TABLE TENANT.at_commit (settings text); GRANT INSERT ON TENANT.at_commit TO TENANT;
					CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
						AS $$BEGIN INSERT INTO TENANT.at_commit VALUES (` + settings + `); RETURN new; END$$;
					CREATE CONSTRAINT TRIGGER note AFTER INSERT ON ledger INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`))
				before := db.column("SELECT " + settings)

				var ofWork string
				requireCharge(t, dedup.Executed, runner, "k", func(ctx context.Context) error {
					_, err := txOf(ctx).Exec(ctx, names.Replace(change))
					return errors.Join(err, txOf(ctx).QueryRow(ctx, "SELECT "+settings).Scan(&ofWork))
				})
				requireCharge(t, dedup.Replayed, runner, "k")
				assert.Equal(t, []string{ofWork}, db.column(names.Replace("SELECT settings FROM TENANT.at_commit")))
				assert.Equal(t, before, db.column("SELECT "+settings))
			})
		}
	}
}
