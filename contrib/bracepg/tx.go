package bracepg

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/brace-go/brace/dedup"
)

// Tx returns the transaction that a [TxStore] opened for the work running under
// ctx. It returns false outside such work, as for a request that has no key.
//
// The store commits it when the work returns, so its Commit method only returns
// an error. Rollback undoes the writes and frees the key; do not defer it.
// Begin makes a savepoint, for recovering from a statement that may fail.
//
// The work may change search_path or role. The change ends with the transaction,
// even if it was not LOCAL, and does not affect where the record goes.
//
// Behind PgBouncer in transaction mode, Exec, Query and QueryRow work with any
// pool. SendBatch and CopyFrom follow the pool's default_query_exec_mode.
func Tx(ctx context.Context) (pgx.Tx, bool) {
	tx, ok := ctx.Value(txKey{}).(pgx.Tx)
	return tx, ok
}

type txKey struct{}

// claimTx is the transaction that holds a claim.
type claimTx struct {
	pgx.Tx
	connection *connection
	// The settings that the claim was made under, which the work may change.
	searchPath, role string
	// rolledBack means that the connection has gone back to the pool.
	rolledBack bool
}

// Rollback cannot leave the transaction open: after an error pgx closes the
// connection, which rolls back too.
func (tx *claimTx) Rollback(ctx context.Context) error {
	tx.rolledBack = true
	return tx.Tx.Rollback(ctx)
}

func (tx *claimTx) acquired() dedup.Record {
	return dedup.Record{State: dedup.StateAcquired, WithTx: func(ctx context.Context) context.Context {
		return context.WithValue(ctx, txKey{}, workTx{tx})
	}}
}

// workTx is the work's view of its transaction.
type workTx struct{ pgx.Tx }

func (workTx) Commit(context.Context) error {
	return errors.New("bracepg: the work may not commit its transaction; the TxStore does, with the record, when the work returns")
}
