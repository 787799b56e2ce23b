package bracehttp_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func ExampleNewClient_replicas() {
	stock := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "7 in stock") })
	first, second, far := httptest.NewServer(stock), httptest.NewServer(stock), httptest.NewServer(stock)
	defer second.Close()
	defer far.Close()
	first.Close() // This replica is down.

	catalog, err := brace.New(brace.Config{
		Name:      "catalog",
		Timeout:   2 * time.Second,
		Endpoints: []string{first.URL, second.URL},
		Standby:   []string{far.URL},
	})
	if err != nil {
		panic(err)
	}
	client := bracehttp.NewClient(catalog)
	defer client.CloseIdleConnections()

	resp, err := client.Get("http://catalog/stock/42") // Either replica may answer.
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Println(string(body))
	// Output: 7 in stock
}
