// Quickstart charges orders against a payments server on loopback that goes
// healthy, flaky, slow, down and healthy again, and prints what brace does.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/brace-go/brace"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	server := startPayments()
	defer server.Close()
	timeline := newTimeline(out)

	// Make one Dependency for each thing that you call, and keep it. Name and
	// Timeout are enough; the breaker is set here only to keep the story short.
	payments, err := brace.New(brace.Config{
		Name:      "payments",
		Timeout:   300 * time.Millisecond,
		Breaker:   brace.BreakerConfig{ConsecutiveFailures: 5, OpenFor: time.Second},
		Observers: []brace.Observer{timeline.observe},
	})
	if err != nil {
		return err
	}
	shop := &shop{payments: payments, url: server.URL}

	orders := 0
	for _, phase := range []struct {
		mood   mood
		orders int
	}{{healthy, 3}, {flaky, 4}, {slow, 3}, {down, 9}, {healthy, 7}} {
		server.setMood(phase.mood)
		timeline.heading("payments is %s", phase.mood)
		for range phase.orders {
			orders++
			order := fmt.Sprintf("order-%d", orders)
			result, err := shop.checkout(ctx, order)
			if err != nil {
				return err
			}
			timeline.line("%s %s", order, result)
			time.Sleep(250 * time.Millisecond)
		}
	}

	timeline.heading("charging the %d queued orders", len(shop.queue))
	if err := shop.drain(ctx); err != nil {
		return err
	}
	timeline.totals(payments.Stats())
	requests, charged := server.ledger()
	fmt.Fprintf(out, "server: %d requests, %d of %d orders charged\n", requests, charged, orders)
	return nil
}

type shop struct {
	payments *brace.Dependency
	url      string
	queue    []string
}

// checkout charges the order or, if payments is in trouble, queues it.
func (s *shop) checkout(ctx context.Context, order string) (string, error) {
	// Every attempt sends the same key, so a repeat cannot charge twice.
	ctx = brace.WithIdempotencyKey(ctx, order)
	return brace.GetOr(ctx, s.payments, s.charge, func(_ context.Context, cause error) (string, error) {
		if brace.VerdictOf(cause).Outcome == brace.Success {
			return "", cause // payments said no, and would say so again
		}
		s.queue = append(s.queue, order)
		return "queued for later", nil
	})
}

func (s *shop) drain(ctx context.Context) error {
	for ; len(s.queue) > 0; s.queue = s.queue[1:] {
		if _, err := brace.Get(brace.WithIdempotencyKey(ctx, s.queue[0]), s.payments, s.charge); err != nil {
			return err
		}
	}
	return nil
}

// charge is one attempt. It is spelled out to show what any client needs; for
// HTTP, bracehttp.NewClient does this for you.
func (s *shop) charge(ctx context.Context) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/charges", nil)
	if err != nil {
		return "", brace.NoRetry(err)
	}
	key, _ := brace.IdempotencyKey(ctx)
	req.Header.Set("Idempotency-Key", key)

	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode >= 500:
		return "", errors.New(resp.Status)
	case resp.StatusCode >= 400:
		return "", brace.Permanent(errors.New(resp.Status))
	}
	return "charged", nil
}
