package bracepg_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestMissesAndWrongStatementsAreNeitherRetriedNorFailures(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		c.db.exec("CREATE TABLE users AS SELECT 1 AS id; ALTER TABLE users ADD PRIMARY KEY (id)")
		d := newDependency(t, brace.Config{})
		ask := func(query string) error {
			return d.Do(t.Context(), func(ctx context.Context) error {
				_, err := c.number(ctx, query)
				return err
			})
		}
		for range 25 {
			require.ErrorIs(t, ask("SELECT id FROM users WHERE id = 2"), sql.ErrNoRows)
		}
		for _, query := range []string{
			"INSERT INTO users VALUES (1)", "INSERT INTO users VALUES (NULL)", "SELEKT 1", "SELECT 1 FROM nowhere",
			"SELECT nothing FROM users", "SELECT 1/0", "SELECT 'one'::int", "SELECT (VALUES (1), (2))", raising("P0001"),
		} {
			for range 25 {
				var reply interface{ SQLState() string }
				require.ErrorAs(t, ask(query), &reply, query)
			}
		}
		stats := d.Stats()
		assert.Equal(t, stats.Calls, stats.Attempts)
		assert.Zero(t, stats.Failures)
		assert.Zero(t, stats.StateChanges)
	})
}

func TestOutsideATransactionAConflictIsRetriedForFree(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		d := newDependency(t, brace.Config{Retry: quickRetries})
		budget := d.Stats().BudgetLeft
		for range 20 {
			require.Error(t, d.Do(t.Context(), func(ctx context.Context) error { return c.exec(ctx, raising("40001")) }))
		}
		assert.EqualValues(t, 60, d.Stats().Attempts)
		assert.Zero(t, d.Stats().Failures)
		assert.GreaterOrEqual(t, d.Stats().BudgetLeft, budget)
	})
}

func TestAnUnwellServerIsATransientFailure(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		for _, code := range []string{"53300", "57014", "57P03", "08006"} {
			retry := quickRetries
			retry.RetryIf = brace.IsTransient
			d := newDependency(t, brace.Config{Retry: retry})
			err := d.Do(t.Context(), func(ctx context.Context) error { return c.exec(ctx, raising(code)) })
			require.ErrorIs(t, err, brace.ErrRetriesExhausted, code)
			assert.EqualValues(t, 1, d.Stats().Failures, code)
		}
	})
}

// lib/pq reports a cancelled context as the server's 57014, as if it were a statement timeout.
func TestACancelledStatementIsNoFailure(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		d := newDependency(t, brace.Config{Timeout: time.Minute})
		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(200*time.Millisecond, cancel).Stop()
		require.Error(t, d.Do(ctx, func(ctx context.Context) error { return c.exec(ctx, "SELECT pg_sleep(5)") }))
		assert.Zero(t, d.Stats().Retries)
		assert.Zero(t, d.Stats().Failures)
	})
}
