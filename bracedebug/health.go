package bracedebug

import (
	"cmp"
	"fmt"

	"github.com/brace-go/brace"
)

// health sums up a status. A larger one is worse.
type health int

const (
	idle     health = iota // There was no recent call.
	healthy                // Calls succeed.
	degraded               // Calls mostly succeed, but something needs a look.
	failing                // Too many calls fail or are refused.
	down                   // The breaker is not closed, or every member's.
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

// diagnose sets Health to that of the worst finding, and lists them all in Why.
func (s *status) diagnose() {
	if s.Recent.Total() > 0 {
		s.Health = healthy
	}
	s.diagnoseBreaker()
	s.diagnoseEndpoints()
	s.diagnoseCalls()
	s.diagnosePace()
	s.diagnoseLimits()
}

func (s *status) note(h health, format string, args ...any) {
	s.Health = max(s.Health, h)
	s.Why = append(s.Why, fmt.Sprintf(format, args...))
}

func (s *status) diagnoseBreaker() {
	stats := s.Stats
	h := degraded
	if stats.State != brace.StateClosed {
		h = down
	}
	switch {
	case s.Group:
		if stats.OpenMembers > 0 {
			s.note(h, "The breaker is not closed for %s of %s members.", count(stats.OpenMembers), count(stats.Members))
		}
		if stats.Forced {
			s.note(degraded, "A member's breaker is forced, and stays so until it is reset.")
		}
	case stats.Forced:
		s.note(h, "The breaker is forced %v, and stays so until it is reset.", stats.State)
	case stats.State == brace.StateOpen:
		s.note(h, "The breaker is open: %s.", explain(s.Reason))
	case stats.State == brace.StateHalfOpen:
		s.note(h, "The breaker is half-open, and waits for a call to succeed as a probe.")
	}
	if stats.FleetLost {
		s.note(degraded, "The breaker cannot reach its fleet, and decides alone.")
	}
}

func (s *status) diagnoseEndpoints() {
	if s.onStandby {
		s.note(failing, "Every endpoint is ejected. The standby has taken over, but only for reads.")
	} else if s.ejected > 0 {
		s.note(degraded, "Endpoints ejected: %s of %s.", count(s.ejected), count(len(s.Endpoints)+s.EndpointsLeftOut))
	}
}

func (s *status) diagnoseCalls() {
	r := s.Recent
	if lost := r.share(r.Failed + r.Refused); lost > degradedShare {
		h := degraded
		if lost > failingShare {
			h = failing
		}
		switch {
		case r.Refused == 0:
			s.note(h, "%s of calls failed.", percent(lost))
		case r.Failed == 0:
			s.note(h, "%s of calls were refused.", percent(lost))
		default:
			s.note(h, "%s of calls failed, and %s were refused.", percent(r.share(r.Failed)), percent(r.share(r.Refused)))
		}
	} else if r.Total() > 0 && r.share(max(r.Retries-r.Throttled, 0)) > failingShare {
		s.note(degraded, "Calls succeed, but took %s retries.", count(r.Retries))
	}
	if r.WouldRefuse > 0 {
		s.note(degraded, "A policy that only observes would have refused %s attempts.", count(r.WouldRefuse))
	}
}

func (s *status) diagnosePace() {
	if r := s.Recent; r.share(r.Throttled) > degradedShare {
		s.note(degraded, "The dependency throttled %s attempts.", count(r.Throttled))
	}
	if s.Stats.Waiting > 0 { // A quota or a patient call is meant to wait.
		s.note(healthy, "Calls that wait for the pace, the breaker or the budget: %s.", count(s.Stats.Waiting))
	}
}

func (s *status) diagnoseLimits() {
	if u := s.Stats.AdaptiveLimit; u.Limit > 0 {
		s.note(degraded, "The adaptive limit has found an overload, and allows %s calls at once.", count(u.Limit))
	}
	if u := s.Stats.Bulkhead; u.Limit > 0 && u.InUse >= u.Limit {
		s.note(degraded, "The bulkhead is full.")
	}
	if s.Stats.BudgetLeft == 0 {
		s.note(degraded, "The retry budget is spent.")
	}
}

// explain puts what [brace.Breaker.Reason] returns into words.
func explain(reason string) string { return cmp.Or(explanations[reason], reason) }

var explanations = map[string]string{
	"outage":               "next to no call succeeded",
	"failure_rate":         "too large a share of calls failed",
	"consecutive_failures": "too many calls failed in a row",
	"failure_count":        "too many calls failed",
	"slow_calls":           "too many calls were slow",
	"probe_failed":         "a probe failed",
	"fleet":                "its fleet decided so",
	"forced":               "forced by an operator",
}
