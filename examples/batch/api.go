package main

import (
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/brace-go/brace/bracehttp"
)

// An api stands in for someone else's service. It has a quota, and honours
// idempotency keys, whose records outlast a restart as they would in a database.
type api struct {
	addr    string
	handler http.Handler
	server  *http.Server

	mu                  sync.Mutex
	perSecond, tokens   float64 // a token bucket that holds one second's quota
	refilled            time.Time
	runs                map[string]int // by job
	requests, throttled int
}

func startAPI(perSecond float64) (*api, error) {
	a := &api{addr: "127.0.0.1:0", perSecond: perSecond, runs: make(map[string]int)}
	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{Scope: func(*http.Request) string { return "acme" }})
	a.handler = a.withinQuota(once(http.HandlerFunc(a.runJob)))
	return a, a.start()
}

func (a *api) start() error {
	listener, err := net.Listen("tcp", a.addr)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: a.handler, ReadHeaderTimeout: time.Minute}
	a.addr, a.server = listener.Addr().String(), server
	go func() { _ = server.Serve(listener) }() // It ends when stop closes the server.
	return nil
}

// stop drops every connection, so the answers to jobs that are running are lost.
func (a *api) stop() { _ = a.server.Close() }

func (a *api) withinQuota(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.takeToken() {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
}

func (a *api) takeToken() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.tokens, a.refilled = min(a.tokens+a.perSecond*now.Sub(a.refilled).Seconds(), a.perSecond), now
	if a.requests++; a.tokens < 1 {
		a.throttled++
		return false
	}
	a.tokens--
	return true
}

func (a *api) runJob(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	a.runs[r.URL.Path]++
	a.mu.Unlock()
	time.Sleep(20 * time.Millisecond)
	w.WriteHeader(http.StatusCreated)
}

// A tally is what the API saw.
type tally struct{ jobs, twice, requests, throttled int }

func (a *api) tally() tally {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := tally{jobs: len(a.runs), requests: a.requests, throttled: a.throttled}
	for _, runs := range a.runs {
		t.twice += runs - 1
	}
	return t
}
