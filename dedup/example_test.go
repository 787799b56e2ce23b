package dedup_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/brace-go/brace/dedup"
)

// A queue delivers one message twice, then reuses its ID for another.
func ExampleRunner_Do() {
	type message struct{ ID, Body string }
	ship := func(_ context.Context, order string) ([]byte, error) {
		fmt.Println("shipping", order)
		return []byte("parcel 7"), nil
	}
	ctx := context.Background()

	runner := dedup.NewRunner(dedup.NewMemoryStore(dedup.MemoryConfig{}), dedup.Config{})
	for _, m := range []message{{"m1", "a lamp"}, {"m1", "a lamp"}, {"m1", "a sofa"}} {
		req := dedup.Request{Scope: "orders", Key: m.ID, Payload: []byte(m.Body)}
		result, err := runner.Do(ctx, req, func(ctx context.Context) ([]byte, error) {
			return ship(ctx, m.Body)
		})
		switch {
		case err == nil:
			fmt.Printf("acknowledge: %s (%s)\n", result.Value, result.Outcome)
		case result.Outcome == dedup.Conflict, result.Outcome == dedup.StoreFailure,
			result.Outcome == dedup.Released, result.Outcome == dedup.Canceled:
			fmt.Println("deliver again later:", err)
		default:
			fmt.Println("dead letter:", err)
		}
	}
	// Output:
	// shipping a lamp
	// acknowledge: parcel 7 (executed)
	// acknowledge: parcel 7 (replayed)
	// dead letter: dedup: this key was used for a different request
}

func ExampleRelease() {
	runner := dedup.NewRunner(nil, dedup.Config{})
	for _, warehouseOpen := range []bool{false, true, true} {
		req := dedup.Request{Scope: "orders", Key: "m1"}
		result, err := runner.Do(context.Background(), req, func(ctx context.Context) ([]byte, error) {
			if !warehouseOpen {
				dedup.Release(ctx) // nothing has happened yet
				return nil, errors.New("warehouse closed")
			}
			return []byte("parcel 7"), nil
		})
		fmt.Println(result.Outcome, err)
	}
	// Output:
	// released warehouse closed
	// executed <nil>
	// replayed <nil>
}
