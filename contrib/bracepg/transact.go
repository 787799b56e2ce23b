package bracepg

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

// ErrCommitUnknown is [bracesql.ErrCommitUnknown]: the transaction may or may
// not have been committed.
var ErrCommitUnknown = bracesql.ErrCommitUnknown

// Transact runs fn in a transaction, and again from the start if that is known
// to have been rolled back. If COMMIT gets no clear answer, fn never runs again
// and the error matches [ErrCommitUnknown]. [bracesql.Transact] has the rules.
//
// db is usually a *pgxpool.Pool. A *pgx.Conn works too, but cannot replace a
// connection that broke. If the server only reads, as after a failover, the pool
// is reset, so that the retry connects afresh.
func Transact(ctx context.Context, p brace.Policy, db interface {
	BeginTx(context.Context, pgx.TxOptions) (pgx.Tx, error)
}, opts pgx.TxOptions, fn func(context.Context, pgx.Tx) error,
) error {
	begin := func(ctx context.Context) (pgxTx, error) {
		tx, err := db.BeginTx(ctx, opts)
		return pgxTx{tx}, err
	}
	return bracesql.TransactWith(ctx, p, begin, func(ctx context.Context, tx pgxTx) error {
		err := fn(ctx, tx.tx)
		if !onlyReads(err) {
			return err
		}
		if opts.AccessMode == pgx.ReadOnly {
			return brace.Permanent(err) // The caller asked for that, so it is no sign of a failover.
		}
		if pool, ok := db.(interface{ Reset() }); ok {
			pool.Reset()
		}
		return err
	})
}

func onlyReads(err error) bool {
	var reply *pgconn.PgError
	return errors.As(err, &reply) && reply.Code == "25006" // read_only_sql_transaction
}

// pgxTx reports a transaction that has already ended as [bracesql.Tx] asks.
type pgxTx struct{ tx pgx.Tx }

func (p pgxTx) Commit(ctx context.Context) error   { return asErrTxDone(p.tx.Commit(ctx)) }
func (p pgxTx) Rollback(ctx context.Context) error { return asErrTxDone(p.tx.Rollback(ctx)) }

// Probe sends an empty query, and returns an error only if the connection is lost.
func (p pgxTx) Probe(ctx context.Context) error {
	_, err := p.tx.Exec(ctx, "-- ping")
	if err == nil || errors.Is(err, pgx.ErrTxClosed) || !p.tx.Conn().IsClosed() {
		return nil // Commit reports anything else that is wrong
	}
	return err
}

func asErrTxDone(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return sql.ErrTxDone
	}
	return err
}
