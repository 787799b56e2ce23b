package bracesql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

// The connection breaks while COMMIT is on its way.
func ExampleTransact() {
	ctx := context.Background()
	orders, err := brace.New(brace.Config{Name: "orders-db"})
	if err != nil {
		log.Fatal(err)
	}
	db := sql.OpenDB(&script{commit: io.ErrUnexpectedEOF}) // stands in for a real driver
	defer db.Close()

	err = bracesql.Transact(ctx, orders, db, nil, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "UPDATE seats SET free = free - 1 WHERE flight = $1", 815)
		return err
	})
	if errors.Is(err, bracesql.ErrCommitUnknown) {
		fmt.Println("look for the booking before making it again")
	}
	// Output: look for the booking before making it again
}
