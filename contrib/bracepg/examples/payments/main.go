// Payments charges orders through an HTTP service whose ledger and idempotency
// records commit together, and shows that faults never charge an order twice.
//
// It starts a throwaway PostgreSQL, which must be installed. Or -db names a
// database, in which it creates three tables whose names start with "example_".
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/internal/pgtest"
)

func main() {
	url := flag.String("db", "", "the `URL` of a PostgreSQL database (default: start one)")
	flag.Parse()
	if err := run(os.Stdout, *url); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, url string) error {
	if url == "" {
		postgres, err := pgtest.Start()
		if err != nil {
			return fmt.Errorf("%w; name a database with -db", err)
		}
		defer postgres.Stop()
		url = postgres.URL
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	once, err := newService(ctx, pool)
	if err != nil {
		return err
	}
	var faults faults
	mux := http.NewServeMux()
	mux.Handle("POST /charges", faults.afterCommit(once(faults.beforeCommit(charge))))
	server := httptest.NewServer(mux)
	defer server.Close()

	payments, err := brace.New(brace.Config{Name: "payments", RequireKey: true})
	if err != nil {
		return err
	}
	client := bracehttp.NewClient(payments)
	defer client.CloseIdleConnections()

	fmt.Fprintf(out, "%-36s %12s %11s  %s\n", "", "handler runs", "ledger rows", "answers")
	for _, scene := range []struct {
		name   string
		fault  fault
		copies int
	}{
		{"all is well", noFault, 1},
		{"the order is sent 3 times at once", noFault, 3},
		{"the handler dies after its INSERT", dieBeforeCommit, 1},
		{"the reply is lost after the commit", loseReply, 1},
	} {
		order := "order-" + rand.Text()
		faults.arm(scene.fault)
		answers := make([]string, scene.copies)
		var wg sync.WaitGroup
		for i := range answers {
			wg.Go(func() { answers[i] = pay(ctx, client, server.URL, order) })
		}
		wg.Wait()
		var rows int
		if err := pool.QueryRow(ctx, "SELECT count(*) FROM example_ledger WHERE order_id = $1", order).Scan(&rows); err != nil {
			return err
		}
		fmt.Fprintf(out, "%-36s %12d %11d  %s\n", scene.name, faults.runs.Load(), rows, strings.Join(answers, ", "))
	}
	return nil
}

// pay describes the answer that the client ends up with, after any retries.
func pay(ctx context.Context, client *http.Client, url, order string) string {
	ctx = brace.WithIdempotencyKey(ctx, brace.DeriveKey(order, "charge"))
	body := fmt.Sprintf(`{"order":%q,"cents":1000}`, order)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/charges", strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	resp, err := client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return err.Error()
	}
	answer := fmt.Sprintf("%d %s", resp.StatusCode, text)
	if resp.Header.Get("Idempotent-Replayed") == "true" {
		answer += " replayed"
	}
	return answer
}
