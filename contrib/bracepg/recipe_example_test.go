package bracepg_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracepg"
)

// A read needs only brace.Get, and a missing row is an answer. A write goes
// through Transact, which never repeats one that may have been committed.
func Example_readsAndWrites() {
	ctx := context.Background()
	db, err := brace.New(brace.Config{Name: "users-db", Timeout: 5 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE TABLE users AS SELECT 1 AS id, 'Ada' AS name, 0 AS visits"); err != nil {
		log.Println(err)
		return
	}

	for _, id := range []int{1, 2} {
		name, err := brace.Get(ctx, db, func(ctx context.Context) (name string, err error) {
			err = pool.QueryRow(ctx, "SELECT name FROM users WHERE id = $1", id).Scan(&name)
			return name, err
		})
		fmt.Printf("%q %v\n", name, err)

		err = bracepg.Transact(ctx, db, pool, pgx.TxOptions{}, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "UPDATE users SET visits = visits + 1 WHERE id = $1", id)
			return err
		})
		if err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println(db.Stats().Retries, "retries and", db.Stats().Failures, "failures")
	// Output:
	// "Ada" <nil>
	// "" no rows in result set
	// 0 retries and 0 failures
}
