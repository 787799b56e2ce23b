package bracesql

import (
	"context"
	"database/sql"
	"errors"

	"github.com/brace-go/brace"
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
// The server's errors are known by their SQLState method, which pgx and lib/pq
// have. With a driver that lacks it, mark them in [brace.Config.Classify].
// Under [brace.AtMostOnce], only a failure to begin is retried.
func Transact(ctx context.Context, p brace.Policy, db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	begin := func(ctx context.Context) (sqlTx, error) {
		tx, err := db.BeginTx(ctx, opts)
		return sqlTx{tx, speaksPostgres(db)}, err
	}
	return TransactWith(ctx, p, begin, func(ctx context.Context, tx sqlTx) error { return fn(ctx, tx.tx) })
}

// sqlTx ignores the contexts, since a [sql.Tx] keeps the one that it began with.
type sqlTx struct {
	tx       *sql.Tx
	postgres bool
}

func (s sqlTx) Commit(context.Context) error   { return s.tx.Commit() }
func (s sqlTx) Rollback(context.Context) error { return s.tx.Rollback() }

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

// attempt runs one transaction.
func attempt[T Tx](ctx context.Context, begin func(context.Context) (T, error), fn func(context.Context, T) error) ending {
	tx, err := begin(ctx)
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
