package bracedebug_test

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// failAt fails at the endpoints whose address has part in it.
func failAt(part string) func(context.Context) error {
	return func(ctx context.Context) error {
		time.Sleep(10 * time.Millisecond)
		if strings.Contains(brace.Endpoint(ctx), part) {
			return errDown
		}
		return nil
	}
}

func TestOnlyTheHostOfAnEndpointIsShown(t *testing.T) {
	for address, want := range map[string]string{
		"db-1:5432":                              "#2 db-1:5432",
		"[::1]:6379":                             "#2 [::1]:6379",
		"https://SECRET@api.example":             "#2 api.example",
		"https://me:SECRET@api.example:8443/v1":  "#2 api.example:8443",
		"https://api.example/v3/SECRET":          "#2 api.example",
		"redis://cache:6379/0?token=SECRET":      "#2 cache:6379",
		"me:SECRET@tcp(db:3306)/shop?key=SECRET": "#2 db:3306",
		"redis://cache?other=x@SECRET":           "#2",
		"postgres://db:5432/x?password=p@SECRET": "#2",
		"amqp://SECRET/x@queue":                  "#2",
		"host=db sslkey=SECRET":                  "#2 db",
		"Server=db;AccessKey=SECRET":             "#2 db",
	} {
		withService(t, func(s service) {
			d := s.dependency("replicas", brace.Config{Endpoints: []string{"well:80", address}})
			s.call(d, 300, failAt(address))

			got := s.worst()
			assert.Contains(s, got.Why, "Endpoints ejected: 1 of 2.", address)
			assert.Equal(s, want, got.Endpoints[0].Address)
			assert.Contains(s, got.Changes, change{Of: cmp.Or(strings.TrimSpace(strings.TrimPrefix(want, "#2")), "an endpoint"), What: "ejected", Times: 1})
			assert.NotContains(s, s.get("/")+s.get("/?format=json"), "SECRET")
			assert.Zero(s, s.report("key=secret").Matches, "a search must not tell what an address holds")
		})
	}
}

func TestAStandbyThatHasTakenOverShows(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("replicas", brace.Config{Endpoints: []string{"main-1", "main-2"}, Standby: []string{"spare"}})
		assert.Equal(s, map[string]int{"idle": 2, "standby": 1}, states(s.worst().Endpoints))
		s.call(d, 1000, failAt("main"))
		assert.Equal(s, "failing", s.worst().Health)
		assert.Contains(s, s.worst().Why, "Every endpoint is ejected. The standby has taken over, but only for reads.")

		s.call(d, 12_000, failAt("none"))
		assert.Equal(s, "ok", s.worst().Health)
		assert.Equal(s, "back in service", s.worst().Changes[0].What)
	})
}

func TestManyEndpointsAreCutShort(t *testing.T) {
	withService(t, func(s service) {
		s.dependency("replicas", brace.Config{Endpoints: hosts(1000)})
		require.Len(s, s.worst().Endpoints, 20)
		assert.Contains(s, s.get("/"), "and 980 more")
	})
}

func states(endpoints []endpoint) map[string]int {
	counts := map[string]int{}
	for _, e := range endpoints {
		counts[e.State]++
	}
	return counts
}

func hosts(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint("host-", i))
	}
	return all
}

func TestNoEndpointIsOKWhileAllFail(t *testing.T) {
	for _, n := range []int{1, 3, 20} {
		withService(t, func(s service) {
			d := s.dependency("replicas", brace.Config{Endpoints: hosts(n), Retry: noRetry})
			s.call(d, 1000, failAt("none"))
			assert.Equal(s, map[string]int{"ok": n}, states(s.worst().Endpoints))

			every(time.Second, 15*time.Second, func(int) { s.call(d, 1, failAt("host")) })
			assert.NotContains(s, states(s.worst().Endpoints), "ok", "some have not been tried yet")
			every(100*time.Millisecond, 5*time.Minute, func(int) { s.call(d, 1, failAt("host")) })
			assert.Equal(s, map[string]int{"failing": n}, states(s.worst().Endpoints))

			s.call(d, 10_000, failAt("none"))
			assert.Equal(s, map[string]int{"ok": n}, states(s.worst().Endpoints))
		})
	}
}

func TestAnEndpointWhoseResultsBreakIsNotOK(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("replicas", brace.Config{Endpoints: hosts(1)})
		for range 5 {
			attempt, release, err := brace.Open(s.Context(), d, func(ctx context.Context) (context.Context, error) { return ctx, failAt("none")(ctx) })
			require.NoError(s, err)
			brace.FailResult(attempt, errDown)
			release()
		}
		assert.Contains(s, s.text(""), "#1 host-0 failing 5 of 5 attempts failed")
	})
}

func TestAStrayFailureLeavesABusyEndpointOK(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("replicas", brace.Config{Endpoints: hosts(1), Retry: noRetry})
		s.call(d, 1000, failAt("none"))
		s.call(d, 3, failAt("host"))
		assert.Equal(s, "ok", s.worst().Endpoints[0].State)
	})
}

func TestEndpointsThatShowOneAddressAreToldApart(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("replicas", brace.Config{Endpoints: []string{"https://api.example/well", "https://api.example/sick"}})
		s.call(d, 40, failAt("sick"))
		s.call(d, 20, func(ctx context.Context) error { time.Sleep(time.Second); return failAt("sick")(ctx) })
		got := s.worst().Endpoints
		assert.Equal(s, []string{"#2 api.example", "#1 api.example"}, []string{got[0].Address, got[1].Address})
		assert.Contains(s, []string{"ejected", "failing"}, got[0].State)
		assert.Equal(s, "ok", got[1].State)
	})
}

// Allocations stand for work, since they do not depend on the machine.
func TestAFailoverCostsInProportionToTheEndpoints(t *testing.T) {
	allocations := func(n int) (mallocs uint64) {
		withService(t, func(s service) {
			d := s.dependency("replicas", brace.Config{Endpoints: hosts(n), Standby: []string{"spare"}})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for range 50 {
				_, _ = brace.Get(s.Context(), d, func(ctx context.Context) (int, error) { return 0, failAt("host")(ctx) })
			}
			got := s.worst()
			runtime.ReadMemStats(&after)
			mallocs = after.Mallocs - before.Mallocs
			assert.Equal(s, change{Of: "host-0", Others: n - 1, What: "ejected", Times: 1}, got.Changes[0])
		})
		return mallocs
	}
	assert.Less(t, allocations(300), 4*allocations(100))
}

func TestAResultThatBreaksMuchLaterIsNoSuccess(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("feed", brace.Config{Endpoints: hosts(1), DisableTimeout: true})
		var breaks []func()
		for range 10 {
			attempt, release, err := brace.Open(s.Context(), d, func(ctx context.Context) (context.Context, error) { return ctx, failAt("none")(ctx) })
			require.NoError(s, err)
			breaks = append(breaks, func() { brace.FailResult(attempt, errDown); release() })
		}
		time.Sleep(25 * time.Second)
		for _, end := range breaks {
			end()
		}
		assert.Equal(s, outcomes{Failed: 10}, s.worst().Recent.outcomes)
		assert.Contains(s, s.text(""), "10 of 10 attempts failed")
	})
}
