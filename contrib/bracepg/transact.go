package bracepg

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"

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
// connection that broke.
func Transact(ctx context.Context, p brace.Policy, db interface {
	BeginTx(context.Context, pgx.TxOptions) (pgx.Tx, error)
}, opts pgx.TxOptions, fn func(context.Context, pgx.Tx) error,
) error {
	begin := func(ctx context.Context) (pgxTx, error) {
		tx, err := db.BeginTx(ctx, opts)
		return pgxTx{tx}, err
	}
	return bracesql.TransactWith(ctx, p, begin, func(ctx context.Context, tx pgxTx) error { return fn(ctx, tx.tx) })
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
