package bracehttp_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// scripted starts a server that gives its first request to first, and the rest to then.
func scripted(first, then http.HandlerFunc) *httptest.Server {
	var started atomic.Bool
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if started.Swap(true) {
			then(w, r)
		} else {
			first(w, r)
		}
	}))
}

func newDependency(name string) *brace.Dependency {
	dep, err := brace.New(brace.Config{Name: name})
	if err != nil {
		log.Fatal(err)
	}
	return dep
}

func printStatus(resp *http.Response, err error) {
	if err != nil {
		fmt.Println(errors.Unwrap(err))
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
}

func ExampleNewClient() {
	catalog, err := brace.New(brace.Config{Name: "catalog", Timeout: 2 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	client := bracehttp.NewClient(catalog)

	server := scripted(answer(http.StatusServiceUnavailable), answer(http.StatusOK))
	defer server.Close()
	resp, err := client.Get(server.URL + "/items/42")
	if err != nil {
		fmt.Println("no answer:", err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", catalog.Stats().Attempts, "attempts")
	// Output: 200 OK after 2 attempts
}

func ExampleNewClient_idempotencyKey() {
	server := scripted(dropReply, func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("retried with the key", r.Header.Get("Idempotency-Key"))
		w.WriteHeader(http.StatusCreated)
	})
	defer server.Close()
	client, ctx := bracehttp.NewClient(newDependency("payments")), context.Background()

	ctx = brace.WithIdempotencyKey(ctx, "order-1")
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/charges", strings.NewReader("amount=10"))
	if err != nil {
		fmt.Println(err)
		return
	}
	printStatus(client.Do(req))
	// Output:
	// retried with the key order-1
	// 201 Created
}

func ExampleResponseError() {
	server := httptest.NewServer(answer(http.StatusServiceUnavailable))
	defer server.Close()
	resp, err := bracehttp.NewClient(newDependency("catalog")).Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()

	if err := bracehttp.ResponseError(resp); err != nil {
		fmt.Println(err)
		fmt.Println(errors.Is(err, brace.ErrRetriesExhausted))
	}
	// Output:
	// catalog: retries exhausted after 3 attempts: HTTP 503 Service Unavailable
	// true
}

func ExampleTransportConfig_classify() {
	server := scripted(answer(http.StatusInternalServerError, "Error-Code", "index_locked"), answer(http.StatusOK))
	defer server.Close()
	search := newDependency("search")

	transport := bracehttp.NewTransport(search, bracehttp.TransportConfig{
		Classify: func(a bracehttp.Attempt) brace.Verdict {
			if a.Err == nil && a.Response.Header.Get("Error-Code") == "index_locked" {
				a.Verdict.Retry = brace.Retryable // this server knows that it did nothing
			}
			return a.Verdict
		},
	})

	client := &http.Client{Transport: transport}
	printStatus(client.Post(server.URL, "text/plain", strings.NewReader("socks")))
	// Output: 200 OK
}

func ExampleTransportConfig_hedger() {
	server := scripted(hang, answer(http.StatusOK))
	defer server.Close()
	search := newDependency("search")

	transport := bracehttp.NewTransport(search, bracehttp.TransportConfig{
		Hedger: brace.NewHedger(brace.HedgerConfig{Delay: 50 * time.Millisecond}),
	})

	client := &http.Client{Transport: transport}
	printStatus(client.Get(server.URL))
	fmt.Println("hedges:", search.Stats().Hedges)
	// Output:
	// 200 OK
	// hedges: 1
}

func ExampleNewGroupTransport() {
	dead, healthy := httptest.NewServer(answer(http.StatusBadGateway)), httptest.NewServer(answer(http.StatusOK))
	defer dead.Close()
	defer healthy.Close()

	hosts := brace.NewGroup(brace.GroupConfig{
		Member: brace.Config{
			Name:     "webhooks",
			Breaker:  brace.BreakerConfig{ConsecutiveFailures: 2, OpenFor: time.Minute},
			Bulkhead: brace.BulkheadConfig{MaxConcurrent: 10}, // for each host
		},
		MaxConcurrent: 2000, // for all hosts
	})
	client := &http.Client{Transport: bracehttp.NewGroupTransport(hosts, bracehttp.TransportConfig{})}

	for _, url := range []string{dead.URL, dead.URL, dead.URL, healthy.URL} {
		printStatus(client.Post(url, "application/json", strings.NewReader("{}")))
	}
	// Output:
	// 502 Bad Gateway
	// 502 Bad Gateway
	// webhooks: circuit breaker open
	// 200 OK
}

func ExampleStreaming() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "packed\nshipped\n")
	}))
	defer server.Close()
	client, ctx := bracehttp.NewClient(newDependency("tracking")), context.Background()

	ctx = bracehttp.Streaming(ctx, 30*time.Second) // the longest silence
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/events", nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	resp, err := client.Do(req)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	for events := bufio.NewScanner(resp.Body); events.Scan(); {
		fmt.Println(events.Text())
	}
	// Output:
	// packed
	// shipped
}

func ExampleDeadline() {
	handler := bracehttp.Deadline(bracehttp.DeadlineConfig{Max: 30 * time.Second})(
		http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			deadline, _ := r.Context().Deadline()
			fmt.Println("time left:", time.Until(deadline).Round(10*time.Second))
		}))

	for _, ms := range []string{"10000", "600000", "0"} {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("X-Request-Timeout-Ms", ms)
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code)
	}
	// Output:
	// time left: 10s
	// 200
	// time left: 30s
	// 200
	// 504
}

func ExampleShed() {
	shed := bracehttp.Shed(brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1}))
	entered, leave := make(chan struct{}), make(chan struct{})
	defer close(leave)
	handler := shed(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		close(entered)
		<-leave
	}))
	go handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	<-entered

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, "Retry-After:", w.Header().Get("Retry-After"))
	// Output: 503 Retry-After: 1
}

func ExampleRetryGuard() {
	database := newDependency("database")
	handler := bracehttp.RetryGuard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if database.Do(r.Context(), func(context.Context) error { return errors.New("down") }) != nil {
			http.Error(w, "try later", http.StatusServiceUnavailable)
		}
	}))

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, "X-Should-Retry:", w.Header().Get("X-Should-Retry"))
	// Output: 503 X-Should-Retry: false
}

func ExampleWriteError() {
	w := httptest.NewRecorder()
	bracehttp.WriteError(w, brace.ErrTimeout)
	fmt.Println(w.Code, w.Header().Get("Content-Type"))
	// Output: 504 application/problem+json
}
