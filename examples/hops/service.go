package main

import (
	"io"
	"net/http"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// This file is the part to copy: a service that is called, and calls another.

func withMiddleware(handler http.Handler) http.Handler {
	deadline := bracehttp.Deadline(bracehttp.DeadlineConfig{Max: 30 * time.Second})
	shed := bracehttp.Shed(brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1000}))
	return deadline(shed(bracehttp.RetryGuard(handler)))
}

// newClient has the defaults: 3 attempts, of 5 seconds each.
func newClient(name string) (*http.Client, error) {
	dependency, err := brace.New(brace.Config{Name: name})
	if err != nil {
		return nil, err
	}
	return bracehttp.NewClient(dependency), nil
}

func forwardTo(client *http.Client, url string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The request's context carries the caller's deadline onwards.
		req, err := http.NewRequestWithContext(r.Context(), http.MethodGet, url, nil)
		if err != nil {
			http.Error(w, "bad address", http.StatusInternalServerError)
			return
		}
		resp, err := client.Do(req)
		if err == nil {
			defer resp.Body.Close()
			err = bracehttp.ResponseError(resp)
		}
		if err != nil {
			bracehttp.WriteError(w, err)
			return
		}
		_, _ = io.Copy(w, resp.Body)
	}
}
