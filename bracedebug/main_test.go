package bracedebug_test

import (
	"context"
	"encoding/json"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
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
		Saved, Cancelled  int
		Reasons           map[string]int
		PerSecond         float64       `json:"calls_per_second"`
		P50               time.Duration `json:"attempt_p50"`
		P99               time.Duration `json:"attempt_p99"`
		MeanWait          time.Duration `json:"mean_wait"`
		Timeline          []outcomes
	}
	Changes   []change
	Members   []brace.Member
	Incident  *incident
	Endpoints []endpoint
	LeftOut   int `json:"members_left_out"`
}

type outcomes struct{ Succeeded, Failed, Refused, Unanswered int }

type incident struct {
	Health, What string
	Began, Ended time.Time
}

type endpoint struct {
	brace.EndpointStats
	State string
}

type change struct {
	Of, What      string
	Times, Others int
}

type report struct {
	Matches      int
	Dependencies []status
	Reloads      []reload
}

type reload struct {
	Applied bool
	Of, Why []string
	Others  int
}

func (s service) report(query string) (r report) {
	require.NoError(s, json.Unmarshal([]byte(s.get("/?format=json&"+query)), &r))
	return r
}

func (s service) statuses(query string) []status { return s.report(query).Dependencies }

func (s service) worst() status { return s.statuses("")[0] }

var (
	unseen = regexp.MustCompile(`(?s)<style.*?</style>|<script.*?</script>|</?(?:b|bdi|time)\b.*?>`)
	tags   = regexp.MustCompile(`<.*?>`)
)

// text returns the words of the page, as a reader sees them.
func (s service) text(query string) string {
	words := tags.ReplaceAllString(unseen.ReplaceAllString(s.get("/?"+query), ""), " ")
	return strings.Join(strings.Fields(html.UnescapeString(words)), " ")
}

// every calls step once in each gap, for a while. A bubble's clock starts at midnight.
func every(gap, while time.Duration, step func(i int)) {
	for i, start := 0, time.Now(); time.Since(start) < while; i++ {
		step(i)
		time.Sleep(time.Until(start.Add(time.Duration(i+1) * gap)))
	}
}

// failSome fails the first so many of each run of calls.
func (s service) failSome(p brace.Policy, failures, run int) func(i int) {
	return func(i int) {
		if i%run < failures {
			s.call(p, 1, fail)
		} else {
			s.call(p, 1, succeed)
		}
	}
}
