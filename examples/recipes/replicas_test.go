package recipes_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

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
		if _, err := get(context.Background(), client, zoneA+"/search?q=go"); err != nil {
			fmt.Println(err)
		}
	}
	endpoints := search.Endpoints()
	fmt.Println(endpoints[1].Attempts, "served in zone B, and", endpoints[2].Attempts, "by the standby")
	// Output: 20 served in zone B, and 0 by the standby
}
