package braceotel_test

import (
	"context"
	"math"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceotel"
	"github.com/brace-go/brace/dedup"
)

// incident gives a service every kind of trouble, in virtual time, and calls
// look while the last of it is still going on.
func incident(t *testing.T, look func(*testing.T, service), opts ...metric.Option) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, braceotel.Config{}, opts...)
		for _, trouble := range []func(context.Context, service){
			hedgeSlowSearches, repeatCharges, abandonRatings, loseTheFleet, callDeadWebhooks, fillInventory, breakPayments,
			breakAStream, loseAReplica, forceTheArchiveOpen, exceedAQuota, pauseAQuota, overloadReports,
		} {
			trouble(t.Context(), s)
		}
		look(t, s)
	})
}

func breakPayments(ctx context.Context, s service) {
	payments := s.dependency(brace.Config{
		Name: "payments", Timeout: time.Second, Idempotent: true,
		Retry:         brace.RetryConfig{Jitter: brace.NoJitter, Budget: brace.NewBudget(brace.BudgetConfig{Reserve: 2, Ratio: 0.001})},
		Breaker:       brace.BreakerConfig{ConsecutiveFailures: 4, OpenFor: time.Hour},
		AdaptiveLimit: brace.AdaptiveLimitConfig{Disabled: true},
	})
	for range 5 {
		_ = payments.Do(ctx, take(20*time.Millisecond))
	}
	_ = payments.Do(ctx, func(context.Context) error { return brace.Permanent(errDown) })
	_ = payments.Do(ctx, func(ctx context.Context) error { // 1 s, and a pause of 100 ms
		if brace.Attempt(ctx) == 1 {
			return hang(ctx)
		}
		return nil
	})
	_ = payments.Do(ctx, fail) // three attempts, with pauses of 100 and 200 ms, empty the budget
	_ = payments.Do(ctx, fail) // the fourth failure in a row opens the breaker
	for range 2 {
		_, _ = brace.GetOr(ctx, payments, func(context.Context) (int, error) { return 1, nil }, brace.Value(0))
	}
}

// fillInventory leaves one call running after a wait of 2 s, one waiting and one refused.
func fillInventory(ctx context.Context, s service) {
	inventory := s.Observe("inventory", brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1}))
	start := func(fn func(context.Context) error) {
		go func() { _ = inventory.Do(ctx, fn) }()
		synctest.Wait()
	}
	start(take(2 * time.Second))
	start(hang)
	time.Sleep(3 * time.Second)
	start(hang)
	start(hang)
}

func hedgeSlowSearches(ctx context.Context, s service) {
	search := s.Observe("search", brace.Chain())
	hedger := brace.NewHedger(brace.HedgerConfig{Delay: time.Millisecond, Budget: brace.NewBudget(brace.BudgetConfig{Reserve: 2})})
	for range 3 {
		_, release, _ := brace.Hedge(ctx, search, hedger, func(ctx context.Context) (int, error) {
			return 0, take(10 * time.Millisecond)(ctx)
		}, nil)
		release()
	}
}

func overloadReports(ctx context.Context, s service) {
	reports := s.Observe("reports", brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{Timeout: time.Second}))
	var mu sync.Mutex
	freeAt := time.Now()
	oneAtATime := func(ctx context.Context) error {
		mu.Lock()
		freeAt = time.Now().Add(max(time.Until(freeAt), 0) + 20*time.Millisecond)
		done := time.After(time.Until(freeAt))
		mu.Unlock()
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for calls := 0; reports.Stats().Refusals == 0; calls++ {
		require.Less(s.t, calls, 1000, "the adaptive limit never refused")
		go func() { _ = reports.Do(ctx, oneAtATime) }()
		time.Sleep(10 * time.Millisecond)
		synctest.Wait() // Stats counts a refusal before the observers hear of it.
	}
}

func breakAStream(ctx context.Context, s service) {
	attempt, release, err := brace.Open(ctx, s.dependency(brace.Config{Name: "feed"}), func(ctx context.Context) (context.Context, error) { return ctx, nil })
	require.NoError(s.t, err)
	brace.FailResult(attempt, errDown)
	release()
}

func loseAReplica(ctx context.Context, s service) {
	const dead = "https://token-4242@c.example"
	catalog := s.dependency(brace.Config{Name: "catalog", Endpoints: []string{"a.example", "b.example", dead}, Standby: []string{"d.example"}})
	for range 500 {
		_ = catalog.Do(ctx, func(ctx context.Context) error {
			time.Sleep(10 * time.Millisecond)
			if brace.Endpoint(ctx) == dead {
				return errDown
			}
			return nil
		})
	}
}

// exceedAQuota has one attempt throttled, and leaves three calls waiting for the pace.
func exceedAQuota(ctx context.Context, s service) {
	maps := s.dependency(brace.Config{
		Name: "maps", Retry: brace.RetryConfig{Disabled: true}, RateLimit: brace.RateLimitConfig{PerSecond: 0.01, DisableLearning: true},
	})
	_ = maps.Do(ctx, func(context.Context) error { return brace.Throttled(errDown, 0) })
	for range 3 {
		go func() { _ = maps.Do(brace.Patient(ctx), succeed) }()
	}
	synctest.Wait()
}

// pauseAQuota spends one tenant's quota for ten minutes.
func pauseAQuota(ctx context.Context, s service) {
	models := s.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "models", Timeout: 1250 * time.Millisecond}})
	for range 20 {
		_ = models.For("tenant").Do(brace.WithQuota(ctx, "key-4242"), func(context.Context) error { return brace.Throttled(errDown, 10*time.Minute) })
		time.Sleep(50 * time.Millisecond)
	}
}

// abandonRatings has a write time out, and then a caller leave first.
func abandonRatings(ctx context.Context, s service) {
	ratings := s.dependency(brace.Config{Name: "ratings"})
	_ = ratings.Do(ctx, hang)
	ctx, cancel := context.WithCancel(ctx)
	time.AfterFunc(time.Second, cancel)
	_ = ratings.Do(ctx, hang)
}

// forceTheArchiveOpen has a call of every priority refused, each for another tenant.
func forceTheArchiveOpen(ctx context.Context, s service) {
	archive := s.dependency(brace.Config{Name: "archive"})
	archive.Breaker().ForceOpen()
	for p := math.MinInt8; p <= math.MaxInt8; p++ {
		_ = archive.Do(brace.WithTenant(brace.WithPriority(ctx, brace.Priority(p)), "tenant"+strconv.Itoa(p)), succeed)
	}
}

type lostFleet struct {
	brace.Fleet
	view brace.FleetView
}

func (f *lostFleet) View() *brace.FleetView { return &f.view }
func (*lostFleet) Report(brace.FleetReport) {}

func loseTheFleet(ctx context.Context, s service) {
	fleet := &lostFleet{view: brace.FleetView{Err: errDown}}
	ledger := s.Observe("ledger", brace.NewBreaker(brace.BreakerConfig{Fleet: fleet}))
	_ = ledger.Do(ctx, succeed)

	trial := s.Observe("trial", brace.NewBreaker(brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour, ObserveOnly: true}))
	_ = trial.Do(ctx, fail)
	_ = trial.Do(ctx, succeed)
}

func callDeadWebhooks(ctx context.Context, s service) {
	webhooks := s.NewGroup(brace.GroupConfig{MaxConcurrent: 50, Member: brace.Config{
		Name: "webhooks", Retry: brace.RetryConfig{Disabled: true}, Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour},
	}})
	_ = webhooks.For("alive.example").Do(ctx, succeed)
	_ = webhooks.For("dead.example").Do(ctx, fail)
	_ = webhooks.For("gone.example").Do(ctx, fail)
}

func repeatCharges(ctx context.Context, s service) {
	runner := dedup.NewRunner(nil, dedup.Config{Observer: s.DedupObserver("charge")})
	charge := func(amount string, during func()) {
		_, _ = runner.Do(ctx, dedup.Request{Scope: "shop", Key: "order-1", Payload: []byte(amount)},
			func(context.Context) ([]byte, error) { during(); return nil, nil })
	}
	charge("10", func() { charge("10", nil) })
	charge("10", nil)
	charge("10", nil)
	charge("99", nil)
}

func TestScrapeTellsWhatHappened(t *testing.T) {
	incident(t, func(t *testing.T, s service) {
		got := s.scrape()
		payments := page{
			"calls_total outcome=success reason=none":              6,
			"calls_total outcome=success reason=error":             1,
			"calls_total outcome=failure reason=retries_exhausted": 1,
			"calls_total outcome=failure reason=budget_exhausted":  1,
			"calls_total outcome=neutral reason=breaker_open":      2,
			"call_duration_seconds_count outcome=success":          7,
			"call_duration_seconds_sum outcome=success":            1.2,
			"call_duration_seconds_count outcome=failure":          2,
			"call_duration_seconds_sum outcome=failure":            0.3,
			"call_duration_seconds_count outcome=neutral":          2,
			"call_duration_seconds_sum outcome=neutral":            0,
			"attempt_duration_seconds_count outcome=success":       7,
			"attempt_duration_seconds_sum outcome=success":         0.1,
			"attempt_duration_seconds_count outcome=failure":       5,
			"attempt_duration_seconds_sum outcome=failure":         1,
			"saved_calls_total":                                    1,
			"attempt_timeouts_total":                               1,
			"attempt_time_limit_seconds":                           1,
			"retries_made_total reason=timeout":                    1,
			"retries_made_total reason=error":                      2,
			"retries_withheld_total reason=retries_exhausted":      1,
			"retries_withheld_total reason=budget_exhausted":       1,
			"retry_budget_left":                                    0,
			"breaker_transitions_total from=closed to=open":        1,
			"breaker_state state=closed":                           0,
			"breaker_state state=open":                             1,
			"breaker_state state=half-open":                        0,
			"waiting":                                              0,
			"breaker_forced":                                       0,
			"breaker_fleet_lost":                                   0,
			"refusals_total reason=breaker_open":                   2,
			"fallbacks_total outcome=success reason=breaker_open":  2,
			"adaptive_limit_in_use":                                0,
		}
		assert.InDeltaMapValues(t, payments, got.about("payments"), 1e-9, "%v", got.about("payments"))
		assert.InDelta(t, 6, got[`brace_call_duration_seconds_bucket{brace_dependency="payments", brace_outcome="success", le="0.025"}`], 0)

		assert.Subset(t, got.about("inventory"), page{
			"bulkhead_in_use": 1, "bulkhead_limit": 1, "bulkhead_waiting": 1, "refusals_total reason=bulkhead_full": 1,
			"bulkhead_wait_duration_seconds_count": 1, "bulkhead_wait_duration_seconds_sum": 2,
			"queue_duration_seconds_sum reason=bulkhead_full": 2,
		})
		assert.Subset(t, got.about("search"), page{"hedges_made_total": 2, "hedges_withheld_total reason=budget_exhausted": 1})
		assert.Subset(t, got.about("ledger"), page{"breaker_fleet_lost": 1, "breaker_state state=closed": 1})
		assert.Subset(t, got.about("trial"), page{"observe_only_refusals_total reason=breaker_open": 1})
		assert.Subset(t, got.about("webhooks"), page{
			"waiting": 0, "group_members": 3, "group_open_members": 2, "bulkhead_limit": 50, "breaker_transitions_total from=closed to=open": 2,
		})
		assert.Equal(t, page{
			"dedup_requests_total outcome=executed": 1, "dedup_requests_total outcome=replayed": 2,
			"dedup_requests_total outcome=conflict": 1, "dedup_requests_total outcome=mismatch": 1,
			"dedup_requests_total outcome=unknown": 0, "dedup_requests_total outcome=unrecorded": 0,
			"dedup_requests_total outcome=store_failure": 0,
		}, got.about("charge"))

		assert.Subset(t, got.about("catalog"), page{
			"endpoints state=active": 2, "endpoints state=ejected": 1, "endpoints state=standby": 1, "endpoint_ejections_total": 1,
		})
		for series := range got {
			assert.NotRegexp(t, `4242|\.example|tenant`, series)
		}
		assert.Subset(t, got.about("maps"), page{"attempt_throttled_total": 1, "rate_limit_pace_per_second": 0.01, "waiting": 3})
		assert.Subset(t, got.about("models"), page{"attempt_time_limit_seconds": 1.25, "retry_budget_left": 10})
		assert.InDelta(t, 600, got.about("models")["rate_limit_pause_seconds"], 30)
		assert.Subset(t, got.about("ratings"), page{
			"calls_total outcome=failure reason=outcome_unknown": 1, "retries_withheld_total reason=outcome_unknown": 1,
			"calls_total outcome=neutral reason=canceled": 1,
		})
		assert.Subset(t, got.about("feed"), page{"late_failures_total reason=error": 1})
		assert.Subset(t, got.about("archive"), page{
			"breaker_forced": 1,
			"refusals_total priority=background reason=breaker_open": 121,
			"refusals_total priority=low reason=breaker_open":        7,
			"refusals_total reason=breaker_open":                     8,
			"refusals_total priority=critical reason=breaker_open":   120,
		})

		reports := got.about("reports")
		assert.Positive(t, reports["refusals_total reason=overloaded"])
		assert.Positive(t, reports["adaptive_limit_limit"])
		assert.Contains(t, reports, "adaptive_limit_waiting")
		assert.GreaterOrEqual(t, reports["adaptive_limit_in_use"], reports["adaptive_limit_limit"])
	})
}
