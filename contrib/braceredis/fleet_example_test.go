package braceredis_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
)

func ExampleNewFleet() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		panic(err)
	}
	defer server.Close()
	addr, ctx := server.Addr(), context.Background()

	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	defer client.Close()
	fleet := braceredis.NewFleet(client, braceredis.FleetConfig{Name: "payments"})
	defer fleet.Close()

	payments, err := brace.New(brace.Config{
		Name:    "payments",
		Breaker: brace.BreakerConfig{Fleet: fleet},
	})
	if err != nil {
		panic(err)
	}
	charge := func(context.Context) error { return nil }
	fmt.Println("first call:", payments.Do(ctx, charge))

	// An operator, on any instance, stops all calls to payments.
	if err := fleet.ForceOpen(ctx); err != nil {
		panic(err)
	}
	for payments.Breaker().State() != brace.StateOpen {
		time.Sleep(10 * time.Millisecond) // until the next poll
	}
	fmt.Println("refused:", errors.Is(payments.Do(ctx, charge), brace.ErrBreakerOpen))
	// Output:
	// first call: <nil>
	// refused: true
}
