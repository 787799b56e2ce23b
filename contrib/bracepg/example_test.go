package bracepg_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/dedup"
)

// A message is delivered twice, and its email is sent once.
func ExampleNewStore() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	store := bracepg.NewStore(pool, bracepg.StoreConfig{Table: "mailer_dedup"})
	if err := store.Migrate(ctx); err != nil {
		log.Println(err)
		return
	}
	runner := dedup.NewRunner(store, dedup.Config{})

	for range 2 {
		result, err := runner.Do(ctx, dedup.Request{Scope: "welcome", Key: "user-7"}, func(context.Context) ([]byte, error) {
			fmt.Println("sending the email")
			return nil, nil
		})
		fmt.Println(result.Outcome, err)
	}
	// Output:
	// sending the email
	// executed <nil>
	// replayed <nil>
}

// A handler fails after its INSERT. The retry runs afresh, and the next is a replay.
func ExampleNewTxStore() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE TABLE charges (cents int)"); err != nil {
		log.Println(err)
		return
	}

	store := bracepg.NewTxStore(pool, bracepg.TxStoreConfig{})
	if err := store.Migrate(ctx); err != nil {
		log.Println(err)
		return
	}
	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Store:      store,
		Scope:      func(*http.Request) string { return "acme" }, // from your authentication
		RequireKey: true,
	})
	runs := 0
	charge := once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := bracepg.Tx(r.Context()) // with RequireKey, every POST has one
		_, err := tx.Exec(r.Context(), "INSERT INTO charges VALUES (1000)")
		if runs++; err != nil || runs == 1 {
			w.WriteHeader(http.StatusServiceUnavailable) // rolls back
			return
		}
		w.WriteHeader(http.StatusCreated) // sent after the commit
	}))

	for range 3 {
		r := httptest.NewRequest(http.MethodPost, "/charges", nil)
		r.Header.Set("Idempotency-Key", "order-1")
		w := httptest.NewRecorder()
		charge.ServeHTTP(w, r)

		var charges int
		err := pool.QueryRow(ctx, "SELECT count(*) FROM charges").Scan(&charges)
		fmt.Printf("%d, runs %d, charges %d, %v\n", w.Code, runs, charges, err)
	}
	// Output:
	// 503, runs 1, charges 0, <nil>
	// 201, runs 2, charges 1, <nil>
	// 201, runs 2, charges 1, <nil>
}
