package integration_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/integration/internal/servers"
)

func TestAnUpdateThatWaitsForALockPastItsTimeoutDebitsOnce(t *testing.T) {
	db, err := sql.Open("mysql", servers.MariaDB(t))
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec("CREATE TABLE accounts (id INT PRIMARY KEY, balance INT) SELECT 1 AS id, 1000 AS balance")
	require.NoError(t, err)
	balance := func(q interface {
		QueryRow(string, ...any) *sql.Row
	}) (n int) {
		require.NoError(t, q.QueryRow("SELECT balance FROM accounts WHERE id = 1 FOR UPDATE").Scan(&n))
		return n
	}
	lock, err := db.Begin()
	require.NoError(t, err)
	require.Equal(t, 1000, balance(lock))
	unlocked := make(chan error)
	time.AfterFunc(850*time.Millisecond, func() { unlocked <- lock.Commit() })

	d, err := brace.New(brace.Config{Name: "accounts", Timeout: 300 * time.Millisecond})
	require.NoError(t, err)
	err = d.Do(t.Context(), func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, "UPDATE accounts SET balance = balance - 100 WHERE id = 1")
		return err
	})
	require.NoError(t, <-unlocked)

	assert.ErrorIs(t, err, brace.ErrOutcomeUnknown)
	assert.False(t, brace.NotSent(err))
	assert.EqualValues(t, 1, d.Stats().Attempts)
	assert.Equal(t, 900, balance(db), "the server ran it after its client had left")
}
