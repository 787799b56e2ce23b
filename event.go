package brace

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// An Observer is told what a [Dependency] or [Group] does. It runs on the
// call's goroutine with no lock held, so it must be quick, and safe for
// concurrent use. ctx is the call's, if a call caused the event.
type Observer func(ctx context.Context, e Event)

// EventKind says what an [Event] reports. Later releases may add kinds.
type EventKind uint8

// The kinds of event, each with the fields that it sets.
const (
	EventCall             EventKind = iota // a call ended: Outcome, Duration, Reason, Priority, Saved, Err
	EventAttempt                           // fn returned: Attempt, Endpoint, Outcome, Duration, Reason, Priority, Err
	EventRetry                             // Attempt failed with Err and Reason; the next follows after Duration
	EventRetryWithheld                     // Attempt failed with Err; none follows, for Reason
	EventTimeout                           // Attempt ran out of its Duration, or its result did (Duration is then 0): Err
	EventRefusal                           // fn was not run: Reason, Priority, Err
	EventWouldRefuse                       // as EventRefusal, but the policy only observes: Reason, Priority
	EventQueued                            // an attempt goes on after waiting for Duration: Priority, Reason
	EventStateChange                       // the breaker moved: From, To
	EventFallback                          // a fallback ran because of Err and Reason: its own Outcome
	EventHedge                             // a hedge was sent after Duration
	EventHedgeWithheld                     // a hedge was due, but not sent, for Reason
	EventFleetLost                         // the breaker cannot reach its fleet, and carries on alone: Err
	EventFleetRejoined                     // it can again
	EventLateFailure                       // the result of a call failed after it was returned: Endpoint, Reason, Err
	EventEndpointEjected                   // an endpoint gets only probes from now on: Endpoint
	EventEndpointRestored                  // it is back in service: Endpoint
	EventThrottled                         // Attempt was throttled, and asked for a pause of Duration, if any: Priority, Err
	EventPaceChange                        // a first quota was slowed to a learned Pace, or the last pace ended (Pace is then 0)
	EventUpdate                            // new settings were applied, or refused with Err: the Reason is then invalid or unreadable

	eventKinds
)

func (k EventKind) String() string {
	return enumName(k, "call", "attempt", "retry", "retry_withheld", "timeout", "refusal", "would_refuse",
		"queued", "state_change", "fallback", "hedge", "hedge_withheld", "fleet_lost", "fleet_rejoined",
		"late_failure", "endpoint_ejected", "endpoint_restored", "throttled", "pace_change", "update")
}

// An Event is one thing that happened. Fields that its Kind does not set are zero.
type Event struct {
	Kind       EventKind
	Dependency string
	Member     string // in a Group, the key passed to For; unbounded, so no metric label
	Endpoint   string // as in [EndpointStats]; empty if the attempt went to none
	Attempt    int    // from 1
	Duration   time.Duration
	Outcome    Outcome
	Priority   Priority
	From, To   State
	Pace       float64 // attempts a second
	Saved      bool    // The call succeeded through a retry, a hedge or the standby.
	Err        error

	// Reason is a name from a small fixed set, fit for a metric label: timeout,
	// no_time_left, retries_exhausted, budget_exhausted, pause_too_long,
	// not_retryable, outcome_unknown, already_retried, breaker_open, bulkhead_full, overloaded,
	// rate_limited, key_required, endpoints_down, canceled, deadline_exceeded, or
	// error for any other. It is empty if there was no error. In an EventQueued it is what that gate
	// refuses with, or policy for one of your own, and empty for a bulkhead. An
	// EventUpdate has reasons of its own.
	Reason string
}

// State is where a [Breaker] stands.
type State uint8

// The states. Their numbers are fixed.
const (
	StateClosed   State = iota // calls pass, and are counted
	StateOpen                  // calls are refused
	StateHalfOpen              // probes pass, and decide what comes next
)

func (s State) String() string { return enumName(s, "closed", "open", "half-open") }

// MarshalText implements [encoding.TextMarshaler].
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler], for reading [Stats] back.
func (s *State) UnmarshalText(text []byte) error {
	for state := range StateHalfOpen + 1 {
		if strings.EqualFold(string(text), state.String()) {
			*s = state
			return nil
		}
	}
	return check.Want(false, "State", strconv.Quote(string(text)), "closed, open or half-open")
}
