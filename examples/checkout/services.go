package main

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/bracetest"
)

// services are the three servers that the shop calls, on loopback.
type services struct {
	payments, inventory, recommendations *httptest.Server

	reservations, charges, captures      ledger
	paymentFaults, recommendationsFaults *bracetest.Injector
}

type middleware = func(http.Handler) http.Handler

// oncePerKey is all that the servers do about repeats.
func oncePerKey() middleware {
	return bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Scope:      func(*http.Request) string { return "shop" }, // with many callers: the authenticated one
		RequireKey: true,
	})
}

func startServices(once middleware) *services {
	s := &services{
		paymentFaults:         bracetest.NewInjector(bracetest.Config{LostReplyRate: 0.3}),
		recommendationsFaults: bracetest.NewInjector(bracetest.Config{}),
	}
	payments := http.NewServeMux()
	payments.Handle("POST /charges", once(&s.charges))
	payments.Handle("POST /captures", once(&s.captures))
	s.payments = httptest.NewServer(s.paymentFaults.Handler(payments))

	inventory := http.NewServeMux()
	inventory.Handle("POST /reservations", once(&s.reservations))
	s.inventory = httptest.NewServer(inventory)

	recommendations := http.NewServeMux()
	recommendations.HandleFunc("GET /for/{customer}", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode([]string{"socks for " + r.PathValue("customer")})
	})
	s.recommendations = httptest.NewServer(s.recommendationsFaults.Handler(recommendations))
	return s
}

func (s *services) addresses() addresses {
	return addresses{s.payments.URL, s.inventory.URL, s.recommendations.URL}
}

func (s *services) close() {
	s.payments.Close()
	s.inventory.Close()
	s.recommendations.Close()
}

func (s *services) lostReplies() (lost, of int) {
	attempts := s.paymentFaults.Attempts()
	for _, attempt := range attempts {
		if attempt.ReplyLost {
			lost++
		}
	}
	return lost, len(attempts)
}

// A ledger is a handler that books every request it gets, repeats too.
type ledger struct {
	mu      sync.Mutex
	byOrder map[string]int
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id := r.FormValue("order")
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byOrder == nil {
		l.byOrder = make(map[string]int)
	}
	l.byOrder[id]++
	w.WriteHeader(http.StatusCreated)
}

func (l *ledger) entries() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.byOrder)
}

// repeated returns how many orders were booked more than once.
func (l *ledger) repeated() (orders int) {
	for _, n := range l.entries() {
		if n > 1 {
			orders++
		}
	}
	return orders
}
