package bracehttp_test

import (
	"context"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

const callersPriority = "X-Request-Priority"

// priorityTaken returns what a handler sees of a request that was of low priority before.
func priorityTaken(value string) (priority brace.Priority) {
	r := newRequest(brace.WithPriority(context.Background(), brace.PriorityLow), http.MethodGet, "/", nil, callersPriority, value)
	bracehttp.TrustPriority(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		priority = brace.PriorityOf(r.Context())
	})).ServeHTTP(httptest.NewRecorder(), r)
	return priority
}

var prioritiesAsWritten = map[string]brace.Priority{
	"8": 8, "0": 0, "\t -8  ": -8, `"+3"`: 3, "128": 127, "-99999999999999999999": -128,
	"": brace.PriorityLow, "high": brace.PriorityLow, "1.5": brace.PriorityLow, "0x10": brace.PriorityLow, "999x": brace.PriorityLow,
}

func TestTrustPriorityClampsAndIgnoresJunk(t *testing.T) {
	for value, want := range prioritiesAsWritten {
		assert.Equal(t, want, priorityTaken(value), value)
	}
}

func FuzzTrustPriority(f *testing.F) {
	for value := range prioritiesAsWritten {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		want := brace.PriorityLow
		if n, ok := new(big.Int).SetString(strings.Trim(value, " \t\""), 10); ok {
			nearest, _ := n.Float64()
			want = brace.Priority(min(max(nearest, -128), 127))
		}
		require.Equal(t, want, priorityTaken(value))
	})
}

// shedInOrder queues requests behind a busy handler. It returns the paths of
// those that were served, in order, and of those that were shed.
func shedInOrder(t *testing.T, queue int, outer func(http.Handler) http.Handler, requests ...*http.Request) (served, shed []string) {
	synctest.Test(t, func(*testing.T) {
		var mu sync.Mutex
		note := func(list *[]string, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			*list = append(*list, r.URL.Path)
		}
		room := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: queue})
		h := outer(bracehttp.Shed(room)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			note(&served, r)
			time.Sleep(10 * time.Millisecond)
		})))
		var calls sync.WaitGroup
		for _, r := range append([]*http.Request{requestFor("busy")}, requests...) {
			calls.Go(func() {
				w := httptest.NewRecorder()
				if h.ServeHTTP(w, r); w.Code == http.StatusServiceUnavailable {
					note(&shed, r)
				}
			})
			synctest.Wait()
		}
		calls.Wait()
	})
	return served[1:], shed
}

func requestFor(path string, header ...string) *http.Request {
	return newRequest(context.Background(), http.MethodGet, path, nil, header...)
}

func TestShedFollowsPrioritiesOnlyIfTheyAreTrusted(t *testing.T) {
	requests := []*http.Request{requestFor("export", callersPriority, "-8"), requestFor("browse"), requestFor("checkout", callersPriority, "8")}

	served, shed := shedInOrder(t, 2, bracehttp.TrustPriority, requests...)
	assert.Equal(t, []string{"checkout", "browse"}, served)
	assert.Equal(t, []string{"export"}, shed)

	served, shed = shedInOrder(t, 2, func(h http.Handler) http.Handler { return h }, requests...)
	assert.Equal(t, []string{"export", "browse"}, served)
	assert.Equal(t, []string{"checkout"}, shed)
}

func TestShedGivesTenantsEqualShares(t *testing.T) {
	pathAsTenant := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r.WithContext(brace.WithTenant(r.Context(), r.URL.Path)))
		})
	}
	loud, quiet := requestFor("loud"), requestFor("quiet")

	served, shed := shedInOrder(t, 4, pathAsTenant, loud, loud, loud, loud, quiet)

	assert.Contains(t, served[:2], "quiet")
	assert.Equal(t, []string{"loud"}, shed)
}
