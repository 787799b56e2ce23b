package bracepg

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"
)

//go:embed schema/v1.sql
var schemaV1 string

// migrations[n] takes the schema from version n to n+1, and records that it did.
var migrations = []string{schemaV1}

// migrationLock is an advisory lock: "brace" in ASCII.
const migrationLock int64 = 0x6272616365

// Migrate creates the table, or brings it to this release's version, in one
// transaction. The version is kept in a second table, named as the first with
// "_version" added. Instances that start together take turns.
//
// If the table is up to date, Migrate needs no right to create anything, so your
// own tool can apply schema/v1.sql instead. If it has a later version,
// Migrate returns an error and changes nothing.
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.table.migrate(ctx); err != nil {
		return fmt.Errorf("bracepg: migrate: %w", err)
	}
	return nil
}

func (t table) migrate(ctx context.Context) error {
	// Only READ COMMITTED sees what the previous holder of the lock did.
	tx, _, err := t.begin(ctx, pgx.ReadCommitted)
	if err != nil {
		return err
	}
	defer rollBack(ctx, tx)
	if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1)", migrationLock); err != nil {
		return err
	}
	version, err := t.version(ctx, tx)
	if err != nil {
		return err
	}
	if version > len(migrations) {
		return fmt.Errorf("table %s has version %d; this release knows %d", t.sql(defaultTable), version, len(migrations))
	}
	for _, migration := range migrations[version:] {
		if _, err := tx.Exec(ctx, t.sql(migration)); err != nil {
			return err
		}
	}
	return tx.Commit(ctx)
}

// version returns 0 before the first migration.
func (t table) version(ctx context.Context, tx pgx.Tx) (version int, err error) {
	// Reading pg_class refreshes the session's catalog cache, which to_regclass alone does not.
	const existsSQL = `SELECT EXISTS (SELECT FROM pg_class WHERE oid = to_regclass('brace_dedup_version'))`
	var exists bool
	if err := tx.QueryRow(ctx, t.sql(existsSQL)).Scan(&exists); err != nil || !exists {
		return 0, err
	}
	err = tx.QueryRow(ctx, t.sql(`SELECT greatest(max(version), 0) FROM brace_dedup_version`)).Scan(&version)
	return version, err
}
