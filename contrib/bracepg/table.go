package bracepg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace/dedup"
)

// table is the place where a store keeps its records.
type table struct {
	pool  *pgxpool.Pool
	names *strings.Replacer
}

func newTable(pool *pgxpool.Pool, configured string) table {
	must(want(pool != nil, "the pool", "nil", "a *pgxpool.Pool"))
	quoted := func(suffix string) string {
		return pgx.Identifier(strings.Split(tableName(configured)+suffix, ".")).Sanitize()
	}
	return table{pool, strings.NewReplacer(defaultTable+"_version", quoted("_version"), defaultTable, quoted(""))}
}

// sql puts the table's name into a statement that is written for the default one.
func (t table) sql(statement string) string { return t.names.Replace(statement) }

// acquire takes a connection from the pool, until release is called.
func (t table) acquire(ctx context.Context) (_ *connection, release func(), _ error) {
	conn, err := t.pool.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	c, err := connectionOf(ctx, conn.Conn())
	if err != nil {
		conn.Release()
		return nil, nil, err
	}
	return c, conn.Release, nil
}

// begin opens a transaction on a connection from the pool.
func (t table) begin(ctx context.Context, isolation pgx.TxIsoLevel) (pgx.Tx, *connection, error) {
	tx, err := t.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: isolation})
	if err != nil {
		return nil, nil, err
	}
	c, err := connectionOf(ctx, tx.Conn())
	if err != nil {
		rollBack(ctx, tx)
		return nil, nil, err
	}
	return c.adapt(tx), c, nil
}

// rollBack cannot fail: after an error pgx closes the connection, which rolls back too.
func rollBack(ctx context.Context, tx pgx.Tx) { _ = tx.Rollback(ctx) }

// transact runs statements as one transaction, in one round trip.
func (t table) transact(ctx context.Context, statements ...statement) error {
	c, release, err := t.acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	return c.send(ctx, inTransaction(statements)...)
}

// inTransaction sets the isolation level, because at a stricter default a
// statement that meets a concurrent one fails instead of waiting for it.
func inTransaction(statements []statement) []statement {
	return slices.Concat([]statement{{sql: "BEGIN ISOLATION LEVEL READ COMMITTED"}}, statements, []statement{{sql: "COMMIT"}})
}

// write returns a statement that stores in changed how many rows it changed.
func (t table) write(sql string, args pgx.NamedArgs, changed *int64) statement {
	return statement{t.sql(sql), args, func(rows pgx.Rows) error {
		rows.Close()
		*changed = rows.CommandTag().RowsAffected()
		return nil
	}}
}

// lookUp returns a statement that stores in record what stands in the way of c.
// It leaves record alone if nothing does.
func (t table) lookUp(c dedup.Claim, record *dedup.Record) statement {
	return statement{t.sql(lookUpSQL), claimArgs(c, nil), func(rows pgx.Rows) error {
		if !rows.Next() {
			return nil
		}
		var state string
		err := rows.Scan(&state, &record.Result)
		record.State = recordStates[state]
		return err
	}}
}

var recordStates = map[string]dedup.State{
	"mismatch":  dedup.StateMismatch,
	"done":      dedup.StateDone,
	"acquired":  dedup.StateAcquired,
	"running":   dedup.StateRunning,
	"abandoned": dedup.StateAbandoned,
}

func claimArgs(c dedup.Claim, result []byte) pgx.NamedArgs {
	return pgx.NamedArgs{
		"id": c.ID, "fingerprint": c.Fingerprint, "owner": c.Owner,
		"lease": c.Lease, "ttl": c.TTL, "take_over": c.TakeOver, "result": result,
	}
}

// SQLSTATE codes.
const (
	invalidText          = "22P02"
	serializationFailure = "40001"
	undefinedTable       = "42P01"
)

func hasCode(err error, code string) bool {
	var pgErr *pgconn.PgError
	return errors.As(err, &pgErr) && pgErr.Code == code
}

// stepError names the step in which err happened. It returns nil for nil.
func stepError(step string, err error) error {
	switch {
	case err == nil:
		return nil
	case hasCode(err, undefinedTable):
		return fmt.Errorf("bracepg: %s: %w; call Migrate first", step, err)
	}
	return fmt.Errorf("bracepg: %s: %w", step, err)
}
