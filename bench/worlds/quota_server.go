package worlds

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// bodyHeader stands for a request's body.
const bodyHeader = "X-Body"

// A headerStyle is how an API tells of its quota.
type headerStyle string

const (
	noHeaders   headerStyle = "no headers"
	retryAfter  headerStyle = "Retry-After"
	unixReset   headerStyle = "GitHub's headers"
	bucketReset headerStyle = "OpenAI's headers"
)

type quotaServer struct {
	*QuotaWorld
	born time.Time

	mu                  sync.Mutex
	random              *rand.Rand
	buckets             []bucket
	requests, throttled float64
}

type bucket struct{ used, asOf float64 }

func newQuotaServer(w *QuotaWorld) *quotaServer {
	return &quotaServer{QuotaWorld: w, born: time.Now(), random: rand.New(rand.NewPCG(w.Seed, 7)), buckets: make([]bucket, w.Quotas)}
}

func (s *quotaServer) RoundTrip(req *http.Request) (*http.Response, error) {
	quota, err := strconv.Atoi(req.Header.Get(bodyHeader))
	if err != nil {
		return nil, err
	}
	resp, took := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}, s.service
	b, ok := s.take(quota)
	if !ok {
		resp.StatusCode, took = http.StatusTooManyRequests, 5*time.Millisecond
	}
	s.describe(resp, b)
	if err := answerAfter(req.Context(), took, nil); err != nil {
		return nil, err
	}
	return resp, nil
}

// take returns the quota's bucket as the request leaves it.
func (s *quotaServer) take(quota int) (_ bucket, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, now := &s.buckets[quota], time.Since(s.born).Seconds()
	if !s.fixed {
		b.used = max(b.used-(now-b.asOf)*s.rate, 0)
	} else if math.Floor(now/s.window) > math.Floor(b.asOf/s.window) {
		b.used = 0
	}
	b.asOf = now
	s.requests++
	if b.used+1 > s.rate*s.window || s.random.Float64() < s.stray {
		s.throttled++
		return *b, false
	}
	b.used++
	return *b, true
}

func (s *quotaServer) describe(resp *http.Response, b bucket) {
	size := s.rate * s.window
	left := size - b.used
	next, full := max(1-left, 1e-3)/s.rate, b.used/s.rate
	if s.fixed {
		next = s.window - math.Mod(b.asOf, s.window)
		full = next
	}
	switch h := resp.Header; {
	case s.headers == retryAfter && resp.StatusCode == http.StatusTooManyRequests:
		h.Set("Retry-After", fmt.Sprint(math.Ceil(next)))
	case s.headers == unixReset:
		h.Set("X-RateLimit-Limit", fmt.Sprint(size))
		h.Set("X-RateLimit-Remaining", fmt.Sprint(int(left)))
		h.Set("X-RateLimit-Reset", fmt.Sprint(time.Now().Add(seconds(full)+time.Second-1).Unix()))
	case s.headers == bucketReset:
		h.Set("X-RateLimit-Limit-Requests", fmt.Sprint(size))
		h.Set("X-RateLimit-Remaining-Requests", fmt.Sprint(int(left)))
		h.Set("X-RateLimit-Reset-Requests", seconds(full).Round(time.Millisecond).String())
	}
}
