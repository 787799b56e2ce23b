package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/bracepg"
)

// The ledger has no unique constraint on the order: the store alone keeps out a second charge.
const ledgerSchema = `
	CREATE TABLE IF NOT EXISTS example_ledger (
		id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		order_id text NOT NULL,
		cents    bigint NOT NULL
	)`

// newService prepares the database, and returns the middleware for handlers that
// write to it. Expired records are deleted until ctx is done.
func newService(ctx context.Context, pool *pgxpool.Pool) (once func(http.Handler) http.Handler, err error) {
	if _, err := pool.Exec(ctx, ledgerSchema); err != nil {
		return nil, err
	}
	store := bracepg.NewTxStore(pool, bracepg.TxStoreConfig{Table: "example_dedup"})
	if err := store.Migrate(ctx); err != nil {
		return nil, err
	}
	go deleteExpired(ctx, store)
	return bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Store:      store,
		Scope:      func(*http.Request) string { return "shop" }, // in your service, the authenticated account
		RequireKey: true,
	}), nil
}

func deleteExpired(ctx context.Context, store *bracepg.TxStore) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Minute):
			if _, err := store.DeleteExpired(ctx); err != nil {
				log.Println(err)
			}
		}
	}
}

type chargeRequest struct {
	Order string `json:"order"`
	Cents int64  `json:"cents"`
}

// charge neither begins nor commits. Its answer is sent once the store has committed.
func charge(w http.ResponseWriter, r *http.Request) {
	var req chargeRequest
	if err := json.NewDecoder(r.Body).Decode(&req); err != nil || req.Order == "" || req.Cents <= 0 {
		http.Error(w, "want JSON with an order and a positive number of cents", http.StatusBadRequest)
		return
	}
	tx, _ := bracepg.Tx(r.Context()) // with RequireKey, every POST has one
	var id int64
	err := tx.QueryRow(r.Context(),
		"INSERT INTO example_ledger (order_id, cents) VALUES ($1, $2) RETURNING id", req.Order, req.Cents).Scan(&id)
	if err != nil {
		log.Println(err)
		http.Error(w, "the charge was not made", http.StatusServiceUnavailable) // a 5xx rolls back
		return
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"charge":%d}`, id)
}
