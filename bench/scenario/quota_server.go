package scenario

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const turnAwayTime = 5 * time.Millisecond

// A quotaCall travels in the context of its requests.
type quotaCall struct {
	patient   bool
	overdrawn bool // it is the one account's
	requests  atomic.Int64
}

type quotaCallKey struct{}

// A quotaServer is the API of a [QuotaScenario], as a transport with no network.
type quotaServer struct {
	QuotaScenario
	born    time.Time
	workers *server
	bucket  *rate.Limiter

	mu           sync.Mutex
	window       time.Duration // the number of the present one
	usedInWindow float64
	throttled    Fraction
	served       float64
}

func newQuotaServer(s QuotaScenario) *quotaServer {
	return &quotaServer{
		QuotaScenario: s,
		born:          time.Now(),
		workers:       newServer(Scenario{Point: s.Point, Seed: s.Seed}),
		bucket:        rate.NewLimiter(rate.Limit(s.Quota), int(s.Burst)),
	}
}

func (s *quotaServer) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, arrived := req.Context(), time.Since(s.born)
	call := ctx.Value(quotaCallKey{}).(*quotaCall)
	call.requests.Add(1)
	resp := &http.Response{StatusCode: s.status(arrived, call), Header: http.Header{}, Body: http.NoBody, Request: req}
	if resp.StatusCode == http.StatusTooManyRequests && s.RetryAfter != "" {
		resp.Header.Set("Retry-After", s.RetryAfter)
	}
	if resp.StatusCode != http.StatusOK {
		return resp, sleep(ctx, turnAwayTime)
	}
	if err := s.workers.call(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.measured(arrived) {
		s.served++
	}
	return resp, nil
}

func (s *quotaServer) status(now time.Duration, call *quotaCall) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := http.StatusOK
	switch {
	case s.Down > 0 && s.measured(now):
		status = http.StatusServiceUnavailable
	case call.overdrawn || !s.withinQuota(now):
		status = http.StatusTooManyRequests
	}
	if s.measured(now) {
		s.throttled.add(status == http.StatusTooManyRequests)
	}
	return status
}

func (s *quotaServer) withinQuota(now time.Duration) bool {
	if s.Window == 0 {
		return s.Quota == 0 || s.bucket.Allow()
	}
	if now/s.Window != s.window {
		s.window, s.usedInWindow = now/s.Window, 0
	}
	s.usedInWindow++
	return s.usedInWindow <= s.Quota*s.Window.Seconds()
}
