package recipes_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
)

// The job begins in an outage, which would end ordinary calls, and sends every invoice.
func Example_batchJob() {
	billing, err := brace.New(brace.Config{Name: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	type invoice struct{ ID string }
	invoices := make(chan invoice, 100)
	for i := range cap(invoices) {
		invoices <- invoice{fmt.Sprint("invoice-", i)}
	}
	close(invoices)

	var sent atomic.Int32
	backAt := time.Now().Add(500 * time.Millisecond)
	send := func(context.Context, invoice) error {
		if time.Now().Before(backAt) {
			return errors.New("connection refused")
		}
		sent.Add(1)
		return nil
	}
	ctx := context.Background()

	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for inv := range invoices {
				ctx := brace.WithIdempotencyKey(brace.Patient(ctx), inv.ID)
				err := billing.Do(ctx, func(ctx context.Context) error { return send(ctx, inv) })
				if err != nil {
					fmt.Println("skipped", inv.ID, err)
				}
			}
		})
	}
	workers.Wait()

	fmt.Println(sent.Load(), "sent")
	// Output: 100 sent
}

// Exports have filled the bulkhead and its queue, and a checkout still gets through.
func Example_priorities() {
	orders, err := brace.New(brace.Config{
		Name:     "orders",
		Bulkhead: brace.BulkheadConfig{MaxConcurrent: 50, MaxQueue: 100},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	checkout := brace.WithPriority(ctx, brace.PriorityCritical)
	export := brace.WithPriority(ctx, brace.PriorityBackground)

	var calls sync.WaitGroup
	finish, shed := make(chan struct{}), make(chan error, 150)
	query := func(ctx context.Context) error { <-finish; return ctx.Err() }
	for range 150 {
		calls.Go(func() {
			if err := orders.Do(export, query); err != nil {
				shed <- err
			}
		})
	}
	for orders.Stats().Bulkhead.Waiting < 100 {
		time.Sleep(time.Millisecond)
	}

	calls.Go(func() { fmt.Println("checkout:", orders.Do(checkout, query)) })
	fmt.Println("an export was shed:", errors.Is(<-shed, brace.ErrBulkheadFull))
	close(finish)
	calls.Wait()
	// Output:
	// an export was shed: true
	// checkout: <nil>
}
