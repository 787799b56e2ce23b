package bracepg_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/dedup/storetest"
	"github.com/brace-go/brace/internal/pgtest"
)

// throughPgBouncer returns db as seen by a pool with these URL parameters.
func (db database) throughPgBouncer(t *testing.T, settings string) database {
	t.Helper()
	pooler, err := pgtest.StartPgBouncer(databaseURL, db.schema)
	if pgtest.Skippable(err) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(pooler.Stop)
	db.url = pooler.URL + "&" + settings
	db.Pool = newPool(t, db.url)
	return db
}

// queryInSavepoint uses each method of the work's transaction that takes arguments.
func queryInSavepoint(ctx context.Context) error {
	if !dedup.Transactional(ctx) {
		return nil
	}
	return pgx.BeginFunc(ctx, txOf(ctx), func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, "SELECT @n::int", pgx.NamedArgs{"n": 1})
		if _, err := pgx.CollectOneRow(rows, pgx.RowTo[int]); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "SELECT $1::text", "acme").Scan(new(string))
	})
}

func TestEveryKeyWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{
		"DefaultPool":        "",
		"NoDescriptionCache": "description_cache_capacity=0",
		"SimpleProtocol":     "default_query_exec_mode=simple_protocol",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			direct := newDatabase(t)
			db := direct.throughPgBouncer(t, settings)
			leased, inTx := db.store(), db.txStore(bracepg.TxStoreConfig{})
			var wg sync.WaitGroup
			for worker := range 4 {
				wg.Go(func() {
					for n := range 50 {
						runner := dedup.NewRunner([]dedup.Store{leased, inTx}[n%2], dedup.Config{StoreTimeout: time.Minute})
						for _, want := range []dedup.Outcome{dedup.Executed, dedup.Replayed} {
							outcome, err := charge(runner, strconv.Itoa(100*worker+n), queryInSavepoint)
							assert.Equal(t, want, outcome, err)
						}
					}
				})
			}
			wg.Wait()
			assert.Len(t, direct.ledger(), 100)

			require.NoError(t, leased.Migrate(t.Context()))
			direct.exec("UPDATE brace_dedup SET expires_at = now()")
			deleted, err := leased.DeleteExpired(t.Context())
			require.NoError(t, err)
			assert.EqualValues(t, 200, deleted)
		})
	}
}

func TestStoresConformThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := newDatabase(t).throughPgBouncer(t, "")
	t.Run("Store", func(t *testing.T) { storetest.Run(t, storetest.Config{Store: db.store(), Strict: true}) })
	t.Run("TxStore", func(t *testing.T) {
		storetest.Run(t, storetest.Config{Store: db.txStore(bracepg.TxStoreConfig{}), Strict: true})
	})
}
