package bracetest_test

import (
	"context"
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// play makes n calls, and returns their errors and how many did the work.
func play(ctx context.Context, p brace.Policy, n int) (errs []error, worked int) {
	for range n {
		errs = append(errs, p.Do(ctx, func(context.Context) error {
			worked++
			return nil
		}))
	}
	return errs, worked
}

func TestFaultsComeAtTheirRatesAndAreRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := bracetest.NewInjector(bracetest.Config{ErrorRate: 0.2, LostReplyRate: 0.3, Latency: time.Second, LatencyRate: 0.1})
		start := time.Now()
		errs, worked := play(t.Context(), in, 10_000)

		var failed, lost, delayed int
		for i, a := range in.Attempts() {
			switch {
			case a.Failed:
				failed++
				require.ErrorIs(t, errs[i], bracetest.ErrInjected)
			case a.ReplyLost:
				lost++
				require.ErrorIs(t, errs[i], bracetest.ErrReplyLost)
			default:
				require.NoError(t, errs[i])
			}
			if a.Delayed {
				delayed++
			}
		}
		assert.InDelta(t, 2000, failed, 150)
		assert.InDelta(t, 3000, lost, 150)
		assert.InDelta(t, 1000, delayed, 150)
		assert.Equal(t, 10_000-failed, worked, "a lost reply does the work")
		assert.Equal(t, time.Duration(delayed)*time.Second, time.Since(start))
	})
}

func TestTheSeedFixesTheFaults(t *testing.T) {
	with := func(seed uint64) []error {
		errs, _ := play(t.Context(), bracetest.NewInjector(bracetest.Config{ErrorRate: 0.5, Seed: seed}), 100)
		return errs
	}
	first := with(7)
	assert.Equal(t, first, with(7))
	assert.NotEqual(t, first, with(8))
}

func TestSetEndsAnOutageAndKeepsTheRecord(t *testing.T) {
	in := bracetest.NewInjector(bracetest.Config{ErrorRate: 1, Err: io.ErrClosedPipe})
	down, _ := play(t.Context(), in, 1)
	in.Set(bracetest.Config{})
	up, _ := play(t.Context(), in, 1)

	assert.ErrorIs(t, down[0], io.ErrClosedPipe)
	assert.NoError(t, up[0])
	assert.Len(t, in.Attempts(), 2)
	assert.Empty(t, in.Keys())
}

func TestLatencyEndsWithTheAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := bracetest.NewInjector(bracetest.Config{Latency: time.Hour})
		errs, worked := play(t.Context(), brace.Chain(brace.NewTimeout(time.Second), in), 1)
		assert.ErrorIs(t, errs[0], brace.ErrTimeout)
		assert.Zero(t, worked)
		assert.Equal(t, time.Second, time.Since(in.Attempts()[0].At))
	})
}

func TestLostRepliesAreRetriedWithOneKeyForEachCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		payments, err := brace.New(brace.Config{Name: "payments", SendKeys: true, Retry: brace.RetryConfig{RetryIf: brace.IsTransient}})
		require.NoError(t, err)
		in := bracetest.NewInjector(bracetest.Config{LostReplyRate: 1})
		_, worked := play(t.Context(), brace.Chain(payments, in), 2)
		assert.Equal(t, 6, worked)
		assert.Len(t, in.Keys(), 2)
	})
}

func TestTheRecordIsBounded(t *testing.T) {
	in := bracetest.NewInjector(bracetest.Config{})
	_, worked := play(t.Context(), in, 100_001)
	assert.Equal(t, 100_001, worked)
	assert.Len(t, in.Attempts(), 100_000)
}

func TestABadConfigNamesItsField(t *testing.T) {
	for message, cfg := range map[string]bracetest.Config{
		"ErrorRate is 30; want a share from 0 (the default) to 1":    {ErrorRate: 30},
		"LatencyRate is NaN; want a share from 0 (the default) to 1": {LatencyRate: math.NaN()},
		"LostReplyRate is 0.6; want at most 1 minus ErrorRate":       {ErrorRate: 0.6, LostReplyRate: 0.6},
		"Status is 200; want 0 (the default) or from 400 to 599":     {Status: 200},
		"Latency is -1s; want 0 (the default) or more":               {Latency: -time.Second},
	} {
		assert.PanicsWithError(t, "bracetest: Config."+message, func() { bracetest.NewInjector(cfg) })
	}
}
