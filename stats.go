package brace

import "time"

// Stats is a snapshot of a [Dependency] or [Group]. Counts run from its creation.
type Stats struct {
	Name string `json:"name"`

	Calls           uint64 `json:"calls"`    // that have ended
	Failures        uint64 `json:"failures"` // calls whose outcome was Failure, or whose result failed later
	Attempts        uint64 `json:"attempts"`
	Retries         uint64 `json:"retries"`
	RetriesWithheld uint64 `json:"retries_withheld"`
	Timeouts        uint64 `json:"timeouts"`
	Refusals        uint64 `json:"refusals"`
	Throttled       uint64 `json:"throttled"` // attempts
	StateChanges    uint64 `json:"state_changes"`
	Fallbacks       uint64 `json:"fallbacks"`
	Hedges          uint64 `json:"hedges"` // that were sent
	Saved           uint64 `json:"saved"`  // calls that succeeded through a retry, a hedge or the standby

	State         State         `json:"state"`          // the breaker's; closed if there is none
	Forced        bool          `json:"forced"`         // an operator set State, or that of a group's member
	BreakerOff    bool          `json:"breaker_off"`    // the breaker is Disabled or ObserveOnly, so it refuses nothing in any State
	FleetLost     bool          `json:"fleet_lost"`     // the breaker cannot reach its fleet
	BudgetLeft    int           `json:"budget_left"`    // -1 if no budget limits retries
	Timeout       time.Duration `json:"timeout"`        // of the next attempt; 0 if there is none
	Pace          float64       `json:"pace"`           // attempts a second that a known or learned quota allows, for the slowest; 0 if there is none
	PausedFor     time.Duration `json:"paused_for"`     // what is left of the longest pause that holds a quota's calls back
	SilentFor     time.Duration `json:"silent_for"`     // how long attempts have been running with none ending; 0 unless there is an Observer
	Waiting       int           `json:"waiting"`        // calls that wait for the pace, or patiently for the breaker or the budget
	Bulkhead      Usage         `json:"bulkhead"`       // the fixed cap; for a Group, the overall one
	AdaptiveLimit Usage         `json:"adaptive_limit"` // the adaptive limit

	// A Group has these in place of AdaptiveLimit. Its State is open if it has members and
	// none of them is closed. Of its members it shows the least BudgetLeft, the slowest Pace,
	// and the longest Timeout and PausedFor.
	Members     int `json:"members"`
	OpenMembers int `json:"open_members"` // whose breaker is not closed
}

// Usage is how full a [Bulkhead] or an [AdaptiveLimit] is.
type Usage struct {
	InUse   int `json:"in_use"`  // calls holding a permit
	Waiting int `json:"waiting"` // calls in the queue
	Limit   int `json:"limit"`   // 0 if nothing is being limited
}
