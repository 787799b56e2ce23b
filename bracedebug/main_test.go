package bracedebug_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracedebug"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("down, with the secret card 4242")

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errDown }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func take(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

var (
	noRetry = brace.RetryConfig{Disabled: true}
	fragile = brace.Config{Retry: noRetry, Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Minute, MaxOpenFor: time.Minute}}
	sturdy  = brace.Config{Retry: noRetry, Breaker: brace.BreakerConfig{Disabled: true}}
)

// A service is a registry with its page, in virtual time.
type service struct {
	*testing.T
	registry *brace.Registry
	page     http.Handler
}

func withService(t *testing.T, test func(s service)) {
	synctest.Test(t, func(t *testing.T) {
		registry := new(brace.Registry)
		test(service{t, registry, bracedebug.NewHandler(registry)})
	})
}

func (s service) dependency(name string, cfg brace.Config) *brace.Dependency {
	cfg.Name = name
	d, err := brace.New(cfg)
	require.NoError(s, err)
	require.NoError(s, s.registry.Add(d))
	return d
}

func (s service) group(name string, member brace.Config) *brace.Group {
	member.Name = name
	g := brace.NewGroup(brace.GroupConfig{Member: member})
	require.NoError(s, s.registry.AddGroup(g))
	return g
}

func (s service) call(p brace.Policy, times int, fn func(context.Context) error) {
	for range times {
		_ = p.Do(s.Context(), fn)
	}
}

func (s service) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.page.ServeHTTP(w, r)
	return w
}

func (s service) get(target string) string {
	w := s.serve(httptest.NewRequest(http.MethodGet, target, nil))
	require.Equal(s, http.StatusOK, w.Code, "%s", w.Body)
	return w.Body.String()
}

// A status is a dependency as a reader of the JSON sees it.
type status struct {
	Name, Health string
	Why          []string
	Reason       string `json:"breaker_reason"`
	Stats        brace.Stats
	Recent       struct {
		outcomes
		Retries, Timeouts int
		Reasons           map[string]int
		PerSecond         float64       `json:"calls_per_second"`
		P50               time.Duration `json:"attempt_p50"`
		P99               time.Duration `json:"attempt_p99"`
		MeanWait          time.Duration `json:"mean_wait"`
		Timeline          []outcomes
	}
	Changes   []change
	Members   []brace.Member
	Endpoints []brace.EndpointStats
	LeftOut   int `json:"members_left_out"`
}

type outcomes struct{ Succeeded, Failed, Refused int }

type change struct {
	Of, What string
	Times    int
}

func (s service) statuses(query string) []status {
	var report struct{ Dependencies []status }
	require.NoError(s, json.Unmarshal([]byte(s.get("/?format=json&"+query)), &report))
	return report.Dependencies
}

func (s service) worst() status { return s.statuses("")[0] }
