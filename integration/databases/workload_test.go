package databases_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// A transcript is all that a program can see of a workload.
type transcript struct {
	server
	t     *testing.T
	lines []string
}

func (tr *transcript) note(step string, err error, values ...any) {
	tr.lines = append(tr.lines, fmt.Sprintf("%s: %#v, %T %v", step, values, err, err))
}

type querier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

func (tr *transcript) exec(on querier, query string, args ...any) {
	result, err := on.ExecContext(tr.t.Context(), tr.bind(query), args...)
	tr.result(query, result, err)
}

func (tr *transcript) result(step string, result sql.Result, err error) {
	if tr.note(step, err); err != nil {
		return
	}
	affected, err := result.RowsAffected()
	tr.note("affected", err, affected)
	id, err := result.LastInsertId()
	tr.note("id", err, id)
}

func (tr *transcript) query(on querier, query string, args ...any) {
	rows, err := on.QueryContext(tr.t.Context(), tr.bind(query), args...)
	tr.rows(query, rows, err)
}

func (tr *transcript) rows(step string, rows *sql.Rows, err error) {
	if tr.note(step, err); err != nil {
		return
	}
	defer rows.Close()
	for more := true; more; more = rows.NextResultSet() {
		columns, err := rows.ColumnTypes()
		require.NoError(tr.t, err)
		values, dest := make([]any, len(columns)), make([]any, len(columns))
		for i, c := range columns {
			tr.note("column", nil, c.Name(), c.DatabaseTypeName(), fmt.Sprint(c.ScanType()),
				fmt.Sprint(c.Length()), fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()))
			dest[i] = &values[i]
		}
		for rows.Next() {
			tr.note("row", rows.Scan(dest...), values...)
		}
	}
	tr.note("end", rows.Err())
}

// assertSameTranscripts runs workload through a plain DB, and through a wrapped one on another database.
func assertSameTranscripts(t *testing.T, s server, workload func(*transcript, *sql.DB)) {
	d := dependency(t, brace.Config{})
	run := func(prepare func(*sql.DB) *sql.DB) []string {
		name := s.create(t)
		pool, tr := open(t, s.driver, s.dsn(s.address, name)), &transcript{server: s, t: t}
		workload(tr, prepare(pool))
		assert.Zero(t, pool.Stats().InUse)
		return strings.Split(strings.ReplaceAll(strings.Join(tr.lines, "\n"), name, "db"), "\n")
	}
	plain := run(func(pool *sql.DB) *sql.DB { return pool })
	assert.Equal(t, plain, run(func(pool *sql.DB) *sql.DB { return wrap(t, d, pool) }))
	assert.Greater(t, len(plain), 5)

	stats := d.Stats()
	assert.NotZero(t, stats.Calls)
	assert.Equal(t, stats.Calls, stats.Attempts)
	assert.Zero(t, stats.Failures)
	assert.Zero(t, stats.AdaptiveLimit.InUse)
}

func TestAWorkloadGivesTheSameRowsAndErrorsAsWithoutTheWrapper(t *testing.T) {
	onAllServers(t, func(t *testing.T, s server) {
		for name, workload := range map[string]func(*transcript, *sql.DB){
			"statements": statements, "prepared": preparedStatements, "transactions": transactions,
			"sessions": sessions, "the driver's own": driversOwn, "sqlx": sqlxWorkload,
		} {
			t.Run(name, func(t *testing.T) {
				assertSameTranscripts(t, s, func(tr *transcript, db *sql.DB) {
					mustExec(t, db, createItems, "INSERT INTO items (id, name) VALUES (1, 'pen'), (2, 'ink')")
					workload(tr, db)
					tr.query(db, "SELECT * FROM items ORDER BY id")
				})
			})
		}
		if s.driver == "mysql" || s.driver == "pgx" {
			t.Run("GORM", func(t *testing.T) { assertSameTranscripts(t, s, gormWorkload) })
		}
	})
}

const (
	createItems = "CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20) NOT NULL, price DECIMAL(8, 2), added TIMESTAMP NULL)"
	insertItem  = "INSERT INTO items (id, name) VALUES (?, ?)"
)

func statements(tr *transcript, db *sql.DB) {
	tr.note("ping", db.Ping(), fmt.Sprintf("%T", db.Driver()))
	name := "cap"
	tr.exec(db, "INSERT INTO items VALUES (?, ?, ?, ?)", uint8(3), &name, sql.NullFloat64{Float64: 1.5, Valid: true},
		time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC))
	for id := 10; id < 500; id++ {
		tr.exec(db, insertItem, id, strings.Repeat("x", id%20))
	}
	for range 15 {
		tr.exec(db, insertItem, 1, "a duplicate")
		tr.exec(db, insertItem, 4, nil)
		tr.exec(db, "INSERT INTO items (id) VALUES (5)")
		tr.exec(db, insertItem, 6)
		tr.exec(db, insertItem, 7, "nib", "one too many")
		tr.exec(db, "UPDATE items SET id = ?", struct{}{})
		tr.exec(db, "SELEKT")
		tr.query(db, "SELECT * FROM nowhere")
		tr.note("no rows", db.QueryRow("SELECT id FROM items WHERE id = 0").Scan(new(int)))
		tr.note("a wrong destination", db.QueryRow("SELECT name FROM items WHERE id = 1").Scan(new(int)))
	}
	tr.query(db, "SELECT id, name FROM items WHERE id > ? ORDER BY id", 2)
	tr.query(db, "SELECT 1 AS a; SELECT 'two' AS b, 3 AS c")
	tr.query(db, "SELECT 1 / (400 - id) AS q FROM items ORDER BY id")
	tr.query(db, "INSERT INTO items (id, name) VALUES (8, 'nib') RETURNING id")

	rows, err := db.Query("SELECT name FROM items ORDER BY id")
	require.NoError(tr.t, err)
	var raw sql.RawBytes
	require.True(tr.t, rows.Next())
	require.NoError(tr.t, rows.Scan(&raw))
	tr.query(db, "SELECT count(*) FROM items")
	tr.note("left early", nil, string(raw))
	tr.note("closed", rows.Close())

	cancelled, cancel := context.WithCancel(tr.t.Context())
	cancel()
	_, err = db.ExecContext(cancelled, "DELETE FROM items")
	tr.note("cancelled", err)
}

func preparedStatements(tr *transcript, db *sql.DB) {
	_, err := db.Prepare("SELECT * FROM nowhere")
	tr.note("a wrong statement", err)
	insert, err := db.Prepare(tr.bind(insertItem))
	require.NoError(tr.t, err)
	read, err := db.Prepare("SELECT * FROM items ORDER BY id")
	require.NoError(tr.t, err)
	defer read.Close()
	for _, args := range [][]any{{3, "cap"}, {3, "cap"}, {4}, {4, "nib"}} {
		result, err := insert.Exec(args...)
		tr.result("insert", result, err)
	}
	first, err := read.Query()
	require.NoError(tr.t, err)
	second, err := read.Query()
	tr.rows("beside open rows", second, err)
	tr.rows("the open rows", first, nil)

	for id := 5; id < 8; id++ {
		tx, err := db.Begin()
		require.NoError(tr.t, err)
		result, err := tx.Stmt(insert).Exec(id, "in a transaction")
		tr.result("insert", result, err)
		tr.note("commit", tx.Commit())
	}
	tr.note("close", insert.Close())
	_, err = insert.Exec(9, "too late")
	tr.note("closed", err)
}

func transactions(tr *transcript, db *sql.DB) {
	for i, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback} {
		tx, err := db.BeginTx(tr.t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable})
		require.NoError(tr.t, err)
		tr.exec(tx, insertItem, 10+i, "kept or not")
		tr.exec(tx, "SAVEPOINT mark")
		tr.exec(tx, insertItem, 1, "a duplicate")
		tr.exec(tx, "ROLLBACK TO SAVEPOINT mark")
		tr.query(tx, "SELECT id FROM items ORDER BY id")
		tr.note("end", end(tx))
		tr.note("again", end(tx))
	}
	tx, err := db.Begin()
	require.NoError(tr.t, err)
	tr.exec(tx, insertItem, 1, "a duplicate")
	tr.note("commit after an error", tx.Commit())

	tx, err = db.BeginTx(tr.t.Context(), &sql.TxOptions{Isolation: sql.LevelLinearizable})
	if tr.note("an unknown level", err); err == nil {
		tr.note("rollback", tx.Rollback())
	}
}

func sessions(tr *transcript, db *sql.DB) {
	var sessions []*sql.Conn
	for n := range 3 {
		session, err := db.Conn(tr.t.Context())
		require.NoError(tr.t, err)
		tr.exec(session, "CREATE TEMPORARY TABLE mine (n INT)")
		tr.exec(session, "INSERT INTO mine VALUES (?)", n)
		sessions = append(sessions, session)
	}
	for _, session := range sessions {
		read, err := session.PrepareContext(tr.t.Context(), "SELECT n FROM mine ORDER BY n")
		require.NoError(tr.t, err)
		tx, err := session.BeginTx(tr.t.Context(), nil)
		require.NoError(tr.t, err)
		tr.exec(tx, "INSERT INTO mine VALUES (9)")
		tr.note("commit", tx.Commit())
		tr.exec(session, "SELEKT")
		rows, err := read.Query()
		tr.rows("mine", rows, err)
		tr.note("close", read.Close(), session.Close())
	}
}

func driversOwn(tr *transcript, db *sql.DB) {
	switch tr.driver {
	case "pgx":
		tr.query(db, "SELECT name FROM items WHERE id = ANY(?) ORDER BY id", []int32{1, 2})
		tr.query(db, "SELECT name FROM items WHERE id = @id", pgx.NamedArgs{"id": 2})
		tr.query(db, "SELECT ?::text", pgx.QueryExecModeSimpleProtocol, "simple")
	case "postgres":
		tr.query(db, "SELECT name FROM items WHERE id = ANY(?) ORDER BY id", pq.Array([]int32{1, 2}))
		tx, err := db.Begin()
		require.NoError(tr.t, err)
		load, err := tx.Prepare("COPY items (id, name) FROM STDIN")
		require.NoError(tr.t, err)
		for _, row := range [][]any{{3, "cap"}, {4, "nib"}, {}} {
			result, err := load.Exec(row...)
			tr.result("copy", result, err)
		}
		tr.note("copied", load.Close(), tx.Commit())
	case "mysql":
		tr.query(db, "SELECT ? AS big", uint64(1<<63+1))
		tr.exec(db, "CREATE PROCEDURE report(n INT) BEGIN SELECT n; SELECT name FROM items ORDER BY id; END")
		tr.query(db, "CALL report(?)", 7)
	case "sqlite":
		tr.query(db, "SELECT name FROM items WHERE id = :id", sql.Named("id", 2))
	}
}
