package braceotel_test

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceotel"
)

// Users' dashboards hold these. Add to the list, but never change it.
func TestNamesKindsAndUnitsDoNotChange(t *testing.T) {
	reader := metric.NewManualReader()
	incident(t, func(t *testing.T, _ service) {
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		var got []string
		for _, m := range collected.ScopeMetrics[0].Metrics {
			got = append(got, m.Name+" "+kindOf(m.Data)+" "+m.Unit)
			assert.Regexp(t, `(?m)^//\t`+m.Name+` +`+kindOf(m.Data), read(t, "doc.go"))
		}
		assert.ElementsMatch(t, []string{
			"brace.attempt.duration histogram s",
			"brace.attempt.time_limit gauge s",
			"brace.attempt.timeouts counter {attempt}",
			"brace.breaker.fleet_lost level {breaker}",
			"brace.breaker.state level {breaker}",
			"brace.breaker.transitions counter {transition}",
			"brace.bulkhead.in_use level {call}",
			"brace.bulkhead.limit level {call}",
			"brace.bulkhead.wait.duration histogram s",
			"brace.bulkhead.waiting level {call}",
			"brace.call.duration histogram s",
			"brace.calls counter {call}",
			"brace.dedup.requests counter {request}",
			"brace.fallbacks counter {fallback}",
			"brace.group.members level {member}",
			"brace.group.open_members level {member}",
			"brace.hedges.made counter {hedge}",
			"brace.hedges.withheld counter {hedge}",
			"brace.adaptive_limit.in_use level {call}",
			"brace.adaptive_limit.limit level {call}",
			"brace.adaptive_limit.waiting level {call}",
			"brace.observe_only.refusals counter {refusal}",
			"brace.refusals counter {refusal}",
			"brace.retries.made counter {retry}",
			"brace.retries.withheld counter {retry}",
			"brace.retry_budget.left level {retry}",
			"brace.breaker.forced level {breaker}",
			"brace.late_failures counter {call}",
			"brace.attempt.throttled counter {attempt}",
			"brace.rate_limit.pace gauge {attempt}/s",
			"brace.queue.duration histogram s",
			"brace.waiting level {call}",
			"brace.endpoints level {endpoint}",
			"brace.endpoint.ejections counter {ejection}",
			"brace.saved_calls counter {call}",
			"brace.rate_limit.pause gauge s",
		}, got)
	}, metric.WithReader(reader))
}

func kindOf(data metricdata.Aggregation) string {
	switch data := data.(type) {
	case metricdata.Histogram[float64]:
		return "histogram"
	case metricdata.Gauge[float64]:
		return "gauge"
	case metricdata.Sum[int64]:
		return map[bool]string{true: "counter", false: "level"}[data.IsMonotonic]
	default:
		return fmt.Sprintf("%T", data)
	}
}

func liveBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// assertBounded checks that n steps leave as many series as 1,000, and as much memory.
func assertBounded(t *testing.T, s service, n int, step func(distinct string)) {
	steps := func(from, to int) (series int, bytes int64) {
		for i := from; i < to; i++ {
			step(strconv.Itoa(i))
		}
		return len(s.scrape()), liveBytes()
	}
	seriesBefore, bytesBefore := steps(0, 1000)
	series, bytes := steps(1000, n)
	assert.Equal(t, seriesBefore, series)
	assert.Less(t, bytes-bytesBefore, int64(1<<20))
	runtime.KeepAlive(s)
}

func TestDistinctHostsKeysAndErrorTextsAddNoSeries(t *testing.T) {
	calls := 100_000
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		calls = 10_000 // each takes ten times as long
	}
	s := newService(t, braceotel.Config{})
	group := s.NewGroup(brace.GroupConfig{MaxMembers: 100, Member: brace.Config{Name: "webhooks", Retry: brace.RetryConfig{Disabled: true}}})
	assertBounded(t, s, calls, func(n string) {
		_ = group.For("host"+n).Do(brace.WithIdempotencyKey(t.Context(), "key"+n), func(context.Context) error {
			return fmt.Errorf("POST /orders/%s: %w", n, errDown)
		})
	})
	assert.InDelta(t, calls, s.scrape().about("webhooks")["calls_total outcome=failure reason=error"], 0)
}

func TestNamesPastTheLimitShareOneSeries(t *testing.T) {
	var warnings []error
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { warnings = append(warnings, err) }))
	s := newService(t, braceotel.Config{})
	breaker := brace.NewBreaker(brace.BreakerConfig{})
	assertBounded(t, s, 10_000, func(n string) { _ = s.Observe("host"+n, breaker).Do(t.Context(), succeed) })

	got := s.scrape()
	assert.InDelta(t, 1, got.about("host99")["calls_total outcome=success reason=none"], 0)
	assert.InDelta(t, 9_900, got.about("_other")["calls_total outcome=success reason=none"], 0)
	assert.NotContains(t, got.about("_other"), "breaker_state state=closed")
	require.Len(t, warnings, 1)
	assert.ErrorContains(t, warnings[0], `"host100" and later new names are counted as "_other": raise Config.MaxNames from 100`)
}

func TestRebuiltDependencyKeepsItsCountersAndShowsItsOwnGauges(t *testing.T) {
	s := newService(t, braceotel.Config{MaxNames: 1})
	_ = s.dependency(brace.Config{Name: "payments", Bulkhead: brace.BulkheadConfig{MaxConcurrent: 5}}).Do(t.Context(), succeed)
	assert.Contains(t, s.scrape().about("payments"), "bulkhead_limit")
	_ = s.dependency(brace.Config{Name: "payments", Timeout: time.Minute}).Do(t.Context(), succeed)

	got := s.scrape().about("payments")
	assert.Subset(t, got, page{"calls_total outcome=success reason=none": 2, "attempt_time_limit_seconds": 60})
	assert.NotContains(t, got, "bulkhead_limit")
}

func TestChainHasNoGaugesForPoliciesThatItLacks(t *testing.T) {
	s := newService(t, braceotel.Config{})
	s.Observe("bare", brace.Chain())
	assert.Equal(t, page{"breaker_transitions_total from=closed to=open": 0, "saved_calls_total": 0, "adaptive_limit_in_use": 0}, s.scrape().about("bare"))
}

func TestUsersObserversStillRun(t *testing.T) {
	s, calls := newService(t, braceotel.Config{}), 0
	own := append(make([]brace.Observer, 0, 4), func(_ context.Context, e brace.Event) {
		if e.Kind == brace.EventCall {
			calls++
		}
	})
	for _, p := range []brace.Policy{
		s.dependency(brace.Config{Name: "a", Observers: own}),
		s.Observe("b", brace.Chain(), own...),
		s.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "c", Observers: own}}).For("key"),
	} {
		require.NoError(t, p.Do(t.Context(), succeed))
	}
	assert.Equal(t, 3, calls)
	assert.Nil(t, own[:2][1], "the caller's slice was written to")
}

func TestBadConfigsAreRefused(t *testing.T) {
	assert.PanicsWithError(t, "braceotel: Config.MaxNames is -1; want 0 (the default) or more", func() {
		braceotel.NewTelemetry(braceotel.Config{MaxNames: -1})
	})

	s := newService(t, braceotel.Config{MaxNames: 1})
	_, err := s.New(brace.Config{Name: "wrong", Timeout: -1})
	assert.ErrorContains(t, err, "Config.Timeout")
	s.dependency(brace.Config{Name: "right"})
	assert.NotEmpty(t, s.scrape().about("right"), "the wrong one took the only place")
}

func TestAnyNameStaysALabelValue(t *testing.T) {
	s := newService(t, braceotel.Config{})
	s.Observe("a\"} 1\n\xff", brace.Chain())
	assert.Contains(t, s.scrape(), "brace_adaptive_limit_in_use{brace_dependency="+strconv.Quote("a\"} 1\n\uFFFD")+"}")
}

func TestScrapingWhileDependenciesAreMadeAndCalled(t *testing.T) {
	s := newService(t, braceotel.Config{})
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range 200 {
				_ = s.Observe("busy", brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1})).Do(t.Context(), fail)
			}
		})
	}
	for range 5 {
		s.scrape()
	}
	workers.Wait()
	assert.InDelta(t, 800, s.scrape().about("busy")["breaker_transitions_total from=closed to=open"], 0)
}
