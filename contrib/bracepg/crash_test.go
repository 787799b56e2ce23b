package bracepg_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/internal/crashtest"
)

func TestEveryChargeIsInTheLedgerOnceWhileServersAreKilled(t *testing.T) {
	const charges = 5000
	db := newDatabase(t, "pool_max_conns=6")
	report := crashtest.Run(t, charges, "TxStore "+db.url)

	entries := db.column("SELECT key || ' ' || receipt FROM ledger")
	require.Len(t, entries, charges)
	ledger := map[string]string{}
	for _, entry := range entries {
		key, receipt, _ := strings.Cut(entry, " ")
		ledger[key] = receipt
	}
	for key, c := range report.Charges {
		receipt := ledger[key]
		require.Equal(t, []string{receipt, receipt, receipt}, c.Confirmed, "the answers to charge %s", key)
		if c.Interrupted {
			require.Greater(t, len(c.Made), 1, "interrupted charge %s did not run again", key)
		}
	}
}

func TestNoChargeRunsTwiceWhileServersAreKilled(t *testing.T) {
	crashtest.Run(t, 1000, "Store "+newDatabase(t).url).RequireAtMostOnce(t)
}

// chargeService is what each of the killed servers runs. They migrate as they
// start, together and under load.
func chargeService(setting string) (crashtest.Service, error) {
	kind, url, _ := strings.Cut(setting, " ")
	pool, err := pgxpool.New(context.Background(), url)
	if err != nil {
		return crashtest.Service{}, err
	}
	var service crashtest.Service
	store := bracepg.NewStore(pool, bracepg.StoreConfig{})
	cfg := bracehttp.IdempotencyConfig{
		Store: store,
		Scope: func(*http.Request) string { return "shop" },
		Dedup: dedup.Config{Lease: time.Second},
	}
	if kind == "TxStore" {
		cfg.Store, service.Book = bracepg.NewTxStore(pool, bracepg.TxStoreConfig{}), book
	}
	service.Middleware = bracehttp.Idempotency(cfg)
	return service, store.Migrate(context.Background())
}
