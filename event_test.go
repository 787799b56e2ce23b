package brace_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestEventsAndStatsTellWhatHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		d := newDependency(t, brace.Config{
			Timeout:   time.Second,
			Retry:     brace.RetryConfig{Jitter: brace.NoJitter},
			Breaker:   brace.BreakerConfig{ConsecutiveFailures: 2},
			Bulkhead:  brace.BulkheadConfig{MaxConcurrent: 4},
			Observers: log.observers(),
		})
		_, err := brace.GetOr(t.Context(), d, yielding(0, scripted(hang, taking(5*ms, errBoom)).run), brace.Value(1))
		require.NoError(t, err)

		var story []string
		for _, e := range log.events {
			assert.Equal(t, "payments", e.Dependency)
			story = append(story, fmt.Sprintf("%v #%d %v %s", e.Kind, e.Attempt, e.Duration, e.Reason))
		}
		assert.Equal(t, []string{
			"attempt #1 1s deadline_exceeded",
			"timeout #1 1s ",
			"retry #1 100ms timeout",
			"attempt #2 5ms error",
			"state_change #0 0s ",
			"retry #2 200ms error",
			"refusal #0 0s breaker_open",
			"retry_withheld #3 0s breaker_open",
			"call #0 1.305s breaker_open",
			"fallback #0 0s breaker_open",
		}, story)
		assert.Equal(t, brace.Stats{
			Name: "payments", Calls: 1, Failures: 1, Attempts: 2, Retries: 2, RetriesWithheld: 1, Timeouts: 1,
			Refusals: 1, StateChanges: 1, Fallbacks: 1,
			State: brace.StateOpen, BudgetLeft: 8, Timeout: time.Second, Bulkhead: brace.Usage{Limit: 4},
		}, d.Stats())

		text, err := json.Marshal(d.Stats())
		require.NoError(t, err)
		assert.Contains(t, string(text), `"state":"open"`)
		var read brace.Stats
		require.NoError(t, json.Unmarshal(text, &read))
		assert.Equal(t, d.Stats(), read)
		assert.ErrorContains(t, json.Unmarshal([]byte(`{"state":"ajar"}`), &read), `State is "ajar"; want closed, open or half-open`)
	})
}

func TestACallsOutcomeIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		d := newDependency(t, brace.Config{Observers: log.observers()})
		_ = d.Do(t.Context(), succeed)
		_ = d.Do(t.Context(), returning(brace.Permanent(errBoom)))
		_ = d.Do(t.Context(), fail)
		_ = d.Do(cancelledAfter(t, ms), hang)
		var outcomes []string
		for _, e := range log.of(brace.EventCall) {
			outcomes = append(outcomes, e.Outcome.String()+" "+e.Reason)
		}
		assert.Equal(t, []string{"success ", "success error", "failure retries_exhausted", "neutral canceled"}, outcomes)
		assert.EqualValues(t, 1, d.Stats().Failures)
	})
}

func TestAChainOfOnesOwnCanBeObserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		d := brace.Observe("search", brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1}), log.observe)
		first, second := inFlight(t.Context(), d), inFlight(t.Context(), d)
		assert.Equal(t, brace.Usage{InUse: 1, Waiting: 1, Limit: 1}, d.Stats().Bulkhead)
		assert.EqualError(t, d.Do(t.Context(), explode), "search: bulkhead full")
		time.Sleep(time.Second)
		require.NoError(t, first(nil))
		require.NoError(t, second(nil))
		assert.Equal(t, []brace.Event{{Kind: brace.EventQueued, Dependency: "search", Duration: time.Second}}, log.of(brace.EventQueued))
		assert.Nil(t, d.Breaker())
	})
}

func TestAnObserverMayUseTheDependency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d *brace.Dependency
		var states []brace.State
		d = newDependency(t, brace.Config{Observers: []brace.Observer{func(_ context.Context, e brace.Event) {
			if s := d.Stats(); e.Kind == brace.EventStateChange {
				states = append(states, s.State)
			}
		}}})
		repeat(t.Context(), 10, d, taking(50*ms, errBoom))
		assert.Equal(t, []brace.State{brace.StateOpen}, states)
	})
}

func TestALateFailureNamesItsEndpoint(t *testing.T) {
	var log eventLog
	d := newDependency(t, brace.Config{Endpoints: []string{"a:80"}, Observers: log.observers()})
	attempt, release, err := brace.Open(t.Context(), d, func(ctx context.Context) (context.Context, error) {
		brace.Endpoint(ctx)
		return ctx, nil
	})
	require.NoError(t, err)
	brace.FailResult(attempt, errBoom)
	release()
	assert.Equal(t, []brace.Event{{Kind: brace.EventLateFailure, Dependency: "payments", Endpoint: "a:80", Reason: "error", Err: errBoom}},
		log.of(brace.EventLateFailure))
}
