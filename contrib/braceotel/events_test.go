package braceotel_test

import (
	"context"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceotel"
)

// spanEvents runs work in a span, and returns its events as "name key=value ...".
func spanEvents(t *testing.T, work func(context.Context)) (events []string) {
	recorder := tracetest.NewSpanRecorder()
	ctx, span := trace.NewTracerProvider(trace.WithSpanProcessor(recorder)).Tracer("test").Start(t.Context(), "checkout")
	work(ctx)
	span.End()

	require.Len(t, recorder.Ended(), 1)
	for _, e := range recorder.Ended()[0].Events() {
		words := []string{e.Name}
		for _, kv := range e.Attributes {
			words = append(words, string(kv.Key)+"="+kv.Value.String())
		}
		events = append(events, strings.Join(words, " "))
	}
	return events
}

func TestSpanTellsOfRetriesAndRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, braceotel.Config{})
		assert.Equal(t, []string{
			"brace.timeout brace.dependency=payments brace.attempt=1 brace.duration=1",
			"brace.retry brace.dependency=payments brace.reason=timeout brace.attempt=1 brace.duration=0.1",
			"brace.retry brace.dependency=payments brace.reason=error brace.attempt=1 brace.duration=0.1",
			"brace.retry brace.dependency=payments brace.reason=error brace.attempt=2 brace.duration=0.2",
			"brace.retry_withheld brace.dependency=payments brace.reason=retries_exhausted brace.attempt=3",
			"brace.state_change brace.dependency=payments brace.from=closed brace.to=open",
			"brace.retry_withheld brace.dependency=payments brace.reason=budget_exhausted brace.attempt=1",
			"brace.refusal brace.dependency=payments brace.reason=breaker_open",
			"brace.fallback brace.dependency=payments brace.outcome=success brace.reason=breaker_open",
			"brace.refusal brace.dependency=payments brace.reason=breaker_open",
			"brace.fallback brace.dependency=payments brace.outcome=success brace.reason=breaker_open",
		}, spanEvents(t, func(ctx context.Context) { breakPayments(ctx, s) }))
	})
}

func TestSpanNamesTheGroupsMember(t *testing.T) {
	s := newService(t, braceotel.Config{})
	member := s.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "webhooks", RequireKey: true}}).For("host\xff")
	assert.Equal(t, []string{"brace.refusal brace.dependency=webhooks brace.reason=key_required brace.member=host\uFFFD"},
		spanEvents(t, func(ctx context.Context) { _ = member.Do(ctx, succeed) }))
}

func TestSpanTellsOfAnEjectionWithoutTheAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, braceotel.Config{})
		assert.Contains(t, spanEvents(t, func(ctx context.Context) { loseAReplica(ctx, s) }), "brace.endpoint_ejected brace.dependency=catalog")
	})
}

func TestAWaitForThePaceIsNoBulkheadWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, braceotel.Config{})
		maps := s.dependency(brace.Config{Name: "maps", RateLimit: brace.RateLimitConfig{PerSecond: 1}})
		for range 3 {
			require.NoError(t, maps.Do(brace.WithPriority(t.Context(), brace.PriorityLow), succeed))
		}
		got := s.scrape().about("maps")
		assert.InDelta(t, 2, got["queue_duration_seconds_sum priority=low reason=rate_limited"], 0.01)
		assert.NotContains(t, got, "bulkhead_wait_duration_seconds_count")
	})
}

// withAndWithout returns two like dependencies, of which only the first has metrics.
func withAndWithout(t testing.TB) (with, without *brace.Dependency) {
	cfg := brace.Config{Name: "payments", Timeout: time.Minute}
	without, err := brace.New(cfg)
	require.NoError(t, err)
	return newService(t, braceotel.Config{}).dependency(cfg), without
}

func TestMetricsAddNoAllocationToASuccessfulCall(t *testing.T) {
	with, without := withAndWithout(t)
	allocations := func(p brace.Policy) int {
		return int(testing.AllocsPerRun(1000, func() { _ = p.Do(t.Context(), succeed) }))
	}
	assert.Equal(t, allocations(without), allocations(with))
}

func BenchmarkCall(b *testing.B) {
	listen := func(ctx context.Context) error { // as real clients do
		select {
		case <-ctx.Done():
			return ctx.Err()
		default:
			return nil
		}
	}
	run := func(name string, p brace.Policy) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			ctx := b.Context()
			for b.Loop() {
				_ = p.Do(ctx, listen)
			}
		})
		b.Run(name+"/parallel", func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				ctx, cancel := context.WithCancel(b.Context())
				defer cancel()
				for pb.Next() {
					_ = p.Do(ctx, listen)
				}
			})
		})
	}
	with, without := withAndWithout(b)
	run("success/metrics=off", without)
	run("success/metrics=on", with)
	with.Breaker().ForceOpen()
	without.Breaker().ForceOpen()
	run("refused/metrics=off", without)
	run("refused/metrics=on", with)
}

func TestTheDefaultBreakerIsOpenThroughAnOutageAndNeverHalfOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, braceotel.Config{})
		payments := s.dependency(brace.Config{Name: "payments"})
		for range 1000 {
			_ = payments.Do(t.Context(), fail)
			time.Sleep(100 * time.Millisecond)
		}
		assert.Subset(t, s.scrape().about("payments"), page{"breaker_state state=open": 1, "breaker_state state=half-open": 0})

		for payments.Do(t.Context(), succeed) != nil {
			time.Sleep(100 * time.Millisecond)
		}
		got := s.scrape().about("payments")
		maps.DeleteFunc(got, func(series string, _ float64) bool { return !strings.HasPrefix(series, "breaker_transitions") })
		assert.Equal(t, page{"breaker_transitions_total from=closed to=open": 1, "breaker_transitions_total from=open to=closed": 1}, got)
	})
}
