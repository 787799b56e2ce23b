package bracehttp_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/dedup"
)

func TestIdempotencyReplayDropsPrivateHeadersAndKeepsTheOthers(t *testing.T) {
	private := http.Header{
		"Set-Cookie": {"session=1"}, "Www-Authenticate": {"Basic"}, "Authentication-Info": {"nonce"},
		"Authorization": {"Bearer x"}, "Proxy-Authenticate": {"Basic"},
	}
	public := http.Header{"Location": {"/charges/1"}, "Etag": {`"v1"`}, "Link": {"<a>", "<b>"}, "X-Name": {"caf\xe9"}}
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.start(func(w http.ResponseWriter, r *http.Request) {
			for _, h := range []http.Header{private, public, {"set-cookie": {"raw=1"}, "Connection": {"x-hop"}, "X-Hop": {"1"}}} {
				maps.Copy(w.Header(), h)
			}
			echoCharge(w, r)
			w.Header().Set("X-Too-Late", "1")
		})
		first, again := s.post("k", "10"), s.post("k", "10")
		s.wantReplay(again, 201, "10")
		for name, values := range public {
			assert.Equal(t, values, first.header[name])
			assert.Equal(t, values, again.header[name])
		}
		for name, values := range private {
			assert.Subset(t, first.header[name], values)
			assert.NotContains(t, again.header, name)
		}
		assert.NotContains(t, again.header, "X-Hop")
		assert.NotContains(t, again.header, "X-Should-Retry")
		assert.NotContains(t, first.header, "X-Too-Late")
	})
}

func TestIdempotencyReplayHasFreshHeadersFromOuterMiddleware(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		var requests atomic.Int32
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Request-Id", strconv.Itoa(int(requests.Add(1))))
				next.ServeHTTP(w, r)
			})
		}
		s.start(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, w.Header().Get("Request-Id")) })
		assert.Equal(t, "1", s.post("k", "").header.Get("Request-Id"))
		again := s.post("k", "")
		s.wantReplay(again, 200, "1")
		assert.Equal(t, "2", again.header.Get("Request-Id"))
	})
}

func TestIdempotencyKeepsTrailersAndSkipsEarlyHints(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.cfg.Dedup.MaxResultBytes = 100
		s.start(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "checksum")
			echoCharge(w, r)
			w.Header().Set("Checksum", "abc")
			w.Header().Set(http.TrailerPrefix+"Cost", "3")
		})
		for _, got := range []keyedReply{s.post("k", "10"), s.post("k", "10"), s.post("large", strings.Repeat("x", 101))} {
			assert.Equal(t, 201, got.status)
			assert.Equal(t, http.Header{"Checksum": {"abc"}, "Cost": {"3"}}, got.trailer)
		}
		s.wantRuns(2)
	})
}

func TestIdempotencyRecordsAnAnswerTooLargeToStoreAsDone(t *testing.T) {
	chunk := strings.Repeat("x", 256<<10)
	for _, chunks := range []int{4, 9} { // too large only with its status; streamed
		withKeyedServer(t, func(t *testing.T, s *keyedServer) {
			s.start(func(w http.ResponseWriter, _ *http.Request) {
				for range chunks {
					_, _ = io.WriteString(w, chunk)
					w.(http.Flusher).Flush()
				}
			})
			first := s.post("k", "")
			assert.NoError(t, first.err)
			assert.Equal(t, chunks, strings.Count(first.body, chunk))
			again := s.post("k", "")
			s.wantProblem(again, 500, "answer-too-large")
			assert.Equal(t, "true", again.header.Get("Idempotent-Replayed"))
			s.wantRuns(1)
		})
	}
}

func TestIdempotencyWorksWithResponseController(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.start(func(w http.ResponseWriter, _ *http.Request) {
			rc := http.NewResponseController(w)
			assert.NoError(t, rc.SetReadDeadline(time.Now().Add(time.Minute)))
			assert.NoError(t, rc.SetWriteDeadline(time.Now().Add(time.Minute)))
			assert.NoError(t, rc.EnableFullDuplex())
			assert.NoError(t, rc.Flush())
			_, _, err := rc.Hijack()
			assert.ErrorIs(t, err, http.ErrNotSupported)
			w.WriteHeader(http.StatusTeapot) // the flush fixed it at 200
			_, _ = io.WriteString(w, "done")
		})
		s.wantFresh(s.post("k", ""), 200, "done")
		s.wantReplay(s.post("k", ""), 200, "done")
	})
}

func TestIdempotencySendsTheAnswerEvenIfItCannotBeStored(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		store := newHookedStore()
		store.complete = func(context.Context, dedup.Claim, []byte) error { return errors.New("down") }
		s.cfg.Store, s.cfg.Dedup = store, dedup.Config{StoreTimeout: time.Millisecond, DisableWait: true, Lease: time.Hour}
		s.start(echoCharge)
		s.wantFresh(s.post("k", "10"), 201, "10")
		s.wantProblem(s.post("k", "10"), 409, "conflict")
	})
}

func TestIdempotencyNeverReportsSuccessWithoutTheCommit(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		store := newHookedStore().transactional()
		store.complete = func(context.Context, dedup.Claim, []byte) error { return errors.New("commit failed") }
		s.cfg.Store, s.cfg.Dedup.MaxResultBytes = store, 100
		s.start(func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength == 0 {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			w.Header().Set("Location", "/charges/1")
			echoCharge(w, r)
			w.(http.Flusher).Flush()
		})
		for key, body := range map[string]string{"small": "10", "large": strings.Repeat("x", 64<<10)} {
			got := s.post(key, body)
			s.wantProblem(got, 503, "store-failure")
			assert.NotContains(t, got.header, "Location")
		}
		s.wantFresh(s.post("refused", ""), 400, "")
	})
}

func TestIdempotencyCommitsButDropsATransactionalAnswerThatIsTooLarge(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.cfg.Store, s.cfg.Dedup.MaxResultBytes = newHookedStore().transactional(), 100
		s.start(echoCharge)
		for range 2 {
			s.wantProblem(s.post("k", strings.Repeat("x", 101)), 500, "answer-too-large")
		}
		s.wantRuns(1)
	})
}

func TestIdempotencyRollsBackATransactional5xx(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.cfg.Store, s.cfg.Dedup.MaxResultBytes = newHookedStore().transactional(), 100
		s.start(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
			_, _ = io.Copy(w, r.Body)
		})
		s.wantFresh(s.post("k", "10"), 502, "10")
		s.wantFresh(s.post("k", strings.Repeat("x", 101)), 502, "")
		s.wantRuns(2)
	})
}

func TestIdempotencyDoesNotTakeSilenceAfterItsTimeoutForSuccess(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.cfg.Dedup.Timeout = time.Millisecond
		s.start(hang)
		s.wantProblem(s.post("k", "10"), 500, "outcome-unknown")
		s.wantProblem(s.post("k", "10"), 500, "outcome-unknown")
		s.wantRuns(1)
	})
}

func TestIdempotencyRollsBackAHandlerThatTimesOutInSilence(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.cfg.Store, s.cfg.Dedup.Timeout = newHookedStore().transactional(), time.Millisecond
		s.start(hang)
		s.wantProblem(s.post("k", "10"), 503, "store-failure")
		s.wantProblem(s.post("k", "10"), 503, "store-failure")
		s.wantRuns(2)
	})
}

func TestIdempotencyReplaysAHandlerThatWritesNothing(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.start(func(http.ResponseWriter, *http.Request) {})
		s.wantFresh(s.post("k", "10"), 200, "")
		s.wantReplay(s.post("k", "10"), 200, "")
	})
}
