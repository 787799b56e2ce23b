package recipes_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// The name is that of a headless service. Here it is the loopback host's.
func Example_kubernetes() {
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) }))
	defer pod.Close()
	service := strings.Replace(pod.Listener.Addr().String(), "127.0.0.1", "localhost", 1)

	search, err := brace.New(brace.Config{
		Name:      "search",
		Endpoints: []string{"dns+http://" + service}, // such as search-pods.shop.svc.cluster.local:8080
	})
	if err != nil {
		log.Println(err)
		return
	}
	client := bracehttp.NewClient(search)
	resp, err := client.Get("http://search/items")
	if err != nil {
		log.Println(err)
		return
	}
	defer resp.Body.Close()
	_, _ = io.Copy(os.Stdout, resp.Body)
	// Output: /items
}

// One replica is down, and no call fails.
func Example_replicas() {
	start := func(status int) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
	}
	down, well, remote := start(http.StatusServiceUnavailable), start(http.StatusOK), start(http.StatusOK)
	defer down.Close()
	defer well.Close()
	defer remote.Close()
	zoneA, zoneB, otherRegion := down.URL, well.URL, remote.URL

	search, err := brace.New(brace.Config{
		Name:      "search",
		Endpoints: []string{zoneA, zoneB}, // base URLs
		Standby:   []string{otherRegion},
	})
	if err != nil {
		log.Println(err)
		return
	}

	client := bracehttp.NewClient(search)
	for range 20 {
		if _, err := get(context.Background(), client, "http://search/items?q=go"); err != nil {
			fmt.Println(err)
		}
	}
	endpoints := search.Endpoints()
	fmt.Println(endpoints[1].Attempts, "served in zone B, and", endpoints[2].Attempts, "by the standby")
	// Output: 20 served in zone B, and 0 by the standby
}
