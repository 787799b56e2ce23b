package bracedebug_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func keys(members []brace.Member) (all []string) {
	for _, m := range members {
		all = append(all, m.Key)
	}
	return all
}

func TestAGroupNamesItsWorstMembersThoughTheirBreakersAreClosed(t *testing.T) {
	withService(t, func(s service) {
		tenants := s.group("tenants", brace.Config{Retry: noRetry})
		run := func(while time.Duration, bad, worst int) {
			every(time.Second, while, func(i int) {
				for tenant := range 200 {
					s.call(tenants.For(fmt.Sprint("well-", tenant)), 1, succeed)
				}
				s.failSome(tenants.For("stray"), 1, 50)(i)
				s.failSome(tenants.For("bad"), bad, 10)(i)
				s.failSome(tenants.For("worst"), worst, 10)(i)
			})
		}
		run(3*time.Minute, 2, 7)
		got := s.worst()
		assert.Equal(s, "degraded", got.Health)
		assert.Equal(s, []string{"Members failing with a closed breaker: 2 of 203."}, got.Why)
		assert.Equal(s, []string{"worst", "bad"}, keys(got.Members))
		assert.Contains(s, s.text(""), "worst failing lost 35 of its last 50 calls, failing for 3 min")
		assert.Contains(s, s.text("key=WORST"), "worst failing lost 35")

		run(2*time.Minute, 0, 0)
		assert.Equal(s, "ok", s.worst().Health)
		assert.Empty(s, s.worst().Members)
	})
}

func TestAQuietMemberAndOneThatHangsOrIsThrottledAreNamed(t *testing.T) {
	withService(t, func(s service) {
		tenants := s.group("tenants", brace.Config{Retry: noRetry})
		every(2*time.Minute, 20*time.Minute, func(i int) {
			s.call(tenants.For("well"), 1, take(time.Millisecond))
			s.failSome(tenants.For("quiet"), 7, 10)(i + 2)
			s.leaveAfter(time.Second, tenants.For("hung"), hang)
			s.call(tenants.For("spent"), 1, func(context.Context) error { return brace.Throttled(errDown, 0) })
		})
		assert.ElementsMatch(s, []string{"hung", "quiet", "spent"}, keys(s.worst().Members))
	})
}

func TestTheWorstMemberIsKeptAmongManyThatFailOnceInBoundedMemory(t *testing.T) {
	withService(t, func(s service) {
		tenants := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "tenants", Retry: noRetry}, MaxMembers: 2000})
		require.NoError(s, s.registry.AddGroup(tenants))
		churn := func(from, to int) {
			for i := from; i < to; i++ {
				if i%1500 == 0 {
					s.call(tenants.For("worst"), 2, fail)
				}
				s.call(tenants.For(fmt.Sprint(i)), 1, fail)
			}
		}
		churn(0, 3000)
		before := liveBytes()
		churn(3000, 15_000)
		assert.Less(s, liveBytes()-before, 1<<20)
		assert.Equal(s, []string{"worst"}, keys(s.worst().Members))
		assert.Contains(s, s.text(""), "lost 20 of its last 20 calls")
		runtime.KeepAlive(s)
	})
}
