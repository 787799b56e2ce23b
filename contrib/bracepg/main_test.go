package bracepg_test

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/internal/crashtest"
	"github.com/brace-go/brace/internal/pgtest"
)

// databaseURL names the server that the tests share. It is empty if there is none.
var databaseURL string

func TestMain(m *testing.M) {
	crashtest.ServeIfChild(chargeService)
	flag.Parse()
	server, err := pgtest.Start()
	switch {
	case pgtest.Skippable(err):
		fmt.Println("skipping the examples, and the tests that need a server:", err)
		_ = flag.Set("test.skip", "^Example")
		goleak.VerifyTestMain(m)
	case err != nil:
		log.Fatal(err)
	default:
		databaseURL = server.URL
		goleak.VerifyTestMain(stopAfter{m, server})
	}
}

type stopAfter struct {
	*testing.M
	server *pgtest.Server
}

func (s stopAfter) Run() int {
	defer s.server.Stop()
	return s.M.Run()
}

// database is a schema of its own, with a ledger in it.
type database struct {
	*pgxpool.Pool
	t      testing.TB
	url    string
	schema string
}

// newDatabase takes settings as URL parameters, such as "pool_max_conns=1".
func newDatabase(t testing.TB, settings ...string) database {
	t.Helper()
	if databaseURL == "" {
		t.Skip(pgtest.ErrNotInstalled)
	}
	return newDatabaseAt(t, databaseURL, settings...)
}

func newDatabaseAt(t testing.TB, url string, settings ...string) database {
	t.Helper()
	schema := "test_" + strings.ToLower(rand.Text())
	url = strings.Join(append([]string{url, "search_path=" + schema}, settings...), "&")
	db := database{Pool: newPool(t, url), t: t, url: url, schema: schema}
	db.exec("CREATE SCHEMA " + schema)
	db.exec("CREATE TABLE ledger (key text NOT NULL, receipt text NOT NULL)") // nothing unique, so a double charge shows
	return db
}

func newPool(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func (db database) store() *bracepg.Store {
	db.t.Helper()
	store := bracepg.NewStore(db.Pool, bracepg.StoreConfig{})
	require.NoError(db.t, store.Migrate(db.t.Context()))
	return store
}

func (db database) txStore(cfg bracepg.TxStoreConfig) *bracepg.TxStore {
	db.t.Helper()
	store := bracepg.NewTxStore(db.Pool, cfg)
	require.NoError(db.t, store.Migrate(db.t.Context()))
	return store
}

func (db database) exec(sql string) {
	db.t.Helper()
	_, err := db.Exec(db.t.Context(), sql)
	require.NoError(db.t, err)
}

// column returns the single column of a query's rows.
func (db database) column(sql string) []string {
	db.t.Helper()
	rows, _ := db.Query(db.t.Context(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(db.t, err)
	return values
}

func (db database) ledger() []string {
	db.t.Helper()
	return db.column("SELECT key FROM ledger ORDER BY key")
}

func txOf(ctx context.Context) pgx.Tx {
	tx, _ := bracepg.Tx(ctx)
	return tx
}

// book writes a charge to the ledger, in the work's transaction.
func book(ctx context.Context, key, receipt string) error {
	_, err := txOf(ctx).Exec(ctx, "INSERT INTO ledger VALUES ($1, $2)", key, receipt)
	return err
}

// charge books key, if there is a transaction, and then calls each of steps.
func charge(runner *dedup.Runner, key string, steps ...func(context.Context) error) (dedup.Outcome, error) {
	result, err := runner.Do(context.Background(), dedup.Request{Scope: "shop", Key: key}, func(ctx context.Context) ([]byte, error) {
		var err error
		if dedup.Transactional(ctx) {
			err = book(ctx, key, "paid")
		}
		for i := 0; err == nil && i < len(steps); i++ {
			err = steps[i](ctx)
		}
		return []byte("paid"), err
	})
	return result.Outcome, err
}

func requireCharge(t testing.TB, want dedup.Outcome, runner *dedup.Runner, key string, steps ...func(context.Context) error) {
	t.Helper()
	outcome, err := charge(runner, key, steps...)
	require.Equal(t, want, outcome, "with the error %v", err)
}
