package quantile_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/quantile"
)

func TestTheEstimateIsAtMostAnEighthAboveTheQuantile(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		q := []float64{0.5, 0.95, 0.99}[rng.IntN(3)]
		median := float64(time.Millisecond) * math.Pow(10, 4*rng.Float64())
		e := quantile.New(q)
		samples := make([]time.Duration, 1001)
		for i := range samples {
			samples[i] = time.Duration(median * math.Exp(rng.NormFloat64()))
			e.Add(samples[i], 1)
		}
		slices.Sort(samples)
		e.Add(time.Hour, 0) // counts for nothing, but has it look again

		estimate, ok := e.Value()
		exact := samples[int(q*1000)]
		assert.True(t, ok)
		assert.GreaterOrEqual(t, estimate, exact)
		assert.LessOrEqual(t, estimate, exact+exact/8)
	}
}

func TestItNeedsAHundredSamplesAndForgetsOldOnes(t *testing.T) {
	e := quantile.New(0.99)
	e.Add(time.Second, 99)
	_, ok := e.Value()
	assert.False(t, ok)

	for range 10_000 {
		e.Add(time.Millisecond, 1)
	}
	estimate, _ := e.Value()
	assert.InEpsilon(t, time.Millisecond, estimate, 0.125)
}

func TestExtremeDurationsFitTheOuterBuckets(t *testing.T) {
	for d, want := range map[time.Duration]time.Duration{-1: time.Microsecond, math.MaxInt64: math.MaxInt64} {
		e := quantile.New(0.5)
		e.Add(d, 100)
		estimate, _ := e.Value()
		assert.Equal(t, want, estimate)
	}
}
