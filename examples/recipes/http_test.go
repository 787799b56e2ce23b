// Package recipes_test holds the examples of docs/recipes.md that need only the
// root module. Each runs against loopback servers of its own.
package recipes_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// startFlaky starts a server that answers its first request with status.
func startFlaky(status int) *httptest.Server {
	var started atomic.Bool
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !started.Swap(true) {
			w.WriteHeader(status)
		}
		fmt.Fprint(w, "in stock")
	}))
}

// startEvents starts a server that sends three events, with a pause before each.
func startEvents(pause time.Duration) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 3 {
			_ = http.NewResponseController(w).Flush()
			time.Sleep(pause)
			fmt.Fprintf(w, "data: %d\n\n", i)
		}
	}))
}

func get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if err := bracehttp.ResponseError(resp); err != nil {
		return nil, err // a failed status, and why retrying stopped
	}
	return io.ReadAll(resp.Body)
}

func printGet(ctx context.Context, client *http.Client, url string) {
	body, err := get(ctx, client, url)
	fmt.Println(strings.Join(strings.Fields(string(body)), " "), err)
}

func Example_httpAPI() {
	server := startFlaky(http.StatusServiceUnavailable)
	defer server.Close()

	catalog, err := brace.New(brace.Config{Name: "catalog", Timeout: 2 * time.Second})
	if err != nil {
		log.Println(err)
		return
	}
	client := bracehttp.NewClient(catalog)

	printGet(context.Background(), client, server.URL+"/items/42")
	fmt.Println(catalog.Stats().Attempts, "attempts")
	// Output:
	// in stock <nil>
	// 2 attempts
}

// The events take longer than the timeout, which bounds only the wait for the headers.
func Example_stream() {
	server := startEvents(400 * time.Millisecond)
	defer server.Close()
	feed, err := brace.New(brace.Config{Name: "feed", Timeout: time.Second})
	if err != nil {
		log.Println(err)
		return
	}
	ctx, client := context.Background(), bracehttp.NewClient(feed)

	ctx = bracehttp.Streaming(ctx, 30*time.Second) // the longest silence

	printGet(ctx, client, server.URL+"/events")
	// Output: data: 0 data: 1 data: 2 <nil>
}

func Example_proxy() {
	server := startEvents(400 * time.Millisecond)
	defer server.Close()
	target := &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
	upstream, err := brace.New(brace.Config{Name: "upstream", Timeout: time.Second})
	if err != nil {
		log.Println(err)
		return
	}

	proxy := &httputil.ReverseProxy{
		Transport: bracehttp.NewTransport(upstream, bracehttp.TransportConfig{}),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out = r.Out.WithContext(bracehttp.Streaming(r.Out.Context(), time.Minute))
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			bracehttp.WriteError(w, err)
		},
	}

	front := httptest.NewServer(proxy)
	defer front.Close()
	printGet(context.Background(), front.Client(), front.URL+"/events")

	upstream.Breaker().ForceOpen()
	_, err = get(context.Background(), front.Client(), front.URL+"/events")
	fmt.Println(err)
	// Output:
	// data: 0 data: 1 data: 2 <nil>
	// HTTP 503 Service Unavailable
}
