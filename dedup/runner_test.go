package dedup_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/dedup"
)

// startSlow runs work for key "k" that takes d, and returns once it has begun.
func startSlow(t *testing.T, runner *dedup.Runner, d time.Duration, then work) (wait func()) {
	var wg sync.WaitGroup
	wg.Go(func() {
		_, _ = runner.Do(t.Context(), order("k"), func(ctx context.Context) ([]byte, error) {
			time.Sleep(d)
			return then(ctx)
		})
	})
	synctest.Wait()
	return wg.Wait
}

func releases(ctx context.Context) ([]byte, error) {
	dedup.Release(ctx)
	return nil, errDeclined
}

func TestSimultaneousRequestsRunOnceAndShareTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(nil, dedup.Config{})
		var runs atomic.Int32
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				got, err := runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) {
					runs.Add(1)
					time.Sleep(300 * time.Millisecond)
					return []byte("paid"), nil
				})
				assert.NoError(t, err)
				assert.Equal(t, "paid", string(got.Value))
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestRepeatWaitsBrieflyThenConflicts(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg            dedup.Config
		patience, want time.Duration
	}{
		"default":          {dedup.Config{}, time.Hour, time.Second},
		"longer":           {dedup.Config{MaxWait: 3 * time.Second}, time.Hour, 3 * time.Second},
		"disabled":         {dedup.Config{DisableWait: true}, time.Hour, 0},
		"impatient caller": {dedup.Config{}, 50 * time.Millisecond, 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runner := dedup.NewRunner(nil, tc.cfg)
				defer startSlow(t, runner, 10*time.Second, returns("paid"))()
				ctx, cancel := context.WithTimeout(t.Context(), tc.patience)
				defer cancel()
				start := time.Now()
				_, err := runner.Do(ctx, order("k"), mustNotRun(t))
				assert.ErrorIs(t, err, dedup.ErrConflict)
				assert.Equal(t, tc.want, time.Since(start))
			})
		})
	}
}

func TestWaitingRepeatRunsWhenTheFirstReleases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(nil, dedup.Config{})
		defer startSlow(t, runner, 100*time.Millisecond, releases)()
		got, err := runner.Do(t.Context(), order("k"), returns("paid"))
		assert.NoError(t, err)
		assert.Equal(t, dedup.Executed, got.Outcome)
	})
}

func TestKeyRunsAgainOnlyAfterADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(nil, dedup.Config{})
		_, _ = runner.Do(t.Context(), order("k"), returns("first"))
		time.Sleep(24*time.Hour - time.Nanosecond)
		assertReplays(t, runner, "k", "first")
		time.Sleep(time.Nanosecond)
		_, _ = runner.Do(t.Context(), order("k"), returns("second"))
		assertReplays(t, runner, "k", "second")
	})
}

func TestErrorIsReturnedAsItIsThenReplayed(t *testing.T) {
	runner := dedup.NewRunner(nil, dedup.Config{})
	_, err := runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) { return []byte("402"), errDeclined })
	assert.Same(t, errDeclined, err)

	got, err := runner.Do(t.Context(), order("k"), mustNotRun(t))
	assert.ErrorIs(t, err, dedup.ErrFailed)
	assert.ErrorContains(t, err, "card declined")
	assert.Equal(t, dedup.Result{Value: []byte("402"), Outcome: dedup.Replayed}, got)
}

func TestLongErrorTextIsCutAtACharacter(t *testing.T) {
	runner := dedup.NewRunner(nil, dedup.Config{})
	_, _ = runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) {
		return nil, errors.New(strings.Repeat("€", 30_000))
	})
	_, err := runner.Do(t.Context(), order("k"), mustNotRun(t))
	assert.EqualError(t, err, dedup.ErrFailed.Error()+": "+strings.Repeat("€", 341))
}

func TestResultPastTheLimitIsRecordedAsDone(t *testing.T) {
	runner := dedup.NewRunner(nil, dedup.Config{MaxResultBytes: 4})
	_, _ = runner.Do(t.Context(), order("fits"), returns("1234"))
	assertReplays(t, runner, "fits", "1234")

	got, err := runner.Do(t.Context(), order("large"), returns("12345"))
	require.NoError(t, err)
	assert.Equal(t, "12345", string(got.Value))
	got, err = runner.Do(t.Context(), order("large"), mustNotRun(t))
	assert.ErrorIs(t, err, dedup.ErrResultTooLarge)
	assert.Empty(t, got.Value)
}

func TestWorkIsDetachedFromTheCallerUnderItsOwnTimeout(t *testing.T) {
	type traceKey struct{}
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(nil, dedup.Config{})
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), traceKey{}, "trace"), time.Second)
		defer cancel()
		start := time.Now()
		_, _ = runner.Do(ctx, order("k"), func(ctx context.Context) ([]byte, error) {
			<-ctx.Done()
			return []byte(ctx.Value(traceKey{}).(string)), nil
		})
		assert.Equal(t, time.Minute, time.Since(start))
		assertReplays(t, runner, "k", "trace")
	})
}

func TestPanicLeavesTheOutcomeUnknownUnlessTakenOver(t *testing.T) {
	for name, crash := range map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			store := dedup.NewMemoryStore(dedup.MemoryConfig{})
			runner := dedup.NewRunner(store, dedup.Config{})
			recovered := make(chan bool)
			go func() {
				defer func() { recovered <- recover() == "boom" }()
				_, _ = runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) {
					crash()
					return nil, nil
				})
			}()
			assert.Equal(t, name == "panic", <-recovered)

			_, err := runner.Do(t.Context(), order("k"), mustNotRun(t))
			assert.ErrorIs(t, err, dedup.ErrOutcomeUnknown)

			_, err = dedup.NewRunner(store, dedup.Config{TakeOver: true}).Do(t.Context(), order("k"), returns("resumed"))
			assert.NoError(t, err)
			assertReplays(t, runner, "k", "resumed")
		})
	}
}

func TestReleaseAfterTheWorkReturnedDoesNothing(t *testing.T) {
	runner := dedup.NewRunner(nil, dedup.Config{})
	late := make(chan context.Context, 1)
	_, _ = runner.Do(t.Context(), order("k"), func(ctx context.Context) ([]byte, error) {
		late <- ctx
		return []byte("paid"), nil
	})
	dedup.Release(<-late)
	dedup.Release(t.Context())
	assertReplays(t, runner, "k", "paid")
}

func TestInvalidRequestIsRefused(t *testing.T) {
	runner := dedup.NewRunner(nil, dedup.Config{})
	for want, req := range map[string]dedup.Request{
		"the scope is empty":               {Key: "k"},
		"key has 0 bytes":                  order(""),
		"key has 256 bytes; want 1 to 255": order(strings.Repeat("k", 256)),
	} {
		_, err := runner.Do(t.Context(), req, mustNotRun(t))
		assert.ErrorIs(t, err, dedup.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestObserverHearsOfEachRequestOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var events []dedup.Event
		store := newFaultyStore()
		runner := dedup.NewRunner(store, dedup.Config{Observer: func(_ context.Context, e dedup.Event) {
			mu.Lock()
			defer mu.Unlock()
			events = append(events, e)
		}})
		ctx := t.Context()
		canceled, cancel := context.WithCancel(ctx)
		cancel()

		wait := startSlow(t, runner, 2*time.Second, returns("paid"))
		_, _ = runner.Do(ctx, order("k"), mustNotRun(t))
		wait()
		_, _ = runner.Do(ctx, order("k"), mustNotRun(t))
		_, _ = runner.Do(ctx, dedup.Request{Scope: "shop", Key: "k"}, mustNotRun(t))
		_, _ = runner.Do(ctx, order(""), mustNotRun(t))
		_, _ = runner.Do(canceled, order("a"), mustNotRun(t))
		_, _ = runner.Do(ctx, order("a"), releases)
		assert.Panics(t, func() { _, _ = runner.Do(ctx, order("a"), func(context.Context) ([]byte, error) { panic("boom") }) })
		store.failing("Complete", always)
		_, _ = runner.Do(ctx, order("b"), returns("paid"))
		store.failing("Claim", always)
		_, _ = runner.Do(ctx, order("c"), mustNotRun(t))

		assert.Equal(t, []dedup.Event{
			{Outcome: "conflict"}, {Outcome: "executed"}, {Outcome: "replayed"}, {Outcome: "mismatch"},
			{Outcome: "invalid"}, {Outcome: "canceled"}, {Outcome: "released"}, {Outcome: "unknown"},
			{Outcome: "unrecorded", Err: errDown}, {Outcome: "store_failure", Err: errDown},
		}, events)
	})
}

func TestInvalidConfigNamesTheField(t *testing.T) {
	for want, cfg := range map[string]dedup.Config{
		"Config.Lease is -1s; want 0 (the default), or from 1ms to 100 years":  {Lease: -time.Second},
		"Config.TTL is -1s; want 0 (the default), or from 1ms to 100 years":    {TTL: -time.Second},
		"Config.Timeout is -1s; want 0 (the default) or more":                  {Timeout: -time.Second},
		"Config.MaxWait is -1s; want 0 (the default) or more":                  {MaxWait: -time.Second},
		"Config.StoreTimeout is -1s; want 0 (the default) or more":             {StoreTimeout: -time.Second},
		"Config.MaxResultBytes is -1; want 0 (the default) or more":            {MaxResultBytes: -1},
		"Config.TTL is 24ns; want 0 (the default), or from 1ms to 100 years":   {TTL: 24},
		"Config.Lease is 30ns; want 0 (the default), or from 1ms to 100 years": {Lease: 30},
	} {
		assert.PanicsWithError(t, "dedup: "+want, func() { dedup.NewRunner(nil, cfg) })
	}
	for want, cfg := range map[string]dedup.MemoryConfig{
		"MemoryConfig.MaxRecords is -1; want 0 (the default) or more":        {MaxRecords: -1},
		"MemoryConfig.MaxBytes is 64; want 0 (the default), or 1024 or more": {MaxBytes: 64},
	} {
		assert.PanicsWithError(t, "dedup: "+want, func() { dedup.NewMemoryStore(cfg) })
	}
}

func TestValidateReportsEveryBadField(t *testing.T) {
	assert.EqualError(t, dedup.Config{Timeout: -time.Second, MaxResultBytes: -1}.Validate(),
		"dedup: Config.Timeout is -1s; want 0 (the default) or more\n"+
			"dedup: Config.MaxResultBytes is -1; want 0 (the default) or more")
	assert.EqualError(t, dedup.MemoryConfig{MaxRecords: -1, MaxBytes: -1}.Validate(),
		"dedup: MemoryConfig.MaxRecords is -1; want 0 (the default) or more\n"+
			"dedup: MemoryConfig.MaxBytes is -1; want 0 (the default), or 1024 or more")
}
