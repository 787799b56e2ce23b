package bracesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

var (
	errDuplicate = serverError("23505")
	errReadOnly  = serverError("25006")
)

func TestAStatementIsRepeatedOnlyIfItHadNoEffectOrIsIdempotent(t *testing.T) {
	withKey := func(ctx context.Context) context.Context { return brace.WithIdempotencyKey(ctx, "order-1") }
	idempotentOnce := func(ctx context.Context) context.Context { return brace.AtMostOnce(brace.Idempotent(ctx)) }
	for name, c := range map[string]struct {
		fault    error
		mark     func(context.Context) context.Context
		runs     int
		unknown  bool
		failures uint64
	}{
		"a duplicate":                     {fault: errDuplicate, runs: 1},
		"a duplicate, idempotent":         {fault: errDuplicate, mark: brace.Idempotent, runs: 1},
		"a conflict":                      {fault: errConflict, runs: 1},
		"a conflict, idempotent":          {fault: errConflict, mark: brace.Idempotent, runs: 2},
		"a statement timeout":             {fault: serverError("57014"), runs: 1, failures: 1},
		"a server that only reads":        {fault: errReadOnly, runs: 2},
		"the driver's complaint":          {fault: errSoldOut, mark: brace.Idempotent, runs: 1},
		"a shutdown":                      {fault: errShutdown, runs: 1, unknown: true, failures: 1},
		"a lost reply":                    {fault: io.ErrUnexpectedEOF, runs: 1, unknown: true, failures: 1},
		"a lost reply, with a key":        {fault: io.ErrUnexpectedEOF, mark: withKey, runs: 1, unknown: true, failures: 1},
		"a lost reply, patient":           {fault: io.ErrUnexpectedEOF, mark: brace.Patient, runs: 1, unknown: true, failures: 1},
		"a lost reply, idempotent":        {fault: io.ErrUnexpectedEOF, mark: brace.Idempotent, runs: 2},
		"a lost reply, at most once":      {fault: io.ErrUnexpectedEOF, mark: idempotentOnce, runs: 1, unknown: true, failures: 1},
		"a bad connection":                {fault: driver.ErrBadConn, runs: 1, unknown: true, failures: 1},
		"a bad connection, if idempotent": {fault: driver.ErrBadConn, mark: brace.Idempotent, runs: 2},
	} {
		for kind, send := range map[string]func(context.Context, *sql.DB, string) error{
			"exec": func(ctx context.Context, db *sql.DB, text string) error { return exec(ctx, db, text) }, "query": readAll,
		} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
					ctx := t.Context()
					if c.mark != nil {
						ctx = c.mark(ctx)
					}
					w.fail("write", c.fault)
					switch err := send(ctx, w.DB, "write"); {
					case c.runs > 1:
						assert.NoError(t, err)
					case c.unknown:
						assert.ErrorIs(t, err, brace.ErrOutcomeUnknown)
						assert.ErrorContains(t, err, c.fault.Error())
						assert.False(t, brace.NotSent(err))
					default:
						assert.Equal(t, c.fault, err)
					}
					assert.Len(t, w.ran("write"), c.runs)
					assert.Equal(t, c.failures, w.d.Stats().Failures)
				})
			})
		}
	}
}

func TestNoSettingOrPolicyRepeatsAStatementThatMayHaveRun(t *testing.T) {
	eager := brace.Config{
		SendKeys: true,
		Retry:    brace.RetryConfig{RetryIf: func(error) bool { return true }},
		Classify: func(err error) error { return brace.Mark(err, brace.Verdict{Retry: brace.Retryable, NotSent: true}) },
	}
	twice := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		return errors.Join(fn(ctx), fn(ctx))
	})
	onWrapped(t, eager, func(t *testing.T, w wrapped) {
		w.fail("write", io.ErrUnexpectedEOF)
		err := exec(t.Context(), w, "write")
		assert.ErrorIs(t, err, brace.ErrOutcomeUnknown)
		assert.False(t, brace.NotSent(err))
		assert.NoError(t, exec(t.Context(), w, "write"))
		assert.Len(t, w.ran("write"), 2)
	}, twice)
}

func TestAFailureToConnectIsRetriedAndAnAnswerAfterItIsStillTheDriversOwn(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.fail("connect", serverError("55000"))
		w.fail("write", errDuplicate)
		assert.Equal(t, errDuplicate, exec(brace.AtMostOnce(t.Context()), w, "write"))
		assert.EqualValues(t, 1, w.d.Stats().Retries)
	})
}

func TestTheTimeoutAndThePermitCoverTheWaitForAConnection(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.pool.SetMaxOpenConns(1)
		held, err := w.pool.Conn(t.Context())
		require.NoError(t, err)
		defer held.Close()

		var waiter sync.WaitGroup
		waiter.Go(func() { err = exec(t.Context(), w, "write") })
		synctest.Wait()
		assert.ErrorIs(t, exec(t.Context(), w, "write"), brace.ErrBulkheadFull)
		waiter.Wait()
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.True(t, brace.NotSent(err))
	})
}

func TestAStatementThatTimesOutIsUnknownUnlessItsCallerLeft(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.delays["write"] = time.Minute
		err := exec(t.Context(), w, "write")
		assert.ErrorIs(t, err, brace.ErrTimeout)
		assert.ErrorIs(t, err, brace.ErrOutcomeUnknown)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		assert.Equal(t, context.Canceled, exec(ctx, w, "write"))
		assert.Len(t, w.ran("write"), 2)
		assert.EqualValues(t, 1, w.d.Stats().Failures)
	})
}

func TestRowsHoldTheirPermitsUntilTheyAreClosed(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		rows, err := w.QueryContext(t.Context(), "read")
		require.NoError(t, err)
		require.True(t, rows.Next())
		assert.Equal(t, 2, w.permits())
		require.NoError(t, rows.Close())
		assert.Zero(t, w.permits())

		ctx, cancel := context.WithCancel(t.Context())
		rows, err = w.QueryContext(ctx, "read")
		require.NoError(t, err)
		cancel()
		synctest.Wait()
		assert.Equal(t, context.Canceled, rows.Err())
		assert.Zero(t, w.d.Stats().Failures)
	})
}

func TestRowsThatOutlastTheTimeoutEndWithAnError(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		rows, err := w.Query("read")
		require.NoError(t, err)
		require.True(t, rows.Next())
		time.Sleep(2 * time.Second)
		assert.Zero(t, w.permits())
		assert.False(t, rows.Next())
		assert.ErrorIs(t, rows.Err(), brace.ErrTimeout)
		assert.EqualValues(t, 1, w.d.Stats().Timeouts)
	})
}

func TestRowsThatBreakAreAFailureAndAreNeverReadAgain(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.fail("next", nil, io.ErrUnexpectedEOF, nil, serverError("22012"))
		assert.Equal(t, io.ErrUnexpectedEOF, readAll(brace.Idempotent(t.Context()), w.DB, "read"))
		assert.Equal(t, serverError("22012"), readAll(t.Context(), w.DB, "read"))
		assert.Len(t, w.ran("read"), 2)
		assert.EqualValues(t, 1, w.d.Stats().Failures)
	})
}

func TestWhatAPolicyTurnsDownIsClosed(t *testing.T) {
	picky := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		return errors.Join(fn(ctx), errSoldOut)
	})
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		assert.ErrorIs(t, readAll(t.Context(), w.DB, "read"), errSoldOut)
		assert.Len(t, w.ran("close"), 1)
		_, err := w.Begin()
		assert.ErrorIs(t, err, errSoldOut)
		assert.Len(t, w.ran("rollback"), 1)
	}, picky)
}

func TestAFallbackCannotMakeAFailedStatementSucceed(t *testing.T) {
	onWrapped(t, oneAtATime, func(t *testing.T, w wrapped) {
		w.fail("write", errDuplicate)
		assert.ErrorIs(t, exec(t.Context(), w, "write"), errDuplicate)
	}, brace.NewFallback(func(context.Context, error) error { return nil }))
}

func TestAConnectionThatMayBeDeadIsPingedBeforeAStatementIsRiskedOnIt(t *testing.T) {
	onWrapped(t, brace.Config{}, func(t *testing.T, w wrapped) {
		w.delays["slow"] = time.Millisecond
		var callers sync.WaitGroup
		for range 2 {
			callers.Go(func() { assert.NoError(t, exec(t.Context(), w, "slow")) })
		}
		callers.Wait()
		w.fail("write", driver.ErrBadConn)
		require.Error(t, exec(t.Context(), w, "write"))
		assert.Empty(t, w.ran("ping"))

		w.fail("ping", driver.ErrBadConn, driver.ErrBadConn)
		assert.NoError(t, exec(t.Context(), w, "write"), "after another has broken")
		time.Sleep(2 * time.Second)
		assert.NoError(t, exec(t.Context(), w, "write"), "after it was idle")
		assert.Equal(t, []int{3, 4}, w.ran("write")[1:])
		assert.Zero(t, w.d.Stats().Retries)
	})
}

// tracked keeps a weak pointer to each connection that it makes.
type tracked struct {
	*fakeServer
	conns []weak.Pointer[fakeConn]
}

func (s *tracked) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := s.fakeServer.Connect(ctx)
	s.conns = append(s.conns, weak.Make(conn.(*fakeConn)))
	return conn, err
}

func TestConnectionsThatThePoolHasClosedAreForgotten(t *testing.T) {
	s := &tracked{fakeServer: new(fakeServer)}
	pool := sql.OpenDB(s)
	pool.SetMaxIdleConns(0)
	db := bracesql.Wrap(brace.Chain(), pool)
	defer db.Close()
	for range 100 {
		require.NoError(t, exec(t.Context(), db, "write"))
	}
	runtime.GC()
	require.Len(t, s.conns, 100)
	assert.LessOrEqual(t, len(slices.DeleteFunc(s.conns, func(c weak.Pointer[fakeConn]) bool { return c.Value() == nil })), 2)
}

// The time goes in reading the rows, so only a limit that counts them can find the queue.
func TestAnOverloadedPoolSettles(t *testing.T) {
	const connections, usual, length = 8, 45 * time.Millisecond, 40 * time.Second
	onWrapped(t, brace.Config{}, func(t *testing.T, w wrapped) {
		w.pool.SetMaxOpenConns(connections)
		w.pool.SetMaxIdleConns(connections)
		w.delays["next"] = usual / 3
		capacity, random := connections/usual.Seconds(), rand.New(rand.NewPCG(1, 1))
		offer := func(rate float64, length time.Duration) (took []time.Duration) {
			var mu sync.Mutex
			var callers sync.WaitGroup
			for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(time.Duration(random.ExpFloat64() / rate * 1e9)) {
				callers.Go(func() {
					if start := time.Now(); readAll(t.Context(), w.DB, "read") == nil && time.Now().Before(end) {
						mu.Lock()
						defer mu.Unlock()
						took = append(took, time.Since(start))
					}
				})
			}
			callers.Wait()
			return took
		}
		offer(capacity/2, 3*time.Second)
		took := offer(2*capacity, length)
		assert.Greater(t, float64(len(took)), 0.95*capacity*length.Seconds())
		settled := slices.Sorted(slices.Values(took[len(took)/2:]))
		assert.Less(t, settled[len(settled)/2], 3*usual)
	})
}

func TestWrapNamesWhatIsMissing(t *testing.T) {
	assert.PanicsWithError(t, "bracesql: Wrap's pool is nil; want an open *sql.DB", func() { bracesql.Wrap(brace.Chain(), nil) })
	assert.PanicsWithError(t, "bracesql: Wrap's policy is nil; want a Policy", func() { bracesql.Wrap(nil, new(sql.DB)) })
}
