package bracepg_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/internal/wiretest"
)

var (
	errSoldOut   = errors.New("sold out")
	quickRetries = brace.RetryConfig{BaseDelay: time.Millisecond, MaxDelay: time.Millisecond}
)

func insertOrder(ctx context.Context, tx session) error {
	return tx.exec(ctx, "INSERT INTO ledger VALUES ('order', 'paid')")
}

// orderThen inserts an order, and returns what step does.
func orderThen(step txFunc) txFunc {
	return func(ctx context.Context, tx session) error {
		if err := insertOrder(ctx, tx); err != nil {
			return fmt.Errorf("insert: %w", err)
		}
		return step(ctx, tx)
	}
}

func failWith(err error) txFunc { return func(context.Context, session) error { return err } }

func statement(query string) txFunc {
	return func(ctx context.Context, tx session) error { return tx.exec(ctx, query) }
}

func raising(code string) string {
	return "DO $$ BEGIN RAISE EXCEPTION USING ERRCODE = '" + code + "'; END $$"
}

// firstTime runs step in the first attempt only.
func firstTime(step txFunc) txFunc {
	return func(ctx context.Context, tx session) error {
		if brace.Attempt(ctx) > 1 {
			return nil
		}
		return step(ctx, tx)
	}
}

// atCommit has COMMIT run body, in PL/pgSQL, for each new row of the ledger.
func (db database) atCommit(body string) {
	db.exec("CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN " + body + "; RETURN NULL; END $$")
	db.exec("CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON ledger INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit()")
}

func TestContendedTransactionsCommitWithTheDefaults(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		c.db.exec("CREATE TABLE counter AS SELECT 0 AS n")
		d := newDependency(t, brace.Config{})
		budget := d.Stats().BudgetLeft
		var commits atomic.Int32
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				for range 10 {
					err := c.transact(t.Context(), d, func(ctx context.Context, tx session) error {
						n, err := tx.number(ctx, "SELECT n FROM counter")
						if err != nil {
							return err
						}
						return tx.exec(ctx, "UPDATE counter SET n = "+strconv.Itoa(n+1))
					})
					if err == nil {
						commits.Add(1)
					} else {
						t.Log(err)
					}
				}
			})
		}
		callers.Wait()

		t.Logf("%d of 200 committed, in %d attempts", commits.Load(), c.runs())
		assert.GreaterOrEqual(t, int(commits.Load()), 198)
		assert.Equal(t, []string{fmt.Sprint(commits.Load())}, c.db.column("SELECT n::text FROM counter"))
		assert.Greater(t, c.runs(), 200, "there were no conflicts")
		assert.GreaterOrEqual(t, d.Stats().BudgetLeft, budget)
		assert.Zero(t, d.Stats().StateChanges)
	})
}

func TestAConflictGetsTenAttemptsUnlessMaxAttemptsIsSet(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		for maxAttempts, want := range map[int]int{0: 10, 3: 3, 12: 12} {
			retry := quickRetries
			retry.MaxAttempts = maxAttempts
			d, before := newDependency(t, brace.Config{Retry: retry}), c.runs()
			err := c.transact(t.Context(), d, orderThen(statement(raising("40P01"))))
			require.ErrorIs(t, err, brace.ErrRetriesExhausted)
			assert.Equal(t, want, c.runs()-before)
			assert.Zero(t, d.Stats().Failures)
		}
		assert.Empty(t, c.db.ledger())
	})
}

func TestAConflictAtCommitIsRetried(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		c.db.exec("CREATE SEQUENCE commits")
		c.db.atCommit("IF nextval('commits') < 5 THEN RAISE serialization_failure; END IF")
		require.NoError(t, c.transact(t.Context(), newDependency(t, brace.Config{Retry: quickRetries}), insertOrder))
		assert.Equal(t, 5, c.runs())
		assert.Len(t, c.db.ledger(), 1)
	})
}

func TestAConnectionCutBeforeCommitIsRetried(t *testing.T) {
	for name, cut := range map[string]func(*wiretest.Proxy){
		"BEGIN is lost":           func(w *wiretest.Proxy) { w.CutBefore("begin") },
		"a statement is lost":     func(w *wiretest.Proxy) { w.CutBefore("insert") },
		"its reply is lost":       func(w *wiretest.Proxy) { w.CutAfter("insert") },
		"a later reply is lost":   func(w *wiretest.Proxy) { w.CutAfter("select 42") },
		"the handshake is broken": func(w *wiretest.Proxy) { w.CutAfter("search_path") },
	} {
		t.Run(name, func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, c *driverClient) {
				cut(c.wire)
				require.NoError(t, c.transact(t.Context(), newDependency(t, brace.Config{}), orderThen(statement("SELECT 42"))))
				assert.Equal(t, 1, c.wire.Cuts(), "nothing was cut")
				assert.Len(t, c.db.ledger(), 1)
			})
		})
	}
}

func TestAConnectionLostAfterTheLastStatementIsRetried(t *testing.T) {
	for name, lose := range map[string]func(*driverClient) txFunc{
		"it is cut": func(c *driverClient) txFunc {
			return func(context.Context, session) error { c.wire.CutBefore(""); return nil }
		},
		"the session is ended": func(c *driverClient) txFunc {
			return func(ctx context.Context, tx session) error {
				pid, err := tx.number(ctx, "SELECT pg_backend_pid()")
				c.db.exec(fmt.Sprintf("SELECT pg_terminate_backend(%d, 20000)", pid))
				return err
			}
		},
		"fn ignores the error": func(c *driverClient) txFunc {
			return func(ctx context.Context, tx session) error {
				c.wire.CutAfter("select 42")
				_ = tx.exec(ctx, "SELECT 42")
				return nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, c *driverClient) {
				require.NoError(t, c.transact(t.Context(), newDependency(t, brace.Config{}), orderThen(firstTime(lose(c)))))
				assert.Equal(t, 2, c.runs())
				assert.Len(t, c.db.ledger(), 1)
			})
		})
	}
}

// database/sql closes such rows when it commits.
func TestRowsLeftOpenAreNotTakenForALostConnection(t *testing.T) {
	for _, driver := range []string{"pgx", "postgres"} {
		db := newDatabase(t)
		pool, err := sql.Open(driver, db.url)
		require.NoError(t, err)
		d := newDependency(t, brace.Config{})
		for query, args := range map[string][]any{
			"INSERT INTO ledger VALUES ('first', 'paid') RETURNING 1":    nil,
			"INSERT INTO ledger VALUES ($1, 'paid') RETURNING 'a', 2, 3": {"second"},
		} {
			assert.NoError(t, bracesql.Transact(t.Context(), d, pool, nil, func(ctx context.Context, tx *sql.Tx) error {
				return tx.QueryRowContext(ctx, query, args...).Err()
			}), driver)
		}
		assert.EqualValues(t, 2, d.Stats().Attempts, driver)
		assert.Len(t, db.ledger(), 2, driver)
		require.NoError(t, pool.Close())
	}
}

func TestASessionEndedByTheServerIsRetried(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		fn := orderThen(firstTime(statement("SELECT pg_terminate_backend(pg_backend_pid())")))
		require.NoError(t, c.transact(t.Context(), newDependency(t, brace.Config{}), fn))
		assert.Equal(t, 2, c.runs())
		assert.Len(t, c.db.ledger(), 1)
	})
}

func TestATimeoutBeforeCommitIsRetried(t *testing.T) {
	for name, slow := range map[string]txFunc{
		"in a statement": statement("SELECT pg_sleep(30)"),
		"after the last": func(ctx context.Context, _ session) error { <-ctx.Done(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachDriver(t, func(t *testing.T, c *driverClient) {
				t.Parallel()
				d := newDependency(t, brace.Config{Timeout: time.Second})
				require.NoError(t, c.transact(t.Context(), d, orderThen(firstTime(slow))))
				assert.NotZero(t, d.Stats().Timeouts)
				assert.Len(t, c.db.ledger(), 1)
			})
		})
	}
}

func TestNothingRunsATransactionAgainAfterALostCommitReply(t *testing.T) {
	always := quickRetries
	always.RetryIf, always.Persistent = func(error) bool { return true }, true
	for name, policy := range map[string]func(*testing.T) brace.Policy{
		"the defaults": func(t *testing.T) brace.Policy { return newDependency(t, brace.Config{}) },
		"RetryIf":      func(t *testing.T) brace.Policy { return newDependency(t, brace.Config{Retry: always}) },
		"Classify": func(t *testing.T) brace.Policy {
			return newDependency(t, brace.Config{Retry: quickRetries, Classify: func(err error) error {
				return brace.Mark(err, brace.Verdict{Retry: brace.Retryable, NotSent: true})
			}})
		},
		"a policy that ignores marks and hides errors": func(*testing.T) brace.Policy {
			return brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
				_, _ = fn(ctx), fn(ctx)
				return errors.New("gave up")
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, c *driverClient) {
				c.wire.CutAfter("commit")
				err := brace.NewRetry(always).Do(t.Context(), func(ctx context.Context) error {
					return c.transact(ctx, policy(t), insertOrder)
				})
				require.ErrorIs(t, err, bracepg.ErrCommitUnknown)
				assert.False(t, brace.NotSent(err))
				assert.Equal(t, 1, c.runs())
				assert.Len(t, c.db.ledger(), 1)
			})
		})
	}
}

func TestACommitWithNoClearAnswerIsUnknown(t *testing.T) {
	for name, fault := range map[string]func(*driverClient){
		"it never arrives":   func(c *driverClient) { c.wire.CutBefore("commit") },
		"the server says so": func(c *driverClient) { c.db.atCommit("RAISE statement_completion_unknown") },
		"the session is ended": func(c *driverClient) {
			c.db.atCommit("PERFORM pg_terminate_backend(pg_backend_pid())")
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, c *driverClient) {
				fault(c)
				d := newDependency(t, brace.Config{})
				require.ErrorIs(t, c.transact(t.Context(), d, insertOrder), bracepg.ErrCommitUnknown)
				assert.Equal(t, 1, c.runs())
				assert.EqualValues(t, 1, d.Stats().Failures)
			})
		})
	}
}

func TestATimeoutDuringCommitIsUnknown(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		t.Parallel()
		c.db.atCommit("PERFORM pg_sleep(30)")
		err := c.transact(t.Context(), newDependency(t, brace.Config{Timeout: time.Second}), insertOrder)
		require.ErrorIs(t, err, bracepg.ErrCommitUnknown)
		assert.ErrorIs(t, err, brace.ErrTimeout)
	})
}

func TestACommitByFnIsNeverRepeated(t *testing.T) {
	commit := orderThen(func(ctx context.Context, tx session) error { return tx.commit(ctx) })
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		d := newDependency(t, brace.Config{})
		require.ErrorContains(t, c.transact(t.Context(), d, commit), "leave it to Transact")
		c.wire.CutAfter("commit")
		require.ErrorIs(t, c.transact(t.Context(), d, commit), bracepg.ErrCommitUnknown)
		assert.Len(t, c.db.ledger(), 2)
	})
}

func TestAnAnswerOrAnApplicationsErrorRollsBackAndIsNoFailure(t *testing.T) {
	reset := &net.OpError{Op: "read", Err: syscall.ECONNRESET}
	for name, step := range map[string]txFunc{
		"its own error":              failWith(errSoldOut),
		"another connection's error": failWith(reset),
		"another call's timeout":     failWith(context.DeadlineExceeded),
		"no rows":                    failWith(sql.ErrNoRows),
		"a nested call that gave up": func(ctx context.Context, _ session) error {
			return brace.NewRetry(quickRetries).Do(ctx, func(context.Context) error { return reset })
		},
		"a wrong statement": statement("INSERT INTO ledger VALUES (NULL, NULL)"),
		"a wrong statement joined with its own error": func(ctx context.Context, tx session) error {
			return fmt.Errorf("%w: %w", errSoldOut, tx.exec(ctx, "SELECT 1/0"))
		},
		"a wrong statement that it ignores": func(ctx context.Context, tx session) error {
			_ = tx.exec(ctx, "SELECT 1/0")
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDriver(t, func(t *testing.T, c *driverClient) {
				d := newDependency(t, brace.Config{})
				err := c.transact(t.Context(), d, orderThen(step))
				require.Error(t, err)
				assert.NotErrorIs(t, err, bracepg.ErrCommitUnknown)
				assert.Equal(t, 1, c.runs())
				assert.Zero(t, d.Stats().Failures)
				assert.Empty(t, c.db.ledger())
			})
		})
	}
}

func TestAnApplicationsErrorComesBackAsItWasEvenIfTheRollbackFails(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		d := newDependency(t, brace.Config{})
		assert.Same(t, errSoldOut, c.transact(t.Context(), d, orderThen(failWith(errSoldOut))))
		c.wire.CutBefore("rollback")
		assert.Same(t, errSoldOut, c.transact(t.Context(), d, orderThen(failWith(errSoldOut))))
		assert.Equal(t, 2, c.runs())
		assert.Empty(t, c.db.ledger())
	})
}

func TestAConstraintThatFailsAtCommitIsAnAnswer(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		c.db.atCommit("RAISE check_violation")
		d := newDependency(t, brace.Config{})
		err := c.transact(t.Context(), d, insertOrder)
		require.ErrorContains(t, err, "check_violation")
		assert.NotErrorIs(t, err, bracepg.ErrCommitUnknown)
		assert.Equal(t, 1, c.runs())
		assert.Zero(t, d.Stats().Failures)
	})
}

func TestAPanicRollsBack(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		assert.PanicsWithValue(t, "bug", func() {
			// With no timeout, no context ends and rolls back on Transact's behalf.
			_ = c.transact(t.Context(), brace.Chain(), orderThen(func(context.Context, session) error { panic("bug") }))
		})
		assert.Zero(t, c.inUse())
		assert.Empty(t, c.db.ledger())
	})
}

func TestAtMostOnceRunsFnOnce(t *testing.T) {
	onEachDriver(t, func(t *testing.T, c *driverClient) {
		c.wire.CutBefore("begin")
		d := newDependency(t, brace.Config{Retry: quickRetries})
		require.ErrorContains(t, c.transact(brace.AtMostOnce(t.Context()), d, statement(raising("40001"))), "40001")
		assert.Equal(t, 1, c.runs())
	})
}
