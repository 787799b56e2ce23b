package bracepg

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// Tx returns the transaction that a [TxStore] opened for the work running under
// ctx. It returns false outside such work, as for a request that has no key.
//
// The store commits it when the work returns, so its Commit method only returns
// an error. Rollback undoes the writes and frees the key; do not defer it.
// Begin makes a savepoint, for recovering from a statement that may fail.
func Tx(ctx context.Context) (pgx.Tx, bool) {
	tx, ok := ctx.Value(txKey{}).(pgx.Tx)
	return tx, ok
}

type txKey struct{}

// workTx is the work's view of its transaction.
type workTx struct{ pgx.Tx }

func (workTx) Commit(context.Context) error {
	return errors.New("bracepg: the work may not commit its transaction; the TxStore does, with the record, when the work returns")
}

func (tx workTx) addTo(ctx context.Context) context.Context {
	return context.WithValue(ctx, txKey{}, tx)
}
