package main

import (
	"net/http"
	"net/http/httptest"
	"sync"
)

type mood string

const (
	healthy mood = "healthy"
	flaky   mood = "flaky" // every third request fails
	slow    mood = "slow"  // every other request charges, then hangs
	down    mood = "down"
)

// paymentsServer stands in for a payments API that honours idempotency keys.
type paymentsServer struct {
	*httptest.Server

	mu       sync.Mutex
	mood     mood
	requests int
	charged  map[string]bool
}

func startPayments() *paymentsServer {
	s := &paymentsServer{mood: healthy, charged: make(map[string]bool)}
	s.Server = httptest.NewServer(s)
	return s
}

func (s *paymentsServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch failed, hangs := s.charge(r.Header.Get("Idempotency-Key")); {
	case failed:
		w.WriteHeader(http.StatusServiceUnavailable)
	case hangs:
		<-r.Context().Done()
	default:
		w.WriteHeader(http.StatusCreated)
	}
}

func (s *paymentsServer) charge(key string) (failed, hangs bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if s.mood == down || s.mood == flaky && s.requests%3 == 1 {
		return true, false
	}
	s.charged[key] = true
	return false, s.mood == slow && s.requests%2 == 0
}

func (s *paymentsServer) setMood(m mood) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mood = m
}

func (s *paymentsServer) ledger() (requests, charged int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests, len(s.charged)
}
