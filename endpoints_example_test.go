package brace_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/brace-go/brace"
)

func ExampleEndpoint() {
	clients := map[string]func(context.Context) (string, error){
		"cache-1:6379": func(context.Context) (string, error) { return "", errors.New("connection refused") },
		"cache-2:6379": func(context.Context) (string, error) { return "7 in stock", nil },
	}
	cache, err := brace.New(brace.Config{Name: "cache", Endpoints: []string{"cache-1:6379", "cache-2:6379"}})
	if err != nil {
		log.Fatal(err)
	}

	stock, err := brace.Get(context.Background(), cache, func(ctx context.Context) (string, error) {
		read := clients[brace.Endpoint(ctx)]
		return read(ctx)
	})
	fmt.Println(stock, err)
	// Output: 7 in stock <nil>
}
