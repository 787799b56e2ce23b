package braceredis_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/dedup"
)

func ExampleStore_Check() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379", ContextTimeoutEnabled: true})
	defer client.Close()
	store := braceredis.NewStore(client, braceredis.StoreConfig{Prefix: "payments:dedup:"})
	if err := store.Check(ctx); err != nil {
		log.Printf("idempotency keys may run twice: %v", err)
	}
}

func ExampleNewStore() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	addr := server.Addr()

	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	defer client.Close()
	store := braceredis.NewStore(client, braceredis.StoreConfig{Prefix: "payments:dedup:"})

	for _, instance := range []string{"first", "second"} {
		runner := dedup.NewRunner(store, dedup.Config{})
		req := dedup.Request{Scope: "acme", Key: "order-1"}
		result, err := runner.Do(context.Background(), req, func(context.Context) ([]byte, error) {
			return []byte("charged by the " + instance + " instance"), nil
		})
		fmt.Printf("%s: %s, %v\n", result.Outcome, result.Value, err)
	}
	// Output:
	// executed: charged by the first instance, <nil>
	// replayed: charged by the first instance, <nil>
}
