package bracedebug_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracedebug"
)

func TestTheFormatFollowsTheQueryAndThenAccept(t *testing.T) {
	withService(t, func(s service) {
		for _, tc := range []struct{ target, accept, want string }{
			{"/", "", "text/html; charset=utf-8"},
			{"/any/path/", "text/html,*/*", "text/html; charset=utf-8"},
			{"/?format=json", "text/html", "application/json"},
			{"/?format=+JSON", "", "application/json"},
			{"/", "application/json, text/plain, */*", "application/json"},
			{"/?format=html", "application/json", "text/html; charset=utf-8"},
		} {
			r := httptest.NewRequest(http.MethodGet, tc.target, nil)
			r.Header.Set("Accept", tc.accept)
			header := s.serve(r).Header()
			assert.Equal(s, tc.want, header.Get("Content-Type"), "%+v", tc)
			assert.Equal(s, "no-store", header.Get("Cache-Control"))
			assert.Contains(s, header.Get("Content-Security-Policy"), "default-src 'none'")
			assert.NotContains(s, header.Get("Content-Security-Policy"), "unsafe")
		}
		w := s.serve(httptest.NewRequest(http.MethodGet, "/?format=xml", nil))
		assert.Equal(s, http.StatusBadRequest, w.Code)
		assert.Contains(s, w.Body.String(), "want html or json")
	})
}

func TestAnEmptyRegistrySaysSo(t *testing.T) {
	withService(t, func(s service) {
		assert.Contains(s, s.get("/"), "no dependency or group yet")
		assert.Contains(s, s.get("/?format=json"), `"dependencies": []`)
	})
	assert.PanicsWithValue(t, "bracedebug: NewHandler's registry is nil; want a *brace.Registry", func() { bracedebug.NewHandler(nil) })
}

func TestThePageIsReadOnly(t *testing.T) {
	withService(t, func(s service) {
		hooks := s.group("hooks", fragile)
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			w := s.serve(httptest.NewRequest(method, "/", nil))
			assert.Equal(s, http.StatusMethodNotAllowed, w.Code)
			assert.Equal(s, "GET, HEAD", w.Header().Get("Allow"))
		}
		assert.Contains(s, s.get("/?key=nobody"), "0 matches")
		assert.Zero(s, hooks.Stats().Members, "a search must not add a member")
	})
}

func TestNamesAndKeysStayTextAndErrorsAreNotShown(t *testing.T) {
	withService(t, func(s service) {
		const markup = `"></bdi><img src=x>`
		s.call(s.dependency(markup, fragile), 2, fail)
		hooks := s.group("hooks", fragile)
		for _, key := range []string{markup, "a\u202eb\n\xff", "zürich 東京", strings.Repeat("é", 1<<20)} {
			s.call(hooks.For(key), 2, fail)
		}

		for _, target := range []string{"/", "/?key=" + url.QueryEscape(markup), "/?format=json"} {
			body := s.get(target)
			assert.NotContains(s, body, "<img", target)
			assert.NotContains(s, body, "4242", target)
			assert.Less(s, len(body), 20_000, target)
		}
		for _, want := range []string{"&lt;img src=x&gt;", `a\u202eb\n\xff`, "zürich 東京", "éé…"} {
			assert.Contains(s, s.get("/"), want)
		}
	})
}

func TestALargeGroupShowsItsWorstMembersAndFindsTheRest(t *testing.T) {
	withService(t, func(s service) {
		hooks := s.group("hooks", fragile)
		key := func(i int) string { return fmt.Sprintf("Host-%05d", i) }
		for i := range 50_000 {
			if i%10 == 0 {
				s.call(hooks.For(key(i)), 1, fail)
			} else {
				hooks.Breaker(key(i))
			}
		}
		hooks.Breaker(key(49_999)).ForceClosed()

		got := s.worst()
		require.Len(s, got.Members, 20)
		assert.Equal(s, brace.Member{Key: key(49_999), Forced: true, Reason: "forced"}, got.Members[0])
		assert.Equal(s, brace.Member{Key: key(180), State: brace.StateOpen, Reason: "consecutive_failures"}, got.Members[19])
		assert.Equal(s, 5001-20, got.LeftOut)
		assert.Contains(s, got.Why, "The breaker is not closed for 5,000 of 50,000 members.")
		assert.Len(s, got.Changes, 8)
		assert.Less(s, len(s.get("/")), 15_000)
		assert.Equal(s, []brace.Member{{Key: key(31_337)}}, s.statuses("key=+HOST-31337")[0].Members)
	})
}

func liveBytes() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // A sync.Pool lets go of an earlier test's values only now.
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestMemoryIsAbout12KBADependency(t *testing.T) {
	withService(t, func(s service) {
		var all []*brace.Dependency
		for i := range 500 {
			all = append(all, s.dependency(fmt.Sprint(i), fragile))
		}
		before := liveBytes()
		for _, d := range all {
			for range 20 {
				s.call(d, 2, fail)
				d.Breaker().Reset()
			}
		}
		assert.InDelta(s, 12_000, (liveBytes()-before)/len(all), 3000)
		runtime.KeepAlive(s)
	})
}

func TestThePageCanBeReadDuringCallsAndUpdates(t *testing.T) {
	withService(t, func(s service) {
		payments, hooks := s.dependency("payments", sturdy), s.group("hooks", fragile)
		var wg sync.WaitGroup
		for i := range 4 {
			wg.Go(func() { s.call(payments, 500, succeed) })
			wg.Go(func() {
				for range 10 {
					s.call(hooks.For(fmt.Sprint(i)), 2, fail)
					hooks.Breaker(fmt.Sprint(i)).Reset()
					assert.NoError(s, payments.Update(sturdy))
					assert.NoError(s, hooks.Update(brace.GroupConfig{Member: fragile}))
					assert.Equal(s, http.StatusOK, s.serve(httptest.NewRequest(http.MethodGet, "/", nil)).Code)
				}
			})
		}
		wg.Wait()
		got := s.statuses("")
		assert.Equal(s, outcomes{Failed: 40, Refused: 40}, got[0].Recent.outcomes)
		assert.Equal(s, outcomes{Succeeded: 2000}, got[1].Recent.outcomes)
	})
}

func TestThePageAddsNoAllocationToASuccessfulCall(t *testing.T) {
	allocations := func(mounted bool) (all []int) {
		registry, err := brace.NewRegistry(brace.RegistryConfig{
			Dependencies: map[string]brace.Config{"replicas": {Endpoints: []string{"a"}}},
			Groups:       map[string]brace.GroupConfig{"hooks": {}},
		})
		require.NoError(t, err)
		if mounted {
			bracedebug.NewHandler(registry)
		}
		replicas, _ := registry.Dependency("replicas")
		hooks, _ := registry.Group("hooks")
		for _, p := range []brace.Policy{replicas, hooks.For("a")} {
			all = append(all, int(testing.AllocsPerRun(1000, func() {
				_ = p.Do(t.Context(), func(ctx context.Context) error { brace.Endpoint(ctx); return nil })
			})))
		}
		return all
	}
	assert.Equal(t, allocations(false), allocations(true))
}
