package bracedebug

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/brace-go/brace"
)

// health sums up a status. A larger one is worse.
type health int

const (
	idle     health = iota // There was no recent call.
	healthy                // Calls succeed.
	degraded               // Calls mostly succeed, but something needs a look.
	failing                // Too many calls fail, hang or are refused.
	down                   // The breaker refuses calls, or every member's does.
)

func (h health) String() string { return [...]string{"idle", "ok", "degraded", "failing", "down"}[h] }

func (h health) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// Troubled reports whether someone should look.
func (h health) Troubled() bool { return h > healthy }

// The shares of recent calls that make a dependency degraded and failing. The
// second is that of braceotel's alerts.
const (
	degradedShare = 0.01
	failingShare  = 0.05
)

// health is what the calls alone show.
func (o outcomes) health() health {
	switch lost := o.lostShare(); {
	case o.Total() == 0:
		return idle
	case lost > failingShare:
		return failing
	case lost > degradedShare:
		return degraded
	default:
		return healthy
	}
}

// diagnose sets Health to that of the worst finding, and lists them all in Why.
func (s *status) diagnose(m *memory) {
	s.Health = s.Recent.health()
	s.diagnoseBreaker()
	s.diagnoseHang(m)
	s.diagnosePause(m)
	s.diagnoseCalls()
	s.diagnoseMembers()
	s.diagnoseEndpoints()
	s.diagnosePace()
	s.diagnoseLimits()
}

func (s *status) note(h health, format string, args ...any) {
	s.Health = max(s.Health, h)
	s.Why = append(s.Why, fmt.Sprintf(format, args...))
}

func breakerRefuses(stats brace.Stats) bool {
	return stats.State != brace.StateClosed && !stats.BreakerOff
}

func (s *status) diagnoseBreaker() {
	stats := s.Stats
	h := degraded
	probesSucceed := stats.State == brace.StateHalfOpen && s.Recent.health() == healthy
	if breakerRefuses(stats) && !probesSucceed {
		h = down
	}
	switch {
	case s.Group:
		if stats.OpenMembers > 0 {
			s.note(h, "The breaker is not closed for %s of %s.", count(stats.OpenMembers), plural(stats.Members, "member"))
		}
		if stats.Forced {
			s.note(degraded, "A member's breaker is forced, and stays so until it is reset.")
		}
	case stats.Forced:
		s.note(h, "The breaker is forced %v, and stays so until it is reset.", stats.State)
	case stats.State == brace.StateOpen && s.Reason == "outage":
		s.note(h, "The breaker is open: %s. It keeps trying some calls, and closes once they succeed.", explain(s.Reason))
	case stats.State == brace.StateOpen:
		s.note(h, "The breaker is open: %s.", explain(s.Reason))
	case stats.State == brace.StateHalfOpen:
		s.note(h, "The breaker is half-open, and waits for a call to succeed as a probe.")
	}
	if stats.BreakerOff && (stats.State != brace.StateClosed || stats.OpenMembers > 0) {
		s.note(degraded, "The breaker refuses nothing, since it is disabled or only observes.")
	}
	if stats.FleetLost {
		s.note(degraded, "The breaker cannot reach its fleet, and decides alone.")
	}
}

func (s *status) diagnoseHang(m *memory) {
	if silence := s.Stats.SilentFor; m.answers.hangs(silence) {
		s.note(failing, "Calls hang: none in flight has been answered since %s, for %s.", clock(m.now.Add(-silence)), span(silence))
	} else if a := m.answers; a.stalled(m.now) {
		s.note(failing, "Calls keep trying: %s attempts have failed since %s, and none has succeeded.", count(a.failures), clock(a.failedFrom))
	}
}

func (s *status) diagnosePause(m *memory) {
	until := func(left time.Duration) string {
		return "until " + clock(m.now.Add(left)) + ", for " + span(left) + " more"
	}
	switch asked := m.answers.pauseUntil.Sub(m.now); {
	case s.Stats.PausedFor > 0:
		s.note(degraded, "The dependency asked for a pause, so the calls of that quota are held back %s.", until(s.Stats.PausedFor))
	case asked > 0 && m.answers.pausingAll:
		s.note(degraded, "The dependency asked for a pause %s.", until(asked))
	case asked > 0:
		s.note(idle, "The dependency asked a call to pause %s, and has answered others since.", until(asked))
	}
}

func (s *status) diagnoseCalls() {
	r := s.Recent
	if h := r.health(); h.Troubled() {
		s.note(h, "%s.", r.describeLosses())
	} else if s.Health < failing && r.Total() > 0 && r.share(max(r.Retries-r.Throttled, 0)) > failingShare {
		s.note(degraded, "Calls succeed, but took %s.", plural(r.Retries, "retry"))
	}
	if r.WouldRefuse > 0 {
		s.note(degraded, "A policy that only observes would have refused %s.", plural(r.WouldRefuse, "attempt"))
	}
}

func (o outcomes) describeLosses() string {
	var clauses []string
	add := func(calls int, what string) {
		if calls > 0 && clauses == nil {
			what = "of calls " + what
		}
		if calls > 0 {
			clauses = append(clauses, percent(o.share(calls))+" "+what)
		}
	}
	add(o.Failed, "failed")
	add(o.Unanswered, "hung until their callers gave up")
	add(o.Refused, "were refused")
	if last := len(clauses) - 1; last > 0 {
		clauses[last] = "and " + clauses[last]
	}
	return strings.Join(clauses, ", ")
}

func (s *status) diagnoseMembers() {
	if s.failingMembers > 0 {
		s.note(degraded, "Members failing with a closed breaker: %s of %s.", count(s.failingMembers), count(s.Stats.Members))
	}
}

func (s *status) diagnoseEndpoints() {
	all := len(s.Endpoints) + s.EndpointsLeftOut
	if s.onStandby {
		s.note(failing, "Every endpoint is ejected. The standby has taken over, but only for reads.")
	} else if s.ejected > 0 {
		s.note(degraded, "Endpoints ejected: %s of %s.", count(s.ejected), count(all))
	}
	if s.failingEndpoints > 0 {
		s.note(degraded, "Endpoints failing: %s of %s.", count(s.failingEndpoints), count(all))
	}
	if s.resting > 0 {
		s.note(degraded, "Endpoints resting after being throttled: %s of %s.", count(s.resting), count(all))
	}
}

func (s *status) diagnosePace() {
	r := s.Recent
	if r.share(r.Throttled) > degradedShare {
		s.note(degraded, "The dependency throttled %s.", plural(r.Throttled, "attempt"))
	}
	if s.Stats.Pace > 0 && r.Throttled+r.Reasons["rate_limited"]+s.Stats.Waiting > 0 {
		s.note(healthy, "The slowest quota now allows %s attempts a second.", rate(s.Stats.Pace))
	}
	if s.Stats.Waiting > 0 { // A quota or a patient call is meant to wait.
		s.note(healthy, "Calls that wait for the pace, the breaker or the budget: %s.", count(s.Stats.Waiting))
	}
}

func (s *status) diagnoseLimits() {
	if u := s.Stats.AdaptiveLimit; u.Limit > 0 {
		s.note(degraded, "The adaptive limit has found an overload, and allows %s at once.", plural(u.Limit, "call"))
	}
	if u := s.Stats.Bulkhead; u.Limit > 0 && u.InUse >= u.Limit {
		s.note(degraded, "The bulkhead is full.")
	}
	if s.Stats.BudgetLeft == 0 && s.Group {
		s.note(degraded, "A member's retry budget is spent.")
	} else if s.Stats.BudgetLeft == 0 {
		s.note(degraded, "The retry budget is spent.")
	}
}

// explain puts what [brace.Breaker.Reason] returns into words.
func explain(reason string) string { return cmp.Or(explanations[reason], reason) }

var explanations = map[string]string{
	"outage":               "no call was succeeding",
	"failure_rate":         "too large a share of calls failed",
	"consecutive_failures": "too many calls failed in a row",
	"failure_count":        "too many calls failed",
	"slow_calls":           "too many calls were slow",
	"probe_failed":         "a probe failed",
	"fleet":                "its fleet decided so",
	"forced":               "forced by an operator",
}
