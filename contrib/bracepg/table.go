package bracepg

import (
	"context"
	"errors"
	"fmt"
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

// transact runs what queue adds as one transaction, in one round trip. It sets
// the isolation level, because at a stricter default a statement that meets a
// concurrent one fails instead of waiting for it.
func (t table) transact(ctx context.Context, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	queue(&batch)
	batch.Queue("COMMIT")
	return t.pool.SendBatch(ctx, &batch).Close()
}

// queueWrite adds a statement that stores in rows how many it changed.
func (t table) queueWrite(b *pgx.Batch, statement string, args pgx.NamedArgs, rows *int64) {
	b.Queue(t.sql(statement), args).Exec(func(tag pgconn.CommandTag) error {
		*rows = tag.RowsAffected()
		return nil
	})
}

func (t table) write(ctx context.Context, statement string, args pgx.NamedArgs) (rows int64, err error) {
	err = t.transact(ctx, func(b *pgx.Batch) { t.queueWrite(b, statement, args, &rows) })
	return rows, err
}

// queueLookUp adds a statement that stores in record what stands in the way of
// c. It leaves record alone if nothing does.
func (t table) queueLookUp(b *pgx.Batch, c dedup.Claim, record *dedup.Record) {
	b.Queue(t.sql(lookUpSQL), claimArgs(c, nil)).QueryRow(func(row pgx.Row) error {
		var state string
		err := row.Scan(&state, &record.Result)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		record.State = recordStates[state]
		return err
	})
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
