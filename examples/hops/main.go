// Hops calls through five servers on loopback, each allowed 3 attempts at the
// next. When the last one fails, 3 requests reach it and not 243. When it hangs,
// every hop stops at the first caller's deadline.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"time"

	"github.com/brace-go/brace/bracehttp"
)

const hops = 5

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	failing, err := callThroughHops(unavailable, 10*time.Second)
	if err != nil {
		return err
	}
	failing.print(out, "The last hop always answers 503, and the caller waits 10s.")

	hanging, err := callThroughHops(hang, time.Second)
	if err != nil {
		return err
	}
	hanging.print(out, "The last hop hangs, and the caller waits 1s.")
	return nil
}

func unavailable(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusServiceUnavailable)
}

func hang(w http.ResponseWriter, r *http.Request) {
	<-r.Context().Done()
	bracehttp.WriteError(w, r.Context().Err())
}

// callThroughHops starts the servers, makes one call, and waits until all are idle.
func callThroughHops(last http.HandlerFunc, wait time.Duration) (*trace, error) {
	t, handler := new(trace), last
	var client *http.Client
	var url string
	for hop := hops - 1; hop >= 0; hop-- {
		server := httptest.NewServer(withMiddleware(t.record(hop, handler)))
		defer server.Close()

		var err error
		if client, err = newClient(fmt.Sprintf("hop %d", hop+1)); err != nil {
			return nil, err
		}
		url = server.URL
		handler = forwardTo(client, url)
	}

	t.start = time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		err = bracehttp.ResponseError(resp)
	}
	t.result = err
	return t, nil
}

// A trace is what each hop saw of one call.
type trace struct {
	start  time.Time
	result error

	mu   sync.Mutex
	hops [hops]struct {
		requests int
		given    time.Duration // the most time that a request came with
		stopped  time.Time     // when its last request ended
	}
}

func (t *trace) record(hop int, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		deadline, _ := r.Context().Deadline()
		given := time.Until(deadline)
		next(w, r)

		t.mu.Lock()
		defer t.mu.Unlock()
		h := &t.hops[hop]
		h.requests++
		h.given, h.stopped = max(h.given, given), time.Now()
	}
}

func (t *trace) print(out io.Writer, title string) {
	fmt.Fprintf(out, "%s\n  hop  requests  time given  stopped after\n", title)
	for i, h := range t.hops {
		fmt.Fprintf(out, "  %3d  %8d  %7d ms  %10d ms\n", i+1, h.requests, h.given.Milliseconds(), h.stopped.Sub(t.start).Milliseconds())
	}
	fmt.Fprintf(out, "  The caller gets: %v\n\n", t.result)
}
