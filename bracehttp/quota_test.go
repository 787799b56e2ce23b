package bracehttp_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// A quotaClient has the default settings, and calls a handler with no socket.
type quotaClient struct {
	*http.Client
	dep      *brace.Dependency
	requests atomic.Int64
}

func newQuotaClient(t *testing.T, h http.HandlerFunc) *quotaClient {
	d, err := brace.New(brace.Config{Name: "api"})
	require.NoError(t, err)
	c := &quotaClient{dep: d}
	c.Client = &http.Client{Transport: bracehttp.NewTransport(d, bracehttp.TransportConfig{
		Base: handlerAsBase(func(w http.ResponseWriter, r *http.Request) {
			c.requests.Add(1)
			h(w, r)
		}),
	})}
	return c
}

func (c *quotaClient) get(ctx context.Context, path string, header ...string) reply {
	return fetch(c.Client, newRequest(ctx, http.MethodGet, "http://api.test"+path, nil, header...))
}

// getAtOnce reports whether a GET succeeded with no wait.
func (c *quotaClient) getAtOnce(ctx context.Context, path string, header ...string) bool {
	start := time.Now()
	return c.get(ctx, path, header...).failure == nil && time.Since(start) == 0
}

// every starts n calls, a gap apart, and waits for them.
func every(gap time.Duration, n int, call func(i int)) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { call(i) })
		time.Sleep(gap)
	}
	calls.Wait()
}

func TestAThrottledRequestIsRetriedAfterItsPauseIfThatIsSafe(t *testing.T) {
	for _, tc := range []struct {
		method string
		first  http.HandlerFunc
		after  time.Duration // 0 for no retry
	}{
		{http.MethodPost, answer(http.StatusTooManyRequests, "retry-after-ms", "1500"), 1500 * time.Millisecond},
		{http.MethodGet, answer(http.StatusServiceUnavailable, "retry-after-ms", "1500"), 1500 * time.Millisecond},
		{http.MethodGet, answer(http.StatusForbidden, "Retry-After", "5"), 5 * time.Second},
		{http.MethodPost, answer(http.StatusForbidden, "Retry-After", "5"), 0},
		{http.MethodGet, answer(http.StatusTooManyRequests, "x-ratelimit-limit-requests", "60", "x-ratelimit-remaining-requests", "0", "x-ratelimit-reset-requests", "2m"), 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, next := time.Now(), tc.first
			c := newQuotaClient(t, func(w http.ResponseWriter, r *http.Request) {
				next(w, r)
				next = answer(http.StatusOK)
			})
			err := fetch(c.Client, newRequest(brace.Patient(t.Context()), tc.method, "http://api.test", nil)).failure
			assert.Equal(t, tc.after == 0, brace.VerdictOf(err).Throttled)
			assert.WithinRange(t, time.Now(), start.Add(tc.after), start.Add(tc.after*5/4))
		})
	}
}

func TestNoCountInAHeaderHoldsACallBack(t *testing.T) {
	for _, remaining := range []string{"4", "0"} {
		synctest.Test(t, func(t *testing.T) {
			c := newQuotaClient(t, answer(http.StatusOK, "RateLimit-Remaining", remaining, "RateLimit-Reset", "1"))
			every(time.Millisecond, 1000, func(i int) {
				assert.True(t, c.getAtOnce(t.Context(), "/", "X-Customer", strconv.Itoa(i)))
			})
		})
	}
}

func TestASpentQuotaBindsOnlyItsOwnRequests(t *testing.T) {
	type request struct {
		quota, path string
		header      []string
	}
	bearer := func(token string) []string { return []string{"Authorization", "Bearer " + token} }
	for name, tc := range map[string]struct{ spent, same, other request }{
		"route":        {request{path: "/search/issues?q=a"}, request{path: "/search/issues?q=b"}, request{path: "/repos/go/issues"}},
		"route's IDs":  {request{path: "/orders/17"}, request{path: "/orders/6f1c2a9e-03d4-4b7a-9c55-1d2e3f4a5b6c"}, request{path: "/users/17"}},
		"bearer token": {request{header: bearer("a")}, request{header: bearer("a")}, request{header: bearer("b")}},
		"API key":      {request{header: []string{"X-Api-Key", "a"}}, request{header: []string{"X-Api-Key", "a", "X-Request-Id", "1"}}, request{header: []string{"X-Api-Key", "b"}}},
		"query key":    {request{path: "/?key=a"}, request{path: "/?key=a&page_token=2"}, request{path: "/?key=b"}},
		"WithQuota":    {request{quota: "large"}, request{quota: "large", path: "/other"}, request{quota: "small"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newQuotaClient(t, func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("X-Spent") != "" {
						reset := fmt.Sprint(time.Now().Truncate(time.Hour).Add(time.Hour).Unix())
						answer(http.StatusForbidden, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset)(w, r)
					}
				})
				spend := func(ctx context.Context, r request) error {
					return c.get(brace.WithQuota(ctx, r.quota), r.path, append(r.header, "X-Spent", "yes")...).failure
				}
				job, stop := context.WithCancel(brace.Patient(t.Context()))
				defer stop()
				for range 20 {
					go func() { _ = spend(job, tc.spent) }()
				}
				every(100*time.Millisecond, 100, func(int) {
					_ = spend(t.Context(), tc.spent)
					assert.True(t, c.getAtOnce(brace.WithQuota(t.Context(), tc.other.quota), tc.other.path, tc.other.header...))
				})
				assert.Greater(t, c.dep.Stats().PausedFor, 59*time.Minute)

				before := c.requests.Load()
				for range 100 {
					assert.Error(t, spend(t.Context(), tc.same))
				}
				assert.Less(t, c.requests.Load()-before, int64(25), "only a sample goes")
			})
		})
	}
}

func TestA503WithAPauseAndASpentQuotaIsThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		used := make(map[int64]int)
		c := newQuotaClient(t, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			used[time.Now().Unix()]++
			if used[time.Now().Unix()] > 5 {
				answer(http.StatusServiceUnavailable, "Retry-After", "1", "X-RateLimit-Remaining", "0")(w, r)
			}
		})
		every(0, 10, func(int) {
			for range 20 {
				assert.NoError(t, c.get(t.Context(), "/").failure)
			}
		})
		assert.Positive(t, c.dep.Stats().Throttled)
		assert.Zero(t, c.dep.Stats().StateChanges)
	})
}

func TestA403WithRequestsLeftIsAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newQuotaClient(t, answer(http.StatusForbidden, "Retry-After", "0", "X-RateLimit-Remaining", "59"))
		assert.Equal(t, http.StatusForbidden, c.get(t.Context(), "/").status)
		assert.Equal(t, http.StatusForbidden, c.get(brace.Patient(t.Context()), "/").status)
		assert.EqualValues(t, 2, c.requests.Load())
	})
}

func TestAnAccountThatIsOutOfCreditIsToldAtOnce(t *testing.T) {
	for _, body := range []string{`{"error": {"message": "Check your plan.", "code": "insufficient_quota"}}`, `{"code":"insufficient_quota"}`} {
		synctest.Test(t, func(t *testing.T) {
			c := newQuotaClient(t, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusTooManyRequests)
				_, _ = io.WriteString(w, body)
			})
			start := time.Now()
			for range 100 {
				got := fetch(c.Client, newRequest(brace.Patient(t.Context()), http.MethodPost, "http://api.test", strings.NewReader("{}")))
				require.Equal(t, http.StatusTooManyRequests, got.status)
				require.Equal(t, body, got.body)
			}
			assert.Zero(t, time.Since(start))
			assert.EqualValues(t, 100, c.requests.Load())
		})
	}
}
