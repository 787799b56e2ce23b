// Checkout takes orders through inventory, payments and recommendations, on
// loopback servers. Payments loses 30% of its replies, every order is delivered
// twice, and recommendations goes down halfway. Nobody is charged twice.
//
// shop.go is the client side, and services.go the server side.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"github.com/brace-go/brace/bracetest"
)

func main() {
	services := startServices(oncePerKey())
	confirmed, err := takeOrders(context.Background(), services, 500)
	services.close()
	if err != nil {
		log.Fatal(err)
	}
	report(os.Stdout, services, confirmed)
}

// takeOrders plays a queue that delivers each order twice, to 16 workers.
func takeOrders(ctx context.Context, services *services, orders int) (map[string]confirmation, error) {
	shop, err := newShop(services.addresses())
	if err != nil {
		return nil, err
	}
	var (
		deliveries = make(chan order)
		workers    sync.WaitGroup
		mu         sync.Mutex
		confirmed  = make(map[string]confirmation)
	)
	for range 16 {
		workers.Go(func() {
			for o := range deliveries {
				c, err := shop.checkout(ctx, o)
				if err != nil {
					continue // a real queue would deliver it again later
				}
				mu.Lock()
				confirmed[o.id] = c
				mu.Unlock()
			}
		})
	}
	for i := range orders {
		if i == orders/2 {
			services.recommendationsFaults.Set(bracetest.Config{ErrorRate: 1})
		}
		o := order{id: fmt.Sprintf("order-%d", i), customer: fmt.Sprintf("customer-%d", i%10)}
		deliveries <- o
		deliveries <- o
	}
	close(deliveries)
	workers.Wait()
	return confirmed, nil
}

func report(out io.Writer, s *services, confirmed map[string]confirmation) {
	cached := 0
	for _, c := range confirmed {
		if c.fromCache {
			cached++
		}
	}
	lost, requests := s.lostReplies()
	fmt.Fprintf(out, "shop       %d orders confirmed, %d with recommendations from the cache\n", len(confirmed), cached)
	fmt.Fprintf(out, "payments   %d requests, %d replies lost\n", requests, lost)
	fmt.Fprintf(out, "reserved   %d orders, %d more than once\n", len(s.reservations.entries()), s.reservations.repeated())
	fmt.Fprintf(out, "charged    %d orders, %d more than once\n", len(s.charges.entries()), s.charges.repeated())
	fmt.Fprintf(out, "captured   %d orders, %d more than once\n", len(s.captures.entries()), s.captures.repeated())
}
