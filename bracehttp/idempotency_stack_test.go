package bracehttp_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/dedup"
)

// shedFirst refuses one request, and admits the rest.
func shedFirst() func(http.Handler) http.Handler {
	var refused atomic.Bool
	return bracehttp.Shed(brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
		if !refused.Swap(true) {
			return brace.ErrBulkheadFull
		}
		return fn(ctx)
	}))
}

func TestRequestShedInsideIdempotencyKeepsItsKeyFree(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.start(bracehttp.RetryGuard(shedFirst()(http.HandlerFunc(echoCharge))).ServeHTTP)
		assert.Equal(t, 503, s.post("k", "10").status)
		s.wantFresh(s.post("k", "10"), 201, "10")
		s.wantReplay(s.post("k", "10"), 201, "10")
	})
}

func TestShedStepOfABatchDoesNotFreeTheBatchsKey(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		step := shedFirst()(http.NotFoundHandler())
		s.start(func(w http.ResponseWriter, r *http.Request) {
			step.ServeHTTP(httptest.NewRecorder(), r)
			echoCharge(w, r)
		})
		s.wantFresh(s.post("k", "10"), 201, "10")
		s.wantReplay(s.post("k", "10"), 201, "10")
	})
}

func TestRequestExpiredInsideIdempotencyKeepsItsKeyFree(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.start(bracehttp.Deadline(bracehttp.DeadlineConfig{})(http.HandlerFunc(echoCharge)).ServeHTTP)
		expired := s.request("k", "10")
		expired.Header.Set("X-Request-Timeout-Ms", "0")
		assert.Equal(t, 504, s.send(expired).status)
		s.wantFresh(s.post("k", "10"), 201, "10")
	})
}

func TestDeadlineInsideIdempotencyLeavesTheHandlerDetached(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.cfg.Dedup.Timeout = 24 * time.Hour
		s.start(bracehttp.Deadline(bracehttp.DeadlineConfig{Max: time.Hour})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			deadline, _ := r.Context().Deadline()
			assert.WithinDuration(t, time.Now().Add(time.Hour), deadline, time.Minute)
			echoCharge(w, r)
		})).ServeHTTP)
		r := s.request("k", "10")
		r.Header.Set("X-Request-Timeout-Ms", "5000")
		s.wantFresh(s.send(r), 201, "10")
	})
}

func TestRedirectInsideIdempotencyMustReleaseTheKey(t *testing.T) {
	for release, status := range map[bool]int{false: 422, true: 201} {
		withKeyedServer(t, func(t *testing.T, s *keyedServer) {
			s.start(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/moved" {
					echoCharge(w, r)
					return
				}
				if release {
					dedup.Release(r.Context())
				}
				http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
			})
			assert.Equal(t, status, s.post("k", "").status)
		})
	}
}
