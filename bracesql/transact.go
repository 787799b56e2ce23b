package bracesql

import (
	"context"
	"database/sql"
	"errors"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/recognize"
)

// ErrCommitUnknown means that a transaction may or may not have been committed,
// because no clear answer to COMMIT came back. Look in the database before
// doing the work again. Match it with [errors.Is], which also finds the cause.
var ErrCommitUnknown = errors.New("the outcome of COMMIT is unknown")

// Transact runs fn in a transaction, and commits it if fn returns nil. If fn
// fails or panics, the transaction is rolled back. Each attempt of p is a new
// transaction, from BEGIN to COMMIT, and opts may be nil.
//
// fn may run several times, so it should change nothing outside the
// transaction. It must not commit or roll back, and should wrap the driver's
// errors with %w. What happens next depends on the error:
//
//   - A serialization failure or deadlock is retried at no cost to the retry
//     budget, for up to 10 attempts unless [brace.RetryConfig.MaxAttempts] is set.
//   - A broken connection, timeout or failing server before COMMIT is a failure
//     of the database, and is retried.
//   - A wrong statement or an error of the application's own is not retried, and
//     is not held against the database. To have the transaction run again, mark
//     the error [brace.Retryable].
//   - If COMMIT gets no clear answer, the error matches [ErrCommitUnknown] and fn
//     never runs again, whatever p would do. A [brace.Fallback] in p is given
//     this error too, and should decline it rather than queue the work.
//
// With pgx or lib/pq, a trivial query goes before COMMIT. It costs a round trip,
// and finds a connection that broke after fn's last statement while a retry is
// still safe. With any other driver, or a wrapped one, that outcome is unknown.
//
// If the server only reads, as after a failover, db's idle connections are closed,
// so that the retry connects afresh. On a DB from [Wrap], the transaction runs
// under p alone. Under [brace.AtMostOnce], only a failure to begin is retried.
//
// The errors of pgx, lib/pq and the drivers for MySQL, SQL Server and SQLite are
// known. Mark those of another driver in [brace.Config.Classify].
func Transact(ctx context.Context, p brace.Policy, db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	begin := func(ctx context.Context) (*sqlTx, error) {
		tx, err := db.BeginTx(ctx, opts)
		dropIfStale(ctx, db, err)
		return &sqlTx{tx: tx, db: db}, err
	}
	return TransactWith(ctx, p, begin, func(ctx context.Context, tx *sqlTx) error {
		err := fn(ctx, tx.tx)
		if opts != nil && opts.ReadOnly && recognize.SQLReply(err).ReadOnly() {
			return brace.Permanent(err) // The caller asked for that, so it is no sign of a failover.
		}
		tx.failure = err
		return err
	})
}

// A sqlTx commits and rolls back in the context that it began with, as a [sql.Tx] does.
type sqlTx struct {
	tx      *sql.Tx
	db      *sql.DB
	failure error // of fn
}

func (s *sqlTx) Commit(context.Context) error { return s.tx.Commit() }

func (s *sqlTx) Rollback(ctx context.Context) error {
	err := s.tx.Rollback()
	dropIfStale(ctx, s.db, s.failure)
	return err
}

// dropIfStale closes db's idle connections if err shows that they are out of date. In a
// pool that is too busy to have any, it closes the next one that comes free.
func dropIfStale(ctx context.Context, db *sql.DB, err error) {
	if recognize.SQLReply(err).Stale {
		discardNext(ctx, db, max(db.Stats().Idle, 1))
	}
}

// Tx is a transaction of any client, for [TransactWith]. Once it has ended, both
// methods must return an error that matches [sql.ErrTxDone].
type Tx interface {
	Commit(context.Context) error
	Rollback(context.Context) error
}

// TransactWith is [Transact] for clients that have a transaction type of their
// own. It calls begin at the start of each attempt.
//
// If T has a method Probe(context.Context) error, it is called just before
// Commit, and should return an error only if the connection is lost. The
// transaction is then rolled back, and can be retried.
func TransactWith[T Tx](ctx context.Context, p brace.Policy,
	begin func(context.Context) (T, error), fn func(context.Context, T) error,
) error {
	var last ending
	// An attempt that timed out or lost its connection before COMMIT was rolled back.
	err := p.Do(brace.Idempotent(ctx), func(ctx context.Context) error {
		// Marking the error is not enough to stop a second run: Classify can replace
		// a mark, and a user's policy can ignore it.
		if !last.final {
			last = attempt(ctx, begin, fn)
		}
		return last.err
	})
	return last.report(err)
}

// transactKey tells a DB from [Wrap] that the transaction which begins has a policy already.
type transactKey struct{}

// attempt runs one transaction.
func attempt[T Tx](ctx context.Context, begin func(context.Context) (T, error), fn func(context.Context, T) error) ending {
	tx, err := begin(context.WithValue(ctx, transactKey{}, true))
	if err != nil {
		return notBegun(err)
	}
	returned := false
	defer func() {
		if !returned {
			_ = tx.Rollback(ctx) // the panic says more than this error could
		}
	}()
	err = fn(ctx, tx)
	returned = true

	if p, ok := Tx(tx).(prober); ok && err == nil {
		err = p.Probe(ctx)
	}
	if err == nil {
		err = ctx.Err() // a COMMIT that is tried too late would leave the outcome in doubt
	}
	if err != nil {
		return rolledBack(ctx, err, tx.Rollback(ctx))
	}
	return committed(ctx, tx.Commit(ctx))
}
