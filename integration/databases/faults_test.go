package databases_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/internal/wiretest"
)

func TestAWrappedDBOnAFaultyNetwork(t *testing.T) {
	onNetworkServers(t, func(t *testing.T, s server) {
		for name, test := range map[string]func(*testing.T, server){
			"with connections cut at random no row is written twice": noRowIsWrittenTwice,
			"an idempotent read survives a cut":                      anIdempotentReadSurvivesACut,
			"a write that waits for a lock past its time runs once":  aLockedWriteRunsOnce,
			"a statement is prepared once for each connection":       aStatementIsPreparedOnce,
			"concurrent readers get whole result sets":               readersGetWholeResultSets,
		} {
			t.Run(name, func(t *testing.T) { test(t, s) })
		}
	})
}

func noRowIsWrittenTwice(t *testing.T, s server) {
	db, insert := s.newDatabase(t, brace.Config{}), s.bind("INSERT INTO ledger VALUES (?)")
	prepared, err := db.Prepare(insert)
	require.NoError(t, err)
	defer prepared.Close()
	write := func(_ sql.Result, err error) error { return err }
	ways := []func(n int) error{
		func(n int) error { return write(db.Exec(insert, n)) },
		func(n int) error { return write(db.Exec(fmt.Sprintf("INSERT INTO ledger VALUES (%d)", n))) },
		func(n int) error { return write(prepared.Exec(n)) },
		func(n int) error { return db.QueryRow(insert+" RETURNING n", n).Scan(&n) },
		func(n int) error {
			return bracesql.Transact(t.Context(), db.d, db.DB, nil, func(ctx context.Context, tx *sql.Tx) error {
				return write(tx.StmtContext(ctx, prepared).ExecContext(ctx, n))
			})
		},
	}

	db.wire.CutAtRandom(1, 0.06)
	const writers, each = 4, 125
	outcomes := make([]error, writers*each)
	var running sync.WaitGroup
	for w := range writers {
		running.Go(func() {
			for n := w * each; n < (w+1)*each; n++ {
				outcomes[n] = ways[n%len(ways)](n)
			}
		})
	}
	running.Wait()

	succeeded := 0
	for n, err := range outcomes {
		switch rows := number(t, db.direct, fmt.Sprint("SELECT count(*) FROM ledger WHERE n = ", n)); {
		case err == nil:
			succeeded++
			assert.Equal(t, 1, rows, n)
		case errors.Is(err, brace.ErrOutcomeUnknown), errors.Is(err, bracesql.ErrCommitUnknown):
			assert.LessOrEqual(t, rows, 1, n)
			assert.False(t, brace.NotSent(err))
		default:
			assert.Zero(t, rows, "%d: %v", n, err)
		}
	}
	assert.Greater(t, db.wire.Cuts(), 30)
	assert.Greater(t, succeeded, len(outcomes)*2/3)
}

func anIdempotentReadSurvivesACut(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	db.wire.CutAfter("select 42")
	var n int
	require.NoError(t, db.QueryRowContext(brace.Idempotent(t.Context()), "SELECT 42").Scan(&n))
	assert.Equal(t, 42, n)
	assert.EqualValues(t, 1, db.d.Stats().Retries)
}

func aLockedWriteRunsOnce(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{Timeout: time.Second})
	mustExec(t, db.direct, "INSERT INTO ledger VALUES (0)")
	require.NoError(t, db.pool.Ping())
	lock, err := db.direct.Begin()
	require.NoError(t, err)
	require.NoError(t, lock.QueryRow("SELECT n FROM ledger FOR UPDATE").Scan(new(int)))

	_, err = db.Exec("UPDATE ledger SET n = n + 1")
	require.NoError(t, lock.Commit())
	assert.ErrorIs(t, err, brace.ErrTimeout)
	assert.ErrorIs(t, err, brace.ErrOutcomeUnknown)
	assert.EqualValues(t, 1, db.d.Stats().Attempts)
	assert.LessOrEqual(t, number(t, db.DB, "SELECT n FROM ledger FOR UPDATE"), 1)
}

func aStatementIsPreparedOnce(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	db.pool.SetMaxOpenConns(1)
	onServer := func() int {
		if s.postgres() {
			return number(t, db.DB, "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'SELECT n %'")
		}
		return number(t, db.DB, "SELECT sum(IF(variable_name = 'COM_STMT_PREPARE', 1, -1) * variable_value) "+
			"FROM information_schema.session_status WHERE variable_name IN ('COM_STMT_PREPARE', 'COM_STMT_CLOSE')")
	}
	read, err := db.Prepare(s.bind("SELECT n FROM ledger WHERE n = ?"))
	require.NoError(t, err)
	require.ErrorIs(t, read.QueryRow(1).Scan(new(int)), sql.ErrNoRows)

	db.wire.CutBefore("from ledger") // To prepare it again would break the connection.
	var readers sync.WaitGroup
	for range 20 {
		readers.Go(func() { assert.ErrorIs(t, read.QueryRow(1).Scan(new(int)), sql.ErrNoRows) })
	}
	readers.Wait()
	assert.Zero(t, db.wire.Cuts())
	assert.Equal(t, 1, onServer())
	require.NoError(t, read.Close())
	if s.driver != "pgx" { // pgx keeps every statement in a cache of its own.
		assert.Zero(t, onServer())
	}
}

func readersGetWholeResultSets(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 8, MaxQueue: 100}})
	db.pool.SetMaxOpenConns(4)
	for n := range 40 {
		mustExec(t, db.direct, fmt.Sprintf("INSERT INTO ledger VALUES (%d)", n))
	}
	var readers sync.WaitGroup
	for range 100 {
		readers.Go(func() {
			rows, err := db.QueryContext(t.Context(), "SELECT a.n FROM ledger a, ledger b")
			if !assert.NoError(t, err) {
				return
			}
			read := 0
			for rows.Next() {
				read++
			}
			assert.NoError(t, rows.Err())
			assert.Equal(t, 1600, read)
		})
	}
	readers.Wait()
	assert.Zero(t, db.d.Stats().Bulkhead.InUse)
}

func TestAPlanThatIsOutOfDateIsRetried(t *testing.T) {
	onPostgres(t, func(t *testing.T, s server) {
		db := s.newDatabase(t, brace.Config{})
		mustExec(t, db.direct, "INSERT INTO ledger VALUES (1)")
		const query = "SELECT n FROM ledger"
		prepared, err := db.Prepare(query)
		require.NoError(t, err)
		defer prepared.Close()
		read := func() error { return prepared.QueryRow().Scan(new(int)) }
		require.NoError(t, read())
		mustExec(t, db.direct, "ALTER TABLE ledger ALTER n TYPE bigint")
		assert.NoError(t, read())
		assert.EqualValues(t, 1, db.d.Stats().Retries)

		if s.driver == "pgx" { // It drops a statement that fails, so it needs no wrapper.
			require.Equal(t, 1, number(t, db.direct, query))
			mustExec(t, db.DB, "ALTER TABLE ledger ALTER n TYPE int")
			assert.NoError(t, db.d.Do(t.Context(), func(context.Context) error { return db.direct.QueryRow(query).Scan(new(int)) }))
			assert.EqualValues(t, 2, db.d.Stats().Retries)
		}
		assert.Zero(t, db.d.Stats().Failures)
	})
}

const insertOne = "INSERT INTO ledger VALUES (1)"

// A writer fills a pool with connections, and returns a way to write through it.
type writer func(t *testing.T, d *brace.Dependency, driver, dsn string) (write func() error)

func fullPool(t *testing.T, pool, db *sql.DB) {
	const size = 10
	pool.SetMaxIdleConns(size)
	for range size {
		session, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer session.Close()
		require.NoError(t, session.PingContext(t.Context()))
	}
}

func transactOn(t *testing.T, d *brace.Dependency, db *sql.DB) func() error {
	return func() error {
		return bracesql.Transact(t.Context(), d, db, nil, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, insertOne)
			return err
		})
	}
}

var writers = map[string]writer{
	"a wrapped DB": func(t *testing.T, d *brace.Dependency, driver, dsn string) func() error {
		pool := open(t, driver, dsn)
		db := wrap(t, d, pool)
		fullPool(t, pool, db)
		return func() error { _, err := db.Exec(insertOne); return err }
	},
	"a wrapped DB whose pool was filled before": func(t *testing.T, d *brace.Dependency, driver, dsn string) func() error {
		pool := open(t, driver, dsn)
		fullPool(t, pool, pool)
		db := wrap(t, d, pool)
		return func() error { _, err := db.Exec(insertOne); return err }
	},
	"Transact on a wrapped DB": func(t *testing.T, d *brace.Dependency, driver, dsn string) func() error {
		pool := open(t, driver, dsn)
		db := wrap(t, d, pool)
		fullPool(t, pool, db)
		return transactOn(t, d, db)
	},
	"Transact on a plain DB": func(t *testing.T, d *brace.Dependency, driver, dsn string) func() error {
		pool := open(t, driver, dsn)
		fullPool(t, pool, pool)
		return transactOn(t, d, pool)
	},
}

func pgxPoolWriter(t *testing.T, d *brace.Dependency, _, dsn string) func() error {
	pool, err := pgxpool.New(t.Context(), dsn+"&pool_max_conns=10")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	for range 10 {
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
	}
	return func() error {
		return bracepg.Transact(t.Context(), d, pool, pgx.TxOptions{}, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, insertOne)
			return err
		})
	}
}

// assertWritesResume fills a pool with connections to old, which only reads, and then moves its address to promoted.
// Either the first write is repeated, or it alone fails.
func assertWritesResume(t *testing.T, old, promoted server, w writer, repeated bool) {
	wire, d := wiretest.Start(t, old.address), dependency(t, brace.Config{})
	write := w(t, d, old.driver, old.dsn(wire.Addr, "db"))
	wire.Redirect(promoted.address)
	before := number(t, promoted.admin, "SELECT count(*) FROM db.ledger")
	retries := 1
	if !repeated {
		require.Error(t, write())
		retries = 0
	}
	for range 30 {
		require.NoError(t, write())
	}
	assert.EqualValues(t, retries, d.Stats().Retries)
	assert.Equal(t, before+30, number(t, promoted.admin, "SELECT count(*) FROM db.ledger"))
}

func TestAWriteInAReadOnlyTransactionIsNoFailover(t *testing.T) {
	onNetworkServers(t, func(t *testing.T, s server) {
		db, readOnly := s.newDatabase(t, brace.Config{}), &sql.TxOptions{ReadOnly: true}
		fullPool(t, db.pool, db.DB)
		write := func(ctx context.Context, tx *sql.Tx) error { _, err := tx.ExecContext(ctx, insertOne); return err }
		tx, err := db.BeginTx(t.Context(), readOnly)
		require.NoError(t, err)
		refusal := write(t.Context(), tx)
		require.Error(t, refusal)
		require.NoError(t, tx.Rollback())
		for _, on := range []*sql.DB{db.DB, db.pool} {
			assert.EqualError(t, bracesql.Transact(t.Context(), db.d, on, readOnly, write), refusal.Error())
		}
		assert.Equal(t, 10, db.pool.Stats().Idle)

		if s.driver == "pgx" {
			conn, err := pgx.Connect(t.Context(), s.dsn(s.address, db.name))
			require.NoError(t, err)
			defer conn.Close(t.Context())
			assert.EqualError(t, bracepg.Transact(t.Context(), db.d, conn, pgx.TxOptions{AccessMode: pgx.ReadOnly},
				func(ctx context.Context, tx pgx.Tx) error { _, err := tx.Exec(ctx, insertOne); return err }), refusal.Error())
		}
		assert.Zero(t, db.d.Stats().Retries)
		assert.Zero(t, db.d.Stats().Failures)
	})
}

func TestAfterAFailoverWritesResume(t *testing.T) {
	setUp := []string{"CREATE SCHEMA db", "CREATE TABLE db.ledger (n INT)"}
	t.Run("postgres", func(t *testing.T) {
		first, second := startPostgres(t), startPostgres(t)
		old, promoted := postgresServer(t, first, "pgx"), postgresServer(t, second, "pgx")
		u, err := url.Parse(first.URL)
		require.NoError(t, err)
		password, _ := u.User.Password()
		mustExec(t, old.admin, setUp...)
		mustExec(t, promoted.admin, append(setUp, "ALTER ROLE CURRENT_USER PASSWORD '"+password+"'")...)
		require.NoError(t, first.Demote())

		t.Run("bracepg", func(t *testing.T) { assertWritesResume(t, old, promoted, pgxPoolWriter, true) })
		for _, old.driver = range []string{"pgx", "postgres"} {
			for name, w := range writers {
				t.Run(old.driver+"/"+name, func(t *testing.T) { assertWritesResume(t, old, promoted, w, true) })
			}
		}
	})
	t.Run("mysql", func(t *testing.T) {
		old, promoted := mariaDBServer(t), mariaDBServer(t)
		mustExec(t, old.admin, append(setUp, "SET GLOBAL read_only = 1")...)
		mustExec(t, promoted.admin, setUp...)
		for name, w := range writers {
			t.Run(name, func(t *testing.T) { assertWritesResume(t, old, promoted, w, strings.HasPrefix(name, "Transact")) })
		}
	})
}
