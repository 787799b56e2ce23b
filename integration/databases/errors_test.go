package databases_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

// assertNeverRetriedNorAFailure makes enough calls in a row to open a breaker.
func assertNeverRetriedNorAFailure(t *testing.T, want brace.Outcome, call func() error) {
	t.Helper()
	d := dependency(t, brace.Config{Breaker: brace.BreakerConfig{ConsecutiveFailures: 10}})
	var err error
	for range 12 {
		err = d.Do(t.Context(), func(context.Context) error { return fmt.Errorf("load: %w", call()) })
	}
	assert.Equal(t, want, brace.VerdictOf(err).Outcome, err)
	assert.EqualValues(t, 12, d.Stats().Attempts, err)
	assert.Zero(t, d.Stats().Failures, err)
}

func execError(db *sql.DB, query string, args ...any) func() error {
	return func() error { _, err := db.Exec(query, args...); return err }
}

func TestTheErrorsOfAPlainDB(t *testing.T) {
	onAllServers(t, func(t *testing.T, s server) {
		t.Run("answers and mistakes", func(t *testing.T) { answersAndMistakes(t, s) })
		t.Run("an import that begins with duplicates stores the rest", func(t *testing.T) { importWithDuplicates(t, s) })
	})
}

func answersAndMistakes(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{}).direct
	mustExec(t, db, "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(9) NOT NULL, CHECK (id > 0))", "INSERT INTO users VALUES (1, 'Ada')")
	for _, query := range []string{
		"INSERT INTO users VALUES (1, 'Ada')", "INSERT INTO users VALUES (2, NULL)", "INSERT INTO users VALUES (0, 'Ada')",
		"INSERT INTO users (id) VALUES (2)", "SELEKT", "SELECT * FROM nowhere",
	} {
		assertNeverRetriedNorAFailure(t, brace.Success, execError(db, query))
	}
	for _, mistake := range []func() error{
		func() error { return db.QueryRow("SELECT name FROM users").Scan(new(int)) },
		func() error { return db.QueryRow("SELECT id, name FROM users").Scan(new(int)) },
		execError(db, s.bind("DELETE FROM users WHERE id = ?"), struct{}{}),
		func() error { return errors.Join(db.Close(), db.Ping()) },
	} {
		assertNeverRetriedNorAFailure(t, brace.Neutral, mistake)
	}
}

func importWithDuplicates(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	db.direct.SetMaxOpenConns(1)
	if s.driver == "sqlite" {
		mustExec(t, db.direct, "PRAGMA synchronous = OFF")
	}
	mustExec(t, db.direct, "CREATE TABLE users (id INT PRIMARY KEY)")
	for _, rows := range []int{300, 1000} {
		for id := range rows {
			_ = db.d.Do(t.Context(), func(context.Context) error { return execError(db.direct, s.bind("INSERT INTO users VALUES (?)"), id)() })
		}
	}
	assert.Equal(t, 1000, number(t, db.direct, "SELECT count(*) FROM users"))
	assert.Zero(t, db.d.Stats().Retries)
}

func TestTheErrorsOfPgxItself(t *testing.T) {
	conn, err := pgx.Connect(t.Context(), startPostgres(t).URL)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	scan := func(query string, args ...any) func() error {
		return func() error { return conn.QueryRow(t.Context(), query, args...).Scan(new(int)) }
	}
	for _, mistake := range []func() error{scan("SELECT 'text'"), scan("SELECT NULL::int"), scan("SELECT 1, 2"), scan("SELECT $1::int", struct{}{})} {
		assertNeverRetriedNorAFailure(t, brace.Neutral, mistake)
	}
	assertNeverRetriedNorAFailure(t, brace.Success, func() error {
		rows, _ := conn.Query(t.Context(), "VALUES (1), (2)")
		_, err := pgx.CollectExactlyOneRow(rows, pgx.RowTo[int])
		return err
	})
	require.NoError(t, conn.Close(t.Context()))
	assert.True(t, brace.IsTransient(scan("SELECT 1")()))
}

func TestAPostgresThatTakesNoConnectionsIsAFailure(t *testing.T) {
	onPostgres(t, func(t *testing.T, s server) {
		closed := "closed_" + s.driver
		mustExec(t, s.admin, "CREATE DATABASE "+closed+" ALLOW_CONNECTIONS false")
		db, d := open(t, s.driver, strings.Replace(s.dsn(s.address, "public"), "/postgres?", "/"+closed+"?", 1)), dependency(t, brace.Config{})
		var reply interface{ SQLState() string }
		require.ErrorAs(t, d.Do(t.Context(), db.PingContext), &reply)
		assert.Equal(t, "55000", reply.SQLState())
		assert.EqualValues(t, 1, d.Stats().Failures)

		// The same code for a statement is an answer.
		mustExec(t, s.admin, "CREATE SEQUENCE IF NOT EXISTS unused")
		assertNeverRetriedNorAFailure(t, brace.Success, execError(open(t, s.driver, s.dsn(s.address, "public")), "SELECT currval('unused')"))
	})
}

func TestASQLiteFileThatIsLockedIsAConflict(t *testing.T) { assertALockIsAConflict(t, sqliteServer(t)) }

func assertALockIsAConflict(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	db.pool.SetMaxOpenConns(1)
	mustExec(t, db.pool, "PRAGMA busy_timeout = 0")
	lock, err := db.direct.Begin()
	require.NoError(t, err)
	_, err = lock.Exec(insertOne)
	require.NoError(t, err)
	require.NoError(t, bracesql.Transact(t.Context(), db.d, db.DB, nil, func(ctx context.Context, tx *sql.Tx) error {
		if brace.Attempt(ctx) == 5 {
			require.NoError(t, lock.Commit())
		}
		_, err := tx.ExecContext(ctx, insertOne)
		return err
	}))
	assert.EqualValues(t, 5, db.d.Stats().Attempts)
	assert.Equal(t, 2, number(t, db.direct, "SELECT count(*) FROM ledger"))
}

func TestTheErrorsOfMySQL(t *testing.T) {
	s := mariaDBServer(t)
	for name, test := range map[string]func(*testing.T, server){
		"a deadlock in Transact is retried":               aDeadlockIsRetried,
		"so is one at COMMIT":                             aDeadlockAtCommitIsRetried,
		"a procedure that meets a lock is not repeated":   aProcedureIsNotRepeated,
		"nor is one that a failover stops halfway":        aProcedureThatAFailoverStopsIsNotRepeated,
		"a server that is read-only or slow is a failure": anUnwellMySQLIsAFailure,
		"a broken connection is transient":                aBrokenConnectionIsTransient,
	} {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func aDeadlockIsRetried(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	mustExec(t, db.direct, "CREATE TABLE accounts (id INT PRIMARY KEY, n INT)", "INSERT INTO accounts VALUES (0, 0), (1, 0)")
	var locked, running sync.WaitGroup
	locked.Add(2)
	for first, on := range []*sql.DB{db.direct, db.DB} {
		running.Go(func() {
			assert.NoError(t, bracesql.Transact(t.Context(), db.d, on, nil, func(ctx context.Context, tx *sql.Tx) error {
				const update = "UPDATE accounts SET n = n + 1 WHERE id = ?"
				_, err := tx.ExecContext(ctx, update, first)
				if brace.Attempt(ctx) == 1 {
					locked.Done()
					locked.Wait()
				}
				if err == nil {
					_, err = tx.ExecContext(ctx, update, 1-first)
				}
				return err
			}))
		})
	}
	running.Wait()
	assert.Equal(t, 4, number(t, db.direct, "SELECT sum(n) FROM accounts"))
	assert.NotZero(t, db.d.Stats().Retries)
	assert.Zero(t, db.d.Stats().Failures)
}

// A galeraTx has the server answer its COMMIT with a deadlock, as a Galera cluster does.
type galeraTx struct {
	tx       *sql.Tx
	deadlock bool
}

func (g galeraTx) Rollback(context.Context) error { return g.tx.Rollback() }

func (g galeraTx) Commit(ctx context.Context) error {
	if !g.deadlock {
		return g.tx.Commit()
	}
	_, err := g.tx.ExecContext(ctx, "SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213")
	return errors.Join(err, g.tx.Rollback())
}

func aDeadlockAtCommitIsRetried(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	begin := func(ctx context.Context) (galeraTx, error) {
		tx, err := db.BeginTx(ctx, nil)
		return galeraTx{tx, brace.Attempt(ctx) < 5}, err
	}
	require.NoError(t, bracesql.TransactWith(t.Context(), db.d, begin, func(ctx context.Context, g galeraTx) error {
		_, err := g.tx.ExecContext(ctx, insertOne)
		return err
	}))
	assert.EqualValues(t, 1, db.d.Stats().Calls)
	assert.EqualValues(t, 5, db.d.Stats().Attempts)
	assert.Equal(t, 1, number(t, db.direct, "SELECT count(*) FROM ledger"))
}

func aProcedureIsNotRepeated(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	mustExec(t, db.direct, "CREATE TABLE stock SELECT 1 AS n",
		"CREATE PROCEDURE sell() BEGIN SET innodb_lock_wait_timeout = 0; "+insertOne+"; DELETE FROM stock; END")
	lock, err := db.direct.Begin()
	require.NoError(t, err)
	require.NoError(t, lock.QueryRow("SELECT n FROM stock FOR UPDATE").Scan(new(int)))
	err = execError(db.DB, "CALL sell()")()
	require.NoError(t, lock.Rollback())
	assert.ErrorIs(t, err, &mysql.MySQLError{Number: 1205})
	assert.Equal(t, 1, number(t, db.direct, "SELECT count(*) FROM ledger"), "what it did first is committed")
}

func aProcedureThatAFailoverStopsIsNotRepeated(t *testing.T, s server) {
	promote := func(err error) error { mustExec(t, s.admin, "SET GLOBAL read_only = 0"); return err }
	db := s.newDatabase(t, brace.Config{Classify: promote})
	mustExec(t, s.admin, "CREATE PROCEDURE "+db.name+".demote() SET GLOBAL read_only = 1")
	mustExec(t, db.direct, "CREATE PROCEDURE sell() BEGIN "+insertOne+"; CALL demote(); "+insertOne+"; END")
	assert.ErrorIs(t, execError(db.DB, "CALL sell()")(), &mysql.MySQLError{Number: 1290})
	assert.Equal(t, 1, number(t, db.direct, "SELECT count(*) FROM ledger"))
}

func anUnwellMySQLIsAFailure(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	mustExec(t, s.admin, "SET GLOBAL read_only = 1")
	defer mustExec(t, s.admin, "SET GLOBAL read_only = 0")
	for errorNumber, query := range map[uint16]string{
		1290: insertOne,
		1969: "SET STATEMENT max_statement_time = 0.01 FOR SELECT count(*) FROM seq_1_to_10000000000 WHERE seq % 2 = 3",
		1040: "SIGNAL SQLSTATE '08004' SET MYSQL_ERRNO = 1040",
		1053: "SIGNAL SQLSTATE '08S01' SET MYSQL_ERRNO = 1053",
	} {
		for _, on := range []*sql.DB{db.direct, db.DB} {
			d := dependency(t, brace.Config{})
			err := bracesql.Transact(t.Context(), d, on, nil, func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, query)
				return err
			})
			assert.ErrorIs(t, err, &mysql.MySQLError{Number: errorNumber})
			assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
			assert.EqualValues(t, 1, d.Stats().Failures, errorNumber)
		}
	}
}

func aBrokenConnectionIsTransient(t *testing.T, s server) {
	db := s.newDatabase(t, brace.Config{})
	db.wire.CutAfter("insert")
	err := execError(db.pool, insertOne)()
	require.ErrorIs(t, err, mysql.ErrInvalidConn)
	assert.True(t, brace.IsTransient(err))
	assert.True(t, brace.IsTransient(driver.ErrBadConn))
}
