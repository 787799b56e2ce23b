package bracepg

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// adapt returns tx, which is open on c, in a form that works through a pooler.
func (c *connection) adapt(tx pgx.Tx) pgx.Tx {
	if c.pooled {
		return pooledTx{tx, c.mode}
	}
	return tx
}

// pooledTx runs each query in its mode, unless the query names another.
type pooledTx struct {
	pgx.Tx
	mode pgx.QueryExecMode
}

func (tx pooledTx) Begin(ctx context.Context) (pgx.Tx, error) {
	savepoint, err := tx.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return pooledTx{savepoint, tx.mode}, nil
}

func (tx pooledTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return tx.Tx.Exec(ctx, sql, tx.withMode(args)...)
}

func (tx pooledTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return tx.Tx.Query(ctx, sql, tx.withMode(args)...)
}

func (tx pooledTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return tx.Tx.QueryRow(ctx, sql, tx.withMode(args)...)
}

func (tx pooledTx) withMode(args []any) []any { return append([]any{tx.mode}, args...) }
