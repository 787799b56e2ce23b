package simtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// spentFor is throttled for d from now on, and says for how much longer.
func spentFor(d time.Duration) callee {
	until := time.Now().Add(d)
	return func(ctx context.Context) error {
		if left := time.Until(until); left > 0 {
			return brace.Throttled(errTooMany, left)
		}
		return taking(10*ms, nil)(ctx)
	}
}

func TestAThrottledEndpointRestsAndTheCallMovesOnAtOnce(t *testing.T) {
	for _, n := range []int{2, 6} {
		for _, perSecond := range []int{1, 100} {
			synctest.Test(t, func(t *testing.T) {
				d, r := newDependency(t, brace.Config{Endpoints: numbered(n)}), newReplicas(spentFor(time.Minute), numbered(n-1)...)
				atSteadyRate(perSecond, 59*time.Second, func(int) {
					took, err := timed(func() error { return d.Do(t.Context(), r.call) })
					assert.NoError(t, err)
					assert.Equal(t, 10*ms, took)
				})
				assert.EqualValues(t, n-1, d.Stats().Throttled)
				assert.Equal(t, time.Second, d.Endpoints()[0].RestingFor)

				r.offer(t.Context(), 3*time.Second, d)
				assert.Greater(t, r.counts()["0"], 500/n)
				assert.Zero(t, d.Endpoints()[0].RestingFor)
			})
		}
	}
}

func TestAnEndpointRestsOnlyForTheQuotaThatIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Endpoints: abc, Standby: []string{"standby"}})
		large, small := newReplicas(spentFor(time.Hour), abc...), newReplicas(nil)
		assert.Zero(t, large.offer(brace.WithQuota(t.Context(), "large"), time.Second, d))
		assert.Equal(t, map[string]int{"a": 1, "b": 1, "c": 1, "standby": 500}, large.counts())
		assert.Zero(t, small.offer(brace.WithQuota(t.Context(), "small"), time.Second, d))
		assert.Zero(t, small.counts()["standby"])

		large.set(nil)
		large.offer(brace.WithQuota(t.Context(), "large"), 40*time.Second, d)
		assert.Less(t, large.counts()["standby"], 31*500, "a sample finds that the pause is over")
	})
}

func TestWhileAllEndpointsRestAWriteWaitsForTheFirstToWake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, r := newDependency(t, brace.Config{Endpoints: abc[:2], Standby: []string{"standby"}}), newReplicas(spentFor(time.Hour), "a")
		r.sick["b"] = spentFor(2 * time.Second)
		took, err := timed(func() error { return d.Do(t.Context(), r.call) })
		require.NoError(t, err)
		assert.InDelta(t, 2300*ms, took, float64(300*ms))
		assert.Equal(t, map[string]int{"a": 1, "b": 2}, r.counts())
	})
}

func TestWhileSomeEndpointsRestAndTheOthersFailReadsGoToTheStandby(t *testing.T) {
	for _, broken := range []callee{fail, hang} {
		for n, ejectedFirst := range map[int]bool{2: false, 3: true, 4: false} {
			synctest.Test(t, func(t *testing.T) {
				d := newDependency(t, brace.Config{Endpoints: numbered(n), Standby: []string{"standby"}, Timeout: 100 * ms})
				r, spent := newReplicas(nil), spentFor(time.Hour)
				r.offer(t.Context(), time.Second, d)
				if ejectedFirst {
					r.set(broken, numbered(n)[1:]...)
					r.offer(t.Context(), 3*time.Second, d)
				}
				r.set(broken, numbered(n)...)
				r.sick["0"] = spent
				assert.Less(t, r.offer(t.Context(), 4*time.Second, d), 50)

				r.set(spent, "0")
				r.offer(t.Context(), 10*time.Second, d)
				r.set(spent, "0")
				r.offer(t.Context(), time.Second, d)
				assert.Zero(t, r.counts()["standby"])
			})
		}
	}
}

func TestACallThatEveryEndpointHasThrottledStillWaitsForThePause(t *testing.T) {
	for _, n := range []int{3, 9} {
		synctest.Test(t, func(t *testing.T) {
			d, r := newDependency(t, brace.Config{Endpoints: numbered(n)}), newReplicas(spentFor(time.Second), numbered(n)...)
			assert.NoError(t, d.Do(t.Context(), r.call), n)
		})
	}
}

func TestAQuietClientDoesNoWorseThanTakingReplicasInTurn(t *testing.T) {
	for _, gap := range []time.Duration{time.Second, time.Minute, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			d, r := newDependency(t, brace.Config{Endpoints: numbered(10)}), newReplicas(fail, "3")
			for range 200 {
				_ = d.Do(brace.AtMostOnce(t.Context()), r.call)
				time.Sleep(gap)
			}
			assert.LessOrEqual(t, r.counts()["3"], 20, gap)
		})
	}
}

func TestNewClientsStartAtDifferentEndpoints(t *testing.T) {
	r := newReplicas(succeed, abc...)
	for range 100 {
		require.NoError(t, newDependency(t, brace.Config{Endpoints: abc}).Do(t.Context(), r.call))
	}
	assert.Len(t, r.counts(), len(abc))
}

func TestYesterdaysOutageOfTheStandbyIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, r := newDependency(t, brace.Config{Endpoints: abc, Standby: []string{"standby"}, Timeout: 200 * ms}), newReplicas(nil)
		for range 3 {
			r.set(fail, "a", "b", "c", "standby")
			r.offer(t.Context(), 2*time.Second, d)
			r.set(fail, "standby")
			r.offer(t.Context(), 30*time.Second, d)

			r.set(hang, abc...)
			assert.Zero(t, r.offer(t.Context(), 2*time.Second, d))
		}
	})
}
