package pace_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/internal/pace"
)

const (
	ms = time.Millisecond
	s  = time.Second
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestABucketRefillsAtItsRateUpToItsSize(t *testing.T) {
	var b pace.Bucket
	for i, step := range []struct{ at, delay time.Duration }{
		{0, 0}, {0, 0}, {0, 100 * ms},
		{40 * ms, 60 * ms}, {100 * ms, 0}, {100 * ms, 100 * ms},
		{time.Hour, 0}, {time.Hour, 0}, {time.Hour, 100 * ms},
	} {
		now := start.Add(step.at)
		require.Equal(t, step.delay, b.Delay(now, 10, 2), "step %d", i)
		if step.delay == 0 {
			b.Take(now, 10)
		}
	}
	assert.Greater(t, b.Delay(start.Add(time.Hour), 1e-300, 1), 24*time.Hour, "a tiny rate must not overflow")
}

// A step is so many attempts, each sent after a gap and answered at once, and the
// state after the last.
type step struct {
	times     int // default 1
	gap       time.Duration
	retry     bool
	throttled bool
	pause     time.Duration
	quota     pace.Quota

	delay, asked time.Duration
}

func left(remaining int64, reset time.Duration) pace.Quota {
	return pace.Quota{Remaining: remaining, Reset: reset}
}

func TestWhatHoldsAttemptsBack(t *testing.T) {
	for name, steps := range map[string][]step{
		"a pause binds after ten answers in a row, but for probes": {
			{times: 9, gap: 100 * ms, throttled: true, pause: 70 * s},
			{gap: 100 * ms, throttled: true, pause: 70 * s, delay: 30 * s, asked: 70 * s},
			{gap: 30 * s, throttled: true, pause: 40 * s, delay: 30 * s, asked: 40 * s},
			{gap: 30 * s, throttled: true, pause: 10 * s, delay: 10 * s, asked: 10 * s},
			{gap: 10 * s},
		},
		"a quick run only backs off, until slower answers have had time to come": {
			{times: 39, gap: ms, throttled: true, pause: 60 * s},
			{gap: 2 * ms, throttled: true, pause: 60 * s, delay: 5 * ms, asked: 60 * s},
			{gap: 460 * ms, throttled: true, pause: 60 * s, delay: 30 * s, asked: 60 * s},
		},
		"with no pause stated, it backs off exponentially": {
			{times: 11, gap: 400 * ms, throttled: true, delay: 500 * ms},
			{gap: 4 * s, throttled: true, delay: s},
			{times: 8, gap: 30 * s, throttled: true, delay: 30 * s},
		},
		"a run that chance could give binds nothing": {
			{times: 3, gap: s, throttled: true, pause: 60 * s},
			{gap: s},
			{times: 15, gap: s, throttled: true, pause: 60 * s},
		},
		"a few calls' retries are no run": {
			{times: 3, gap: s, throttled: true, pause: s},
			{times: 20, gap: s, retry: true, throttled: true, pause: s},
		},
		"a count that runs out holds until its reset": {
			{quota: left(2, 10*s)},
			{gap: s, quota: left(1, 9*s)},
			{gap: s, quota: left(0, 8*s), delay: 8 * s, asked: 8 * s},
			{gap: 8 * s, quota: left(2, 10*s)},
		},
		"a long reset allows probes, and one that is accepted ends it": {
			{quota: left(0, 1000*time.Hour), delay: pace.ProbeEvery, asked: pace.MaxPause},
			{gap: 30 * s, quota: left(0, time.Hour)},
		},
		"a count that rose is of several accounts": {
			{quota: left(3, 60*s)},
			{gap: s, quota: left(9, 60*s)},
			{gap: s, quota: left(0, 60*s)},
		},
		"so is one that jumps": {
			{quota: left(4000, 60*s)},
			{gap: s, quota: left(0, 60*s)},
		},
		"and a 0 among answers with no count": {
			{},
			{gap: s, quota: left(0, 60*s)},
		},
		"a count may begin near the end": {
			{},
			{gap: s, quota: left(1, 5*s)},
			{gap: s, quota: left(0, 4*s), delay: 4 * s, asked: 4 * s},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var l pace.Learner
			now := start
			for i, step := range steps {
				for range max(step.times, 1) {
					now = now.Add(step.gap)
					if p := l.Send(now, step.retry); step.throttled {
						l.Throttled(now, p, step.pause)
					} else {
						l.Accepted(now, p, step.quota)
					}
				}
				assert.Equal(t, step.delay, l.Delay(now), "the delay after step %d", i)
				assert.Equal(t, step.asked, l.Asked(now), "the pause after step %d", i)
			}
		})
	}
}

func TestAttemptsInFlightUseUpTheCount(t *testing.T) {
	var l pace.Learner
	l.Accepted(start, l.Send(start, false), left(2, 10*s))
	l.Send(start, false)
	last := l.Send(start, false)
	assert.Equal(t, 10*s, l.Delay(start))
	l.Unsent(last)
	assert.Zero(t, l.Delay(start))
}

func TestThrottledAnswersOutOfOrderAreNotTakenForAcceptedOnes(t *testing.T) {
	var l pace.Learner
	l.Throttled(start, pace.Permit{}, 0)
	var permits []pace.Permit
	for i := range 100 {
		permits = append(permits, l.Send(start.Add(time.Duration(i)*10*ms), false))
	}
	for _, p := range slices.Backward(permits) {
		l.Throttled(start.Add(s), p, 0)
	}
	assert.Zero(t, l.PerSecond(start.Add(s)))
}

func TestThrottledAnswersOutOfOrderDoNotLowerThePace(t *testing.T) {
	var l pace.Learner
	l.Throttled(start, pace.Permit{}, 0)
	now := start.Add(s)
	for range 5 {
		l.Accepted(now, l.Send(now, true), pace.Quota{})
	}
	var permits []pace.Permit
	for range 5 {
		permits = append(permits, l.Send(now, false))
	}
	for _, p := range slices.Backward(permits) {
		l.Throttled(now, p, 0)
	}
	assert.InDelta(t, 5, l.PerSecond(now), 0.01)
}

func TestAPaceIsTriedEvenIfRetriesAlwaysLoseToNewCalls(t *testing.T) {
	var l pace.Learner
	now := start
	for l.PerSecond(now) == 0 {
		now = now.Add(100 * ms)
		require.Less(t, now.Sub(start), 5*s)
		l.Accepted(now, l.Send(now, false), pace.Quota{})
		l.Throttled(now, l.Send(now, true), 0)
		l.Throttled(now, l.Send(now, false), 0)
	}
	assert.True(t, l.Tentative(now))
}

func TestALearnerIsIdleUntilThrottledAndAgainAMinuteLater(t *testing.T) {
	var l pace.Learner
	l.Accepted(start, l.Send(start, false), pace.Quota{})
	require.True(t, l.Idle())
	l.Throttled(start, pace.Permit{}, 0)
	for at, idle := range []bool{false, false, true} {
		assert.Zero(t, l.Delay(start.Add(time.Duration(at)*40*s)))
		assert.Equal(t, idle, l.Idle())
	}
}

// drive offers an attempt at each gap for so long, and sends those that l allows.
func drive(l *pace.Learner, gap, length time.Duration, accepts func(now time.Time) bool) (sent, throttled float64) {
	for now := start; now.Sub(start) < length; now = now.Add(gap) {
		if l.Delay(now) > 0 {
			continue
		}
		sent++
		if p := l.Send(now, false); accepts(now) {
			l.Accepted(now, p, pace.Quota{})
		} else {
			throttled++
			l.Throttled(now, p, 0)
		}
	}
	return sent, throttled
}

func TestThePaceSettlesOnTheQuota(t *testing.T) {
	for _, quota := range []float64{3, 30, 300} {
		var l pace.Learner
		var server pace.Bucket
		sent, throttled := drive(&l, time.Duration(float64(s)/quota/10), 120*s, func(now time.Time) bool {
			if server.Delay(now, quota, quota) > 0 {
				return false
			}
			server.Take(now, quota)
			return true
		})
		assert.Greater(t, sent-throttled, 0.97*120*quota, "accepted at %v a second", quota)
		assert.Less(t, throttled/sent, 0.15, "throttled at %v a second", quota)
		assert.InEpsilon(t, quota, l.PerSecond(start.Add(120*s)), 0.3)
	}
}

func TestAPaceThatDoesNotCutTheThrottledShareEnds(t *testing.T) {
	for seed, share := range []float64{0.02, 0.1, 0.3, 0.6, 0.9} {
		var l pace.Learner
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		sent, _ := drive(&l, ms, 120*s, func(time.Time) bool { return random.Float64() > share })
		assert.Greater(t, sent, 0.95*120_000, "with %v throttled", share)
	}
}
