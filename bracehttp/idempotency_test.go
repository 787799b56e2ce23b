package bracehttp_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/dedup"
)

func TestIdempotencyRunsOnceFor100SimultaneousRequests(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.cfg.Dedup.MaxWait = time.Minute
		var arrived sync.WaitGroup
		arrived.Add(100)
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				arrived.Done()
				arrived.Wait()
				next.ServeHTTP(w, r)
			})
		}
		s.start(echoCharge)
		var replies []<-chan keyedReply
		for range 100 {
			replies = append(replies, s.sendLater(s.request("k", "10")))
		}
		replays := 0
		for _, reply := range replies {
			got := <-reply
			assert.Equal(t, "10", got.body)
			replays += len(got.header.Values("Idempotent-Replayed"))
		}
		assert.Equal(t, 99, replays)
		s.wantRuns(1)
	})
}

func TestIdempotencyAnswersConflictAndMismatchWhileRunningAndAfter(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.cfg.Dedup.MaxWait = 10 * time.Millisecond
		entered, proceed := s.startGated()
		first := s.sendLater(s.request("k", "10"))
		<-entered
		s.wantProblem(s.post("k", "10"), 409, "conflict")
		s.wantProblem(s.post("k", "99"), 422, "mismatch")
		close(proceed)
		s.wantFresh(<-first, 201, "10")
		s.wantProblem(s.post("k", "99"), 422, "mismatch")
		s.wantReplay(s.post("k", "10"), 201, "10")
		s.wantRuns(1)
	})
}

func TestIdempotencyOwnerDoesNotConflictWithItsResentClaim(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		store := newHookedStore()
		store.claim = func(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
			_, _ = store.Store.Claim(ctx, c)
			return store.Store.Claim(ctx, c)
		}
		s.cfg.Store = store
		s.start(echoCharge)
		s.wantFresh(s.post("k", "10"), 201, "10")
		s.wantReplay(s.post("k", "10"), 201, "10")
	})
}

func TestIdempotencyRenewsTheLeaseOfASlowHandler(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		store, outlived := newHookedStore(), make(chan struct{})
		var renewals atomic.Int32
		store.renew = func(ctx context.Context, c dedup.Claim) error {
			c.Lease = time.Hour // so that a stalled machine cannot make it lapse
			err := store.Store.Renew(ctx, c)
			if renewals.Add(1) == 4 {
				close(outlived)
			}
			return err
		}
		s.cfg.Store, s.cfg.Dedup = store, dedup.Config{Lease: 15 * time.Millisecond, DisableWait: true}
		_, proceed := s.startGated()
		first := s.sendLater(s.request("k", "10"))
		<-outlived
		s.wantProblem(s.post("k", "10"), 409, "conflict")
		close(proceed)
		s.wantFresh(<-first, 201, "10")
	})
}

func TestIdempotencyOwnerThatLostItsLeaseCannotCompleteOrRelease(t *testing.T) {
	for _, lateStatus := range []int{http.StatusOK, http.StatusTooManyRequests} {
		withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
			store := newHookedStore()
			store.renew = func(context.Context, dedup.Claim) error { return errors.New("cut off") }
			s.cfg.Store, s.cfg.Dedup = store, dedup.Config{Lease: 5 * time.Millisecond, TakeOver: true, MaxWait: time.Minute}
			entered, proceed := make(chan struct{}), make(chan struct{})
			s.start(func(w http.ResponseWriter, r *http.Request) {
				if s.runs.Load() > 1 {
					echoCharge(w, r)
					return
				}
				close(entered)
				<-proceed
				w.WriteHeader(lateStatus)
			})
			first := s.sendLater(s.request("k", "10"))
			<-entered
			s.wantFresh(s.post("k", "10"), 201, "10")
			close(proceed)
			s.wantFresh(<-first, lateStatus, "")
			s.wantReplay(s.post("k", "10"), 201, "10")
		})
	}
}

func TestIdempotencyStoresAnAnswerMadeAfterTheClientHungUp(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.cfg.Dedup.MaxWait = time.Minute
		hungUp := make(chan struct{}, 2)
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				context.AfterFunc(r.Context(), func() { hungUp <- struct{}{} })
				next.ServeHTTP(w, r)
			})
		}
		entered, proceed := s.startGated()
		ctx, hangUp := context.WithCancel(t.Context())
		first := s.sendLater(s.request("k", "10").WithContext(ctx))
		<-entered
		hangUp()
		assert.ErrorIs(t, (<-first).err, context.Canceled)
		<-hungUp
		close(proceed)
		s.wantReplay(s.post("k", "10"), 201, "10")
		s.wantRuns(1)
	})
}

func TestIdempotencyKeepsTheKeyAfterA503(t *testing.T) {
	failedStep := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "later", http.StatusServiceUnavailable) }
	hang := func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }
	for name, handler := range map[string]http.HandlerFunc{
		"failed second step":    failedStep,
		"TimeoutHandler inside": http.TimeoutHandler(http.HandlerFunc(hang), time.Millisecond, "later\n").ServeHTTP,
	} {
		t.Run(name, func(t *testing.T) {
			withKeyedServer(t, func(t *testing.T, s *keyedServer) {
				s.start(handler)
				s.wantFresh(s.post("k", "10"), 503, "later\n")
				again := s.post("k", "10")
				s.wantReplay(again, 503, "later\n")
				assert.Equal(t, "false", again.header.Get("X-Should-Retry"))
				s.wantRuns(1)
			})
		})
	}
	t.Run("TimeoutHandler outside", func(t *testing.T) {
		withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
			s.cfg.Dedup.MaxWait = time.Minute
			timeUp := make(chan context.CancelFunc, 2)
			s.outer = func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					ctx, cancel := context.WithCancel(r.Context())
					timeUp <- cancel
					http.TimeoutHandler(next, time.Hour, "").ServeHTTP(w, r.WithContext(ctx))
				})
			}
			entered, proceed := s.startGated()
			first := s.sendLater(s.request("k", "10"))
			<-entered
			(<-timeUp)()
			s.wantFresh(<-first, 503, "")
			close(proceed)
			s.wantReplay(s.post("k", "10"), 201, "10")
			s.wantRuns(1)
		})
	})
}

func TestIdempotencyFreesTheKeyAfter429OrRelease(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.start(func(w http.ResponseWriter, r *http.Request) {
			switch s.runs.Load() {
			case 1:
				w.WriteHeader(http.StatusTooManyRequests)
			case 2:
				dedup.Release(r.Context())
				w.WriteHeader(http.StatusServiceUnavailable)
			default:
				echoCharge(w, r)
			}
		})
		s.wantFresh(s.post("k", "10"), 429, "")
		s.wantFresh(s.post("k", "10"), 503, "")
		s.wantFresh(s.post("k", "11"), 201, "11")
	})
}

func TestIdempotencyNeverRerunsAHandlerThatPanicked(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"after writing":  func(w http.ResponseWriter, r *http.Request) { echoCharge(w, r); panic("boom") },
		"invalid status": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(2001) },
	} {
		t.Run(name, func(t *testing.T) {
			withKeyedServer(t, func(t *testing.T, s *keyedServer) {
				s.start(handler)
				assert.Error(t, s.post("k", "10").err)
				s.wantProblem(s.post("k", "10"), 500, "outcome-unknown")
				s.wantRuns(1)
			})
		})
	}
}

func TestIdempotencyDoesNotRunWhenTheStoreIsDownOrFull(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		store := newHookedStore()
		store.claim = func(context.Context, dedup.Claim) (dedup.Record, error) {
			return dedup.Record{}, errors.New("secret-host is down")
		}
		s.cfg.Store = store
		s.start(echoCharge)
		got := s.post("k", "10")
		s.wantProblem(got, 503, "store-failure")
		assert.NotContains(t, got.body, "secret-host")
		s.wantRuns(0)
	})
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.cfg.Store = dedup.NewMemoryStore(dedup.MemoryConfig{MaxRecords: 1})
		s.start(echoCharge)
		s.wantFresh(s.post("a", "10"), 201, "10")
		s.wantProblem(s.post("b", "10"), 503, "store-failure")
		s.wantReplay(s.post("a", "10"), 201, "10")
		s.wantRuns(1)
	})
}

func TestIdempotencyDoesNotStartARequestThatIsOutOfTime(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), 0)
				defer cancel()
				next.ServeHTTP(w, r.WithContext(ctx))
			})
		}
		s.start(echoCharge)
		s.wantProblem(s.post("k", "10"), 503, "canceled")
		s.wantRuns(0)
	})
}

func TestIdempotencyReportsOutcomes(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		outcomes := make(chan dedup.Outcome, 4)
		s.cfg.Dedup.Observer = func(_ context.Context, e dedup.Event) { outcomes <- e.Outcome }
		s.start(echoCharge)
		for _, r := range [][2]string{{"k", "10"}, {"k", "10"}, {"", "10"}, {"k", "99"}, {`"`, "10"}} {
			s.post(r[0], r[1])
		}
		assert.Equal(t, []dedup.Outcome{dedup.Executed, dedup.Replayed, dedup.Mismatch, dedup.Invalid},
			[]dedup.Outcome{<-outcomes, <-outcomes, <-outcomes, <-outcomes})
	})
}

func TestIdempotencyConfigErrorsNameTheField(t *testing.T) {
	scope := func(*http.Request) string { return "all" }
	assert.PanicsWithError(t, "bracehttp: IdempotencyConfig.Scope is nil; want a function that names the caller",
		func() { bracehttp.Idempotency(bracehttp.IdempotencyConfig{}) })

	err := bracehttp.IdempotencyConfig{Scope: scope, MaxRequestBytes: -1, Dedup: dedup.Config{Lease: -time.Second}}.Validate()
	assert.ErrorContains(t, err, "bracehttp: IdempotencyConfig.MaxRequestBytes is -1; want 0 (the default) or more")
	assert.ErrorContains(t, err, "dedup: Config.Lease is -1s")
}
