package bracesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

func TestATransactionIsOneCallThatMayOutlastTheTimeout(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.delays["write"], w.delays["commit"] = 900*time.Millisecond, 900*time.Millisecond
		tx, err := w.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		w.d.Breaker().ForceOpen()
		for range 5 {
			require.NoError(t, exec(t.Context(), tx, "write"))
			require.NoError(t, tx.QueryRow("read").Scan(new(int)))
		}
		assert.Equal(t, 2, w.permits())
		require.NoError(t, tx.Commit())
		assert.EqualValues(t, 1, w.d.Stats().Calls)
		assert.Zero(t, w.d.Stats().Failures)
	})
}

func TestLongTransactionsAreNoSignOfOverload(t *testing.T) {
	onWrapped(t, brace.Config{Timeout: time.Second}, func(t *testing.T, w wrapped) {
		work := func(length time.Duration) {
			tx, err := w.Begin()
			if assert.NoError(t, err) {
				time.Sleep(length)
				assert.NoError(t, tx.Commit())
			}
		}
		for range 50 {
			work(time.Millisecond)
		}
		for range 5 {
			work(800 * time.Millisecond)
			var workers sync.WaitGroup
			for range 20 {
				workers.Go(func() { work(1500 * time.Millisecond) })
			}
			workers.Wait()
			require.Zero(t, w.d.Stats().AdaptiveLimit.Limit)
		}
	})
}

func TestEachStepOfATransactionHasTheTimeout(t *testing.T) {
	for step, run := range map[string]func(*sql.Tx) error{
		"write":  func(tx *sql.Tx) error { defer tx.Rollback(); return exec(context.Background(), tx, "write") }, //nolint:errcheck // It only tidies up.
		"next":   func(tx *sql.Tx) error { defer tx.Rollback(); return tx.QueryRow("read").Scan(new(int)) },      //nolint:errcheck // It only tidies up.
		"commit": (*sql.Tx).Commit,
	} {
		onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
			w.delays[step] = time.Hour
			tx, err := w.Begin()
			require.NoError(t, err)
			start := time.Now()
			err = run(tx)
			assert.Equal(t, time.Second, time.Since(start), step)
			assert.ErrorIs(t, err, brace.ErrTimeout, step)
			assert.NotErrorIs(t, err, context.Canceled, step)
			assert.EqualValues(t, 1, w.d.Stats().Failures, step)
			if step == "commit" {
				assert.ErrorIs(t, err, bracesql.ErrCommitUnknown)
			}
		})
	}
}

func TestTheWaitToBeginTakesNoTimeFromATransactionsStatements(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.delays["connect"], w.delays["write"], w.delays["commit"] = 990*time.Millisecond, time.Second/2, time.Second/2
		tx, err := w.Begin()
		require.NoError(t, err)
		assert.NoError(t, exec(t.Context(), tx, "write"))
		assert.NoError(t, tx.Commit())
	})
}

func TestBeginIsRetriedAndNothingAfterItIs(t *testing.T) {
	onWrapped(t, brace.Config{Idempotent: true}, func(t *testing.T, w wrapped) {
		w.fail("begin", io.ErrUnexpectedEOF)
		tx, err := w.Begin()
		require.NoError(t, err)
		for _, fault := range []error{errConflict, errReadOnly, io.ErrUnexpectedEOF} {
			w.fail("write", fault)
			assert.Equal(t, fault, exec(t.Context(), tx, "write"))
		}
		w.fail("commit", errConflict)
		assert.Equal(t, errConflict, tx.Commit())
		assert.Len(t, w.ran("write"), 3)
		assert.Len(t, w.ran("commit"), 1)
	})
}

func TestABeginThatHangsTimesOut(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.delays["begin"] = time.Hour
		_, err := w.Begin()
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.NotErrorIs(t, err, context.Canceled)
		assert.True(t, brace.NotSent(err))
	})
}

func TestACancelledTransactionIsRolledBackAndFreesAllThatItHeld(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := w.BeginTx(ctx, nil)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		cancel()
		synctest.Wait()
		assert.Len(t, w.ran("rollback"), 1)
		assert.Zero(t, w.open, "this driver cannot tell whether the connection is still good")
		assert.Zero(t, w.d.Stats().Failures)
	})
}

// Drivers close a connection to cancel a statement, so whatever follows on it fails.
func TestAConnectionThatACallersCancellingBrokeIsNoFailure(t *testing.T) {
	cancelSlow := func(t *testing.T, w wrapped, on execer) {
		w.delays["slow"] = time.Minute
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		require.Equal(t, context.Canceled, exec(ctx, on, "slow"))
	}
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		tx, err := w.Begin()
		require.NoError(t, err)
		cancelSlow(t, w, tx)
		w.fail("rollback", driver.ErrBadConn)
		assert.Equal(t, driver.ErrBadConn, tx.Rollback())

		session, err := w.Conn(t.Context())
		require.NoError(t, err)
		cancelSlow(t, w, session)
		w.fail("unlock", driver.ErrBadConn)
		assert.Equal(t, driver.ErrBadConn, exec(t.Context(), session, "unlock"))
		assert.Zero(t, w.d.Stats().Failures)

		cancelSlow(t, w, w)
		w.fail("write", driver.ErrBadConn)
		assert.ErrorIs(t, exec(t.Context(), w, "write"), brace.ErrOutcomeUnknown, "the next borrower is not excused")
	})
}

func TestTransactOnAWrappedDBCountsOnce(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.fail("write", errConflict, errReadOnly)
		require.NoError(t, bracesql.Transact(t.Context(), w.d, w.DB, nil, func(ctx context.Context, tx *sql.Tx) error {
			return exec(ctx, tx, "write")
		}))
		assert.Equal(t, []int{1, 1, 2}, w.ran("write"))
		assert.EqualValues(t, 1, w.d.Stats().Calls)
		assert.EqualValues(t, 3, w.d.Stats().Attempts)
	})
}

func TestAStatementBesideTransactsIsNotTakenForIdempotent(t *testing.T) {
	onWrapped(t, brace.Config{}, func(t *testing.T, w wrapped) {
		w.fail("audit", io.ErrUnexpectedEOF, errConflict)
		for _, want := range []error{brace.ErrOutcomeUnknown, errConflict} {
			assert.NoError(t, bracesql.Transact(t.Context(), w.d, w.DB, nil, func(ctx context.Context, _ *sql.Tx) error {
				assert.ErrorIs(t, exec(ctx, w, "audit"), want)
				return nil
			}))
		}
		assert.Len(t, w.ran("audit"), 2)
	})
}

func TestASessionKeepsItsConnectionAndRepeatsNothingAfterItsFirstStatement(t *testing.T) {
	onWrapped(t, brace.Config{Idempotent: true}, func(t *testing.T, w wrapped) {
		session, err := w.Conn(t.Context())
		require.NoError(t, err)
		defer session.Close()
		require.NoError(t, exec(t.Context(), session, "write"))
		require.NoError(t, exec(t.Context(), w, "write"))
		w.fail("write", errConflict)
		assert.Equal(t, errConflict, exec(t.Context(), session, "write"))
		require.NoError(t, exec(t.Context(), session, "write"))
		assert.Equal(t, []int{1, 2, 1, 1}, w.ran("write"))
		assert.EqualValues(t, 4, w.d.Stats().Calls)
	})
}

func TestASessionReturnsTheErrorOfAContextThatHasEndedAsItIs(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		session, err := w.Conn(t.Context())
		require.NoError(t, err)
		defer session.Close()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, context.Canceled, exec(ctx, session, "write"))
	})
}

func TestASessionThatCouldNotUnlockDoesNotGoBackToThePool(t *testing.T) {
	onWrapped(t, brace.Config{}, func(t *testing.T, w wrapped) {
		session, err := w.Conn(t.Context())
		require.NoError(t, err)
		require.NoError(t, exec(t.Context(), session, "lock"))
		w.d.Breaker().ForceOpen()
		require.ErrorIs(t, exec(t.Context(), session, "unlock"), brace.ErrBreakerOpen)
		require.NoError(t, session.Close())
		assert.Zero(t, w.open)
	})
}
