package recipes_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func Example_rateLimitedAPI() {
	server := startFlaky(http.StatusTooManyRequests)
	defer server.Close()

	geocoder, err := brace.New(brace.Config{
		Name:      "geocoder",
		RateLimit: brace.RateLimitConfig{PerSecond: 50},
	})
	if err != nil {
		log.Println(err)
		return
	}

	client, start := bracehttp.NewClient(geocoder), time.Now()
	for range 10 {
		if _, err := get(context.Background(), client, server.URL); err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println(geocoder.Stats().Attempts, "attempts; within the quota:", time.Since(start) >= 10*time.Second/50)
	// Output: 11 attempts; within the quota: true
}
