// Overload has a background export ask a service on loopback for far more than it
// can give, while customers check out. With a plain client the checkouts wait behind
// the export. With brace they stay quick, and the export gets what they leave.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	workers = 8
	service = 40 * time.Millisecond // so it can answer 200 requests a second

	checkoutRate = 50  // a second
	exportRate   = 350 // a second, after the first
)

func main() {
	if err := run(os.Stdout, 6); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, seconds int) error {
	fmt.Fprintf(out, "The service answers %d requests a second, in %v each. Customers make %d checkouts\n", workers*time.Second/service, service, checkoutRate)
	fmt.Fprintf(out, "a second. From second 1, an export asks for %d orders a second more.\n", exportRate)
	plainShop := func(orders string) (*shop, error) { return &shop{&http.Client{Timeout: timeout}, orders}, nil }
	plain, err := trade(plainShop, seconds)
	if err != nil {
		return err
	}
	plain.print(out, "With a plain client:")

	braced, err := trade(newShop, seconds)
	if err != nil {
		return err
	}
	braced.print(out, "With brace:")
	return nil
}

// A tally is how the calls of one kind fared that began in one second.
type tally struct {
	mu        sync.Mutex
	succeeded []time.Duration
	failed    int
}

func (t *tally) call(fn func(context.Context) error) {
	began := time.Now()
	err := fn(context.Background())
	took := time.Since(began)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.failed++
	} else {
		t.succeeded = append(t.succeeded, took)
	}
}

func (t *tally) median() time.Duration {
	if len(t.succeeded) == 0 {
		return 0
	}
	slices.Sort(t.succeeded)
	return t.succeeded[len(t.succeeded)/2]
}

type report struct{ checkouts, exports []tally }

// trade starts the service and a shop, and makes calls however earlier ones fare.
func trade(open func(orders string) (*shop, error), seconds int) (report, error) {
	server := httptest.NewServer(orders())
	defer server.Close()
	s, err := open(server.URL)
	if err != nil {
		return report{}, err
	}
	defer s.client.CloseIdleConnections()

	r, began := report{make([]tally, seconds), make([]tally, seconds)}, time.Now()
	var calls sync.WaitGroup
	offer := func(tallies []tally, fromSecond, rate int, fn func(context.Context) error) {
		for i := fromSecond * rate; i < seconds*rate; i++ {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(rate))))
			calls.Go(func() { tallies[i/rate].call(fn) })
		}
	}
	calls.Go(func() { offer(r.checkouts, 0, checkoutRate, s.checkout) })
	calls.Go(func() { offer(r.exports, 1, exportRate, s.exportOrder) })
	calls.Wait()
	return r, nil
}

// orders serves requests in turn, and knows nothing of priorities.
func orders() http.HandlerFunc {
	busy := make(chan struct{}, workers)
	return func(_ http.ResponseWriter, r *http.Request) {
		select {
		case busy <- struct{}{}:
			time.Sleep(service)
			<-busy
		case <-r.Context().Done():
		}
	}
}

func (r report) print(out io.Writer, title string) {
	const row = "%6v  %14v  %6v  %6v  %12v  %6v\n"
	fmt.Fprintf(out, "\n%s\n"+row, title, "second", "checkouts done", "median", "failed", "exports done", "failed")
	for i := range r.checkouts {
		c, e, median := &r.checkouts[i], &r.exports[i], "-"
		if len(c.succeeded) > 0 {
			median = c.median().Round(time.Millisecond).String()
		}
		fmt.Fprintf(out, row, i, len(c.succeeded), median, c.failed, len(e.succeeded), e.failed)
	}
}
