package brace_test

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

var jitters = []brace.Jitter{brace.FullJitter, brace.DecorrelatedJitter, brace.EqualJitter, brace.NoJitter}

func TestDelaysStayWithinTheCapAndNeverOverflow(t *testing.T) {
	for _, j := range jitters {
		for _, limit := range []time.Duration{time.Second, math.MaxInt64} {
			b := j.BackOff(100*ms, limit)
			var late time.Duration
			for n := range 200 {
				d := b.NextBackOff()
				require.True(t, d >= 0 && d <= limit, "%v: delay %d is %v", j, n, d)
				if n >= 100 {
					late = max(late, d)
				}
			}
			assert.Greater(t, late, 500*ms, j)
		}
	}
}

// assertUniform is a Kolmogorov-Smirnov test, which a uniform sample fails
// about once in 10^10 runs.
func assertUniform(t *testing.T, draw func() float64) {
	t.Helper()
	sample := make([]float64, 20_000)
	for i := range sample {
		sample[i] = draw()
	}
	slices.Sort(sample)
	require.GreaterOrEqual(t, sample[0], 0.0)
	require.LessOrEqual(t, sample[len(sample)-1], 1.0)
	var distance float64
	for i, x := range sample {
		distance = max(distance, math.Abs(x-float64(i)/float64(len(sample))))
	}
	assert.Less(t, distance, 0.025)
}

func TestEachJitterHasItsDistribution(t *testing.T) {
	// place says where the third delay lies in the range that it should cover.
	place := func(j brace.Jitter, bounds func(previous time.Duration) (low, high time.Duration)) func() float64 {
		b := j.BackOff(100*ms, time.Hour)
		return func() float64 {
			b.Reset()
			b.NextBackOff()
			low, high := bounds(b.NextBackOff())
			return float64(b.NextBackOff()-low) / float64(high-low)
		}
	}
	assertUniform(t, place(brace.FullJitter, func(time.Duration) (_, _ time.Duration) { return 0, 400 * ms }))
	assertUniform(t, place(brace.EqualJitter, func(time.Duration) (_, _ time.Duration) { return 200 * ms, 400 * ms }))
	assertUniform(t, place(brace.DecorrelatedJitter, func(previous time.Duration) (_, _ time.Duration) { return 100 * ms, 3 * previous }))
}

func TestJitterIsReadAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]brace.Jitter{
		"":                    brace.FullJitter,
		"FullJitter":          brace.FullJitter,
		"  Decorrelated  ":    brace.DecorrelatedJitter,
		"decorrelated-jitter": brace.DecorrelatedJitter,
		`"EQUAL"`:             brace.EqualJitter,
		"no_jitter":           brace.NoJitter,
		"none":                brace.NoJitter,
	} {
		got := brace.Jitter(9)
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, got, text)
	}

	var cfg brace.RetryConfig
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"jitter": "random"}`), &cfg), `Jitter is "random"; want full, decorrelated, equal or none`)
}

func FuzzJitterText(f *testing.F) {
	for _, j := range jitters {
		f.Add(j.String())
	}
	f.Add(" 'No Jitter' ")
	f.Fuzz(func(t *testing.T, text string) {
		var j, again brace.Jitter
		if j.UnmarshalText([]byte(text)) != nil {
			assert.Zero(t, j)
			return
		}
		canonical, err := j.MarshalText()
		require.NoError(t, err)
		require.NoError(t, again.UnmarshalText(canonical))
		assert.Equal(t, j, again)
	})
}
