package bracesql_test

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

// These tests script the driver, to reach orders of events that a server gives
// only by chance. contrib/bracepg runs Transact on PostgreSQL with real drivers.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type serverError string

func (e serverError) Error() string    { return "SQLSTATE " + string(e) }
func (e serverError) SQLState() string { return string(e) }

var (
	errSoldOut  = errors.New("sold out")
	errConflict = serverError("40001")
	errShutdown = serverError("57P01")
)

// A script is a driver, its connection and its transaction. It fails as told.
type script struct {
	begin, commit, rollback error
	commits                 int
}

func (s *script) Connect(context.Context) (driver.Conn, error) { return s, nil }
func (s *script) Driver() driver.Driver                        { return nil }
func (s *script) Prepare(string) (driver.Stmt, error)          { return nil, errors.ErrUnsupported }
func (s *script) Close() error                                 { return nil }
func (s *script) Begin() (driver.Tx, error)                    { return s, s.begin }
func (s *script) Commit() error                                { s.commits++; return s.commit }
func (s *script) Rollback() error                              { return s.rollback }

func (s *script) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), nil
}

// transact runs a transaction whose fn returns what work does, and counts the runs.
func (s *script) transact(ctx context.Context, p brace.Policy, work func(context.Context) error) (runs int, err error) {
	db := sql.OpenDB(s)
	defer db.Close()
	err = bracesql.Transact(ctx, p, db, nil, func(ctx context.Context, _ *sql.Tx) error {
		runs++
		return work(ctx)
	})
	return runs, err
}

func returning(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func dependency(t *testing.T, cfg brace.Config) *brace.Dependency {
	cfg.Name = "db"
	d, err := brace.New(cfg)
	require.NoError(t, err)
	return d
}

func TestHowATransactionEndsDecidesWhetherItRunsAgain(t *testing.T) {
	errInvalidConn := errors.New("invalid connection")
	for name, c := range map[string]struct {
		script
		fn       error
		runs     int
		failures uint64
		unknown  bool
	}{
		"a conflict":                        {fn: errConflict, runs: 10},
		"a conflict at COMMIT":              {script: script{commit: errConflict}, runs: 10},
		"a conflict that fn calls final":    {fn: brace.Permanent(errConflict), runs: 1},
		"a shutdown":                        {fn: errShutdown, runs: 3, failures: 1},
		"a shutdown that fn calls final":    {fn: brace.NoRetry(errShutdown), runs: 1, failures: 1},
		"a shutdown at COMMIT":              {script: script{commit: errShutdown}, runs: 1, failures: 1, unknown: true},
		"a bad connection":                  {fn: driver.ErrBadConn, runs: 3, failures: 1},
		"a bad connection at COMMIT":        {script: script{commit: driver.ErrBadConn}, runs: 1, failures: 1, unknown: true},
		"a driver's own word for it":        {script: script{rollback: errInvalidConn}, fn: errInvalidConn, runs: 3, failures: 1},
		"the end of the connection":         {script: script{rollback: errInvalidConn}, fn: io.EOF, runs: 3, failures: 1},
		"the end of some file":              {fn: io.EOF, runs: 1},
		"an own error":                      {fn: errSoldOut, runs: 1},
		"an own error that asks for a wait": {fn: brace.RetryAfter(errSoldOut, time.Second), runs: 3},
		"an own error marked a conflict": {
			fn: brace.Mark(errSoldOut, brace.Verdict{Retry: brace.Retryable, Conflict: true}), runs: 10,
		},
		"another service's throttling": {fn: awsError("Throttling"), runs: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := dependency(t, brace.Config{Retry: brace.RetryConfig{MaxDelay: 100 * time.Millisecond}})
				runs, err := c.transact(t.Context(), d, returning(c.fn))
				require.ErrorIs(t, err, cmp.Or(c.fn, c.commit))
				assert.Equal(t, c.runs, runs)
				assert.Equal(t, c.failures, d.Stats().Failures)
				assert.Equal(t, c.unknown, errors.Is(err, bracesql.ErrCommitUnknown))
			})
		})
	}
}

type awsError string

func (e awsError) Error() string     { return string(e) }
func (e awsError) ErrorCode() string { return string(e) }

func TestATransactionThatNeverBeganWasNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs, err := (&script{begin: errShutdown}).transact(t.Context(), dependency(t, brace.Config{}), returning(nil))
		require.ErrorIs(t, err, brace.ErrRetriesExhausted)
		assert.True(t, brace.NotSent(err))
		assert.Zero(t, runs)
	})
}

func TestACommittedTransactionNeverRunsAgain(t *testing.T) {
	twice := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		return errors.Join(fn(ctx), fn(ctx))
	})
	runs, err := new(script).transact(t.Context(), twice, returning(nil))
	require.NoError(t, err)
	assert.Equal(t, 1, runs)
}

func TestAnUnknownCommitInsideFnStopsTheTransactionAroundIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, outer := &script{commit: errShutdown}, dependency(t, brace.Config{})
		_, err := new(script).transact(t.Context(), outer, func(ctx context.Context) error {
			_, err := inner.transact(ctx, dependency(t, brace.Config{}), returning(nil))
			return fmt.Errorf("audit: %w", errors.Join(errConflict, err))
		})
		require.ErrorIs(t, err, bracesql.ErrCommitUnknown)
		assert.Equal(t, 1, inner.commits)
	})
}

func TestANestedRefusalIsNotRetriedAndDoesNotSayNotSent(t *testing.T) {
	refusal := brace.Mark(errSoldOut, brace.Verdict{Outcome: brace.Neutral, NotSent: true})
	runs, err := new(script).transact(t.Context(), dependency(t, brace.Config{}), returning(refusal))
	require.ErrorIs(t, err, errSoldOut)
	assert.False(t, brace.NotSent(err))
	assert.Equal(t, 1, runs)
}

func TestACallerWhoLeavesGetsNoCommitAndNoDoubt(t *testing.T) {
	s, d := new(script), dependency(t, brace.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	_, err := s.transact(ctx, d, func(context.Context) error { cancel(); return nil })
	require.ErrorIs(t, err, context.Canceled)
	assert.NotErrorIs(t, err, bracesql.ErrCommitUnknown)
	assert.Zero(t, s.commits)
	assert.Zero(t, d.Stats().Failures)
}

func TestRetryIfCanAskToRetryTheServersAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const duplicate = serverError("23505")
		d := dependency(t, brace.Config{Retry: brace.RetryConfig{RetryIf: func(err error) bool { return errors.Is(err, duplicate) }}})
		runs, err := new(script).transact(t.Context(), d, returning(duplicate))
		require.ErrorIs(t, err, duplicate)
		assert.Equal(t, 3, runs)
	})
}

func TestATransactionThatNeverBeganSaysNothingOfTheFunctionAroundIt(t *testing.T) {
	charges := 0
	err := dependency(t, brace.Config{}).Do(brace.AtMostOnce(t.Context()), func(ctx context.Context) error {
		charges++
		_, err := (&script{begin: errShutdown}).transact(ctx, brace.NewTimeout(time.Minute), returning(nil))
		assert.True(t, brace.NotSent(err))
		return err
	})
	assert.False(t, brace.NotSent(err))
	assert.Equal(t, 1, charges)
}
