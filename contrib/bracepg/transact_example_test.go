package bracepg_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracepg"
)

// Another booking takes a seat halfway through, so the transaction runs again.
func ExampleTransact() {
	ctx := context.Background()
	bookings, err := brace.New(brace.Config{Name: "bookings-db"})
	if err != nil {
		log.Fatal(err)
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE TABLE seats AS SELECT 10 AS free"); err != nil {
		log.Println(err)
		return
	}

	serializable := pgx.TxOptions{IsoLevel: pgx.Serializable}
	err = bracepg.Transact(ctx, bookings, pool, serializable, func(ctx context.Context, tx pgx.Tx) error {
		var free int
		if err := tx.QueryRow(ctx, "SELECT free FROM seats").Scan(&free); err != nil {
			return err
		}
		fmt.Println(free, "seats are free")
		if brace.Attempt(ctx) == 1 {
			_, _ = pool.Exec(ctx, "UPDATE seats SET free = free - 1") // the other booking
		}
		_, err := tx.Exec(ctx, "UPDATE seats SET free = $1", free-1)
		return err
	})
	fmt.Println(err)
	// Output:
	// 10 seats are free
	// 9 seats are free
	// <nil>
}
