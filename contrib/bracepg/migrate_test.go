package bracepg_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
)

func TestInstancesThatStartTogetherAllMigrate(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "pool_max_conns=8", "default_transaction_isolation=serializable")
	for range 3 { // later rounds find every connection open, and its caches warm
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { assert.NoError(t, bracepg.NewStore(db.Pool, bracepg.StoreConfig{}).Migrate(t.Context())) })
		}
		wg.Wait()
		assert.Equal(t, []string{"1"}, db.column("SELECT version::text FROM brace_dedup_version"))
		db.exec("DROP TABLE brace_dedup, brace_dedup_version")
	}
}

func TestSchemaFromAnotherToolNeedsNoRightToCreate(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	schema, err := os.ReadFile("schema/v1.sql")
	require.NoError(t, err)
	db.exec(string(schema))
	db.exec(strings.ReplaceAll(`
		CREATE ROLE NAME; GRANT USAGE ON SCHEMA NAME TO NAME;
		GRANT SELECT ON brace_dedup_version TO NAME; GRANT SELECT, INSERT, UPDATE, DELETE ON brace_dedup TO NAME`, "NAME", db.schema))

	limited := newPool(t, db.url+"&role="+db.schema)
	assert.ErrorContains(t, bracepg.NewStore(limited, bracepg.StoreConfig{Table: "other"}).Migrate(t.Context()), "permission denied")
	store := bracepg.NewStore(limited, bracepg.StoreConfig{})
	require.NoError(t, store.Migrate(t.Context()))
	requireCharge(t, dedup.Executed, dedup.NewRunner(store, dedup.Config{}), "k")
}

func TestMigrateRefusesALaterVersion(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	store := db.store()
	db.exec("INSERT INTO brace_dedup_version VALUES (2)")
	assert.EqualError(t, store.Migrate(t.Context()), `bracepg: migrate: table "brace_dedup" has version 2; this release knows 1`)
}

func TestMigrateLeavesAForeignTableAlone(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	assert.ErrorContains(t, bracepg.NewStore(db.Pool, bracepg.StoreConfig{Table: "ledger"}).Migrate(t.Context()), `"ledger" already exists`)
	assert.Equal(t, []string{"ledger"}, db.column("SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema"))
}

func TestMissingTableSaysToMigrate(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	for _, store := range []dedup.Store{bracepg.NewStore(db.Pool, bracepg.StoreConfig{}), bracepg.NewTxStore(db.Pool, bracepg.TxStoreConfig{})} {
		_, err := charge(dedup.NewRunner(store, dedup.Config{}), "k")
		assert.ErrorIs(t, err, dedup.ErrStoreFailure)
		assert.ErrorContains(t, err, "call Migrate first")
	}
}

func TestTablesKeepTheirKeysApart(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	runner := func(table string) *dedup.Runner {
		return dedup.NewRunner(db.txStore(bracepg.TxStoreConfig{Table: table}), dedup.Config{DisableWait: true})
	}
	for _, table := range []string{"order", "brace_dedup_version", strings.Repeat("x", 48)} {
		requireCharge(t, dedup.Executed, runner(table), "k", func(context.Context) error {
			requireCharge(t, dedup.Conflict, runner(" "+strings.ToUpper(db.schema+"."+table)), "k")
			requireCharge(t, dedup.Executed, runner("beside_"+table[:5]), "k")
			return nil
		})
	}
}

// This layout is in users' databases. Add versions; never edit one.
func TestGoldenSchemaAndRecord(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	stores := []dedup.Store{db.store(), db.txStore(bracepg.TxStoreConfig{})}
	assert.Equal(t, []string{
		"brace_dedup.id text NO C",
		"brace_dedup.fingerprint text NO",
		"brace_dedup.owner text NO",
		"brace_dedup.lease_end timestamptz NO",
		"brace_dedup.expires_at timestamptz NO",
		"brace_dedup.result bytea YES",
		"brace_dedup_version.version int4 NO",
	}, db.column(`
		SELECT concat_ws(' ', table_name || '.' || column_name, udt_name, is_nullable, collation_name)
		FROM information_schema.columns WHERE table_schema = current_schema AND table_name <> 'ledger'
		ORDER BY table_name, ordinal_position`))
	assert.Equal(t, []string{
		"CREATE INDEX brace_dedup_expires_at_idx ON brace_dedup USING btree (expires_at)",
		"CREATE UNIQUE INDEX brace_dedup_pkey ON brace_dedup USING btree (id)",
	}, db.column("SELECT pg_get_indexdef(indexrelid, 0, true) FROM pg_index WHERE indrelid = 'brace_dedup'::regclass ORDER BY 1"))

	claim := dedup.Claim{ID: "id", Fingerprint: "v1:f", Owner: "me", Lease: time.Hour, TTL: 24 * time.Hour}
	for _, store := range stores {
		db.exec("TRUNCATE brace_dedup")
		_, err := store.Claim(t.Context(), claim)
		require.NoError(t, err)
		require.NoError(t, store.Complete(t.Context(), claim, []byte("\x00paid")))
		assert.Equal(t, []string{`id v1:f me 1 24 \x0070616964`}, db.column(`
			SELECT concat_ws(' ', id, fingerprint, owner,
				round(extract(epoch FROM lease_end - now()) / 3600), round(extract(epoch FROM expires_at - now()) / 3600), result)
			FROM brace_dedup`))

		db.exec(`TRUNCATE brace_dedup; INSERT INTO brace_dedup VALUES ('id', 'v1:f', 'old', '2020-01-01', '3000-01-01', '\x0070616964')`)
		record, err := store.Claim(t.Context(), claim)
		require.NoError(t, err)
		assert.Equal(t, dedup.Record{State: dedup.StateDone, Result: []byte("\x00paid")}, record)
	}
}
