package bracedebug_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestThePageSaysSinceWhenCallsFailAndThatItIsOver(t *testing.T) {
	withService(t, func(s service) {
		const gap = 100 * time.Millisecond
		payments := s.dependency("payments", brace.Config{Retry: noRetry})
		every(gap, 10*time.Minute, s.failSome(payments, 0, 1))
		assert.Nil(s, s.worst().Incident)

		every(gap, 8*time.Minute, s.failSome(payments, 7, 10))
		assert.Equal(s, brace.StateClosed, s.worst().Stats.State)
		assert.Contains(s, s.text(""), "Failing since 00:10:00 UTC, for 8 min. 70% of calls failed.")

		every(gap, 20*time.Second, s.failSome(payments, 0, 1))
		assert.Contains(s, s.text(""), "Recovering: 100% of calls have succeeded for 20 s. It was failing from 00:10:00 UTC.")

		every(gap, 160*time.Second, s.failSome(payments, 0, 1))
		assert.Equal(s, "ok", s.worst().Health)
		assert.Contains(s, s.text(""), "Recovered at 00:17:59 UTC, 3 min ago, after losing 3,360 of 4,797 calls in 8 min.")

		time.Sleep(3 * time.Hour)
		assert.Nil(s, s.worst().Incident)
		assert.Contains(s, s.text(""), "3 h ago stopped failing, after losing 3,360 of 4,797 calls in 8 min")
	})
}

func TestAnIncidentIsDatedAtAnyRateAndAmongStrayFailures(t *testing.T) {
	for _, tc := range []struct {
		gap, lasts, slack time.Duration
		stray, share      float64
		health            string
	}{
		{50 * time.Millisecond, 8 * time.Minute, 5 * time.Second, 0.004, 0.7, "failing"},
		{50 * time.Millisecond, 8 * time.Minute, 20 * time.Second, 0.02, 0.3, "failing"},
		{50 * time.Millisecond, 8 * time.Minute, 20 * time.Second, 0, 0.03, "degraded"},
		{time.Second, time.Hour, time.Minute, 0, 0.2, "failing"},
		{2 * time.Minute, 10 * time.Hour, 15 * time.Minute, 0, 0.7, "failing"},
	} {
		withService(t, func(s service) {
			payments, random := s.dependency("payments", sturdy), rand.New(rand.NewPCG(1, 2))
			run := func(while time.Duration, share float64) time.Time {
				every(tc.gap, while, func(int) { s.failSome(payments, int(1+share-random.Float64()), 1)(0) })
				return time.Now()
			}
			began := run(3*time.Minute, tc.stray)
			ended := run(tc.lasts, tc.share)
			s.call(payments, 1, fail)
			got := s.worst().Incident
			require.NotNil(s, got, "%+v", tc)
			assert.Equal(s, tc.health, got.Health, "%+v", tc)
			assert.WithinDuration(s, began, got.Began, tc.slack, "%+v", tc)
			assert.Zero(s, got.Ended, "%+v", tc)

			run(10*time.Minute, tc.stray/5)
			got = s.worst().Incident
			require.NotNil(s, got, "%+v", tc)
			assert.WithinDuration(s, ended, got.Ended, tc.slack, "%+v", tc)
		})
	}
}

func TestASecondIncidentHasItsOwnStartAndKeepsTheFirstInView(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", sturdy)
		every(time.Second, 2*time.Minute, s.failSome(payments, 1, 1))
		every(time.Second, 8*time.Minute, s.failSome(payments, 0, 1))
		every(time.Second, 30*time.Second, s.failSome(payments, 1, 1))
		assert.Contains(s, s.text(""), "Failing since 00:10:00 UTC, for 30 s.")
		assert.Equal(s, []change{{What: "stopped failing, after losing 120 of 120 calls in 119\u00a0s", Times: 1}}, s.worst().Changes)
	})
}

func TestAnIncidentIsNotOverBecauseCallsAreFewOrHaveStopped(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", sturdy)
		every(time.Second, time.Minute, s.failSome(payments, 1, 1))
		time.Sleep(2 * time.Minute)
		s.call(payments, 1, succeed)
		assert.Contains(s, s.text(""), "May have recovered: 1 call succeeded since 00:00:59 UTC, after losing 60 of 60 calls in 59 s.")

		s.call(payments, 1, fail)
		time.Sleep(24 * time.Hour)
		assert.Equal(s, "idle", s.worst().Health)
		assert.Contains(s, s.text(""), "Failing from 2000-01-01 00:00:00 UTC until its latest call, 24 h ago.")
	})
}

func TestAnOpenBreakerHasATimeThoughFewCallsAreLost(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", fragile)
		s.call(payments, 1000, succeed)
		s.call(payments, 1, fail)
		time.Sleep(20 * time.Second)
		assert.Contains(s, s.text(""), "Failing since 00:00:00 UTC, for 20 s. The breaker is open")
	})
}

func TestLesserTroubleThatGoesOnIsNoRecovery(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", sturdy)
		every(100*time.Millisecond, 2*time.Minute, s.failSome(payments, 1, 1))
		every(100*time.Millisecond, 3*time.Minute, s.failSome(payments, 1, 30))
		assert.Equal(s, "Degraded since 00:00:00\u00a0UTC, for 5\u00a0min.", s.worst().Incident.What)
		assert.Contains(s, s.text(""), "3 min ago stopped failing, after losing 1,201 of 1,201 calls in 2 min")

		every(100*time.Millisecond, 2*time.Minute, s.failSome(payments, 1, 12))
		every(100*time.Millisecond, 30*time.Second, s.failSome(payments, 1, 25))
		assert.Regexp(s, "^Failing since 00:05:00", s.worst().Incident.What)
	})
}
