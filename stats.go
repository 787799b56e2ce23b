package brace

import "time"

// Stats is a snapshot of a [Dependency] or [Group]. Counts run from its creation.
type Stats struct {
	Name string `json:"name"`

	Calls           uint64 `json:"calls"`    // that have ended
	Failures        uint64 `json:"failures"` // calls whose outcome was Failure
	Attempts        uint64 `json:"attempts"`
	Retries         uint64 `json:"retries"`
	RetriesWithheld uint64 `json:"retries_withheld"`
	Timeouts        uint64 `json:"timeouts"`
	Refusals        uint64 `json:"refusals"`
	StateChanges    uint64 `json:"state_changes"`
	Fallbacks       uint64 `json:"fallbacks"`
	Hedges          uint64 `json:"hedges"`

	State         State         `json:"state"`          // the breaker's; closed if there is none
	FleetLost     bool          `json:"fleet_lost"`     // the breaker cannot reach its fleet
	BudgetLeft    int           `json:"budget_left"`    // -1 if no budget limits retries
	Timeout       time.Duration `json:"timeout"`        // of the next attempt; 0 if there is none
	Bulkhead      Usage         `json:"bulkhead"`       // the fixed cap; for a Group, the overall one
	AdaptiveLimit Usage         `json:"adaptive_limit"` // the adaptive limit

	// A Group has these in place of State, BudgetLeft, Timeout and AdaptiveLimit.
	Members     int `json:"members"`
	OpenMembers int `json:"open_members"` // whose breaker is not closed
}

func (l *ledger) stats() Stats {
	return Stats{
		Name:            l.dependency,
		Calls:           l.events[EventCall].Load(),
		Failures:        l.failures.Load(),
		Attempts:        l.events[EventAttempt].Load(),
		Retries:         l.events[EventRetry].Load(),
		RetriesWithheld: l.events[EventRetryWithheld].Load(),
		Timeouts:        l.events[EventTimeout].Load(),
		Refusals:        l.events[EventRefusal].Load(),
		StateChanges:    l.events[EventStateChange].Load(),
		Fallbacks:       l.events[EventFallback].Load(),
		Hedges:          l.events[EventHedge].Load(),
		BudgetLeft:      -1,
	}
}

// Stats returns the dependency's counts, and the state of its policies. Of two
// policies of a kind, it shows the outer.
func (d *Dependency) Stats() Stats {
	s := d.reporter.stats()
	if b, ok := first[*Breaker](d.chain); ok {
		s.State = b.State()
		s.FleetLost = b.fleetErr() != nil
	}
	if r, ok := first[*Retry](d.chain); ok && !r.cfg.Disabled {
		s.BudgetLeft = r.cfg.Budget.Left()
	}
	if t, ok := first[*Timeout](d.chain); ok {
		s.Timeout = t.Duration()
	}
	if b, ok := first[*Bulkhead](d.chain); ok {
		s.Bulkhead = b.Usage()
	}
	if l, ok := first[*AdaptiveLimit](d.chain); ok {
		s.AdaptiveLimit = l.Usage()
	}
	return s
}

func first[L layer](ch chain) (found L, ok bool) {
	for _, l := range ch {
		if found, ok = l.layer.(L); ok {
			break
		}
	}
	return found, ok
}
