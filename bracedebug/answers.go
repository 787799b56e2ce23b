package bracedebug

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/brace-go/brace"
)

// A fate is how a call ended.
type fate uint8

const (
	ignored   fate = iota // The caller was at fault.
	cancelled             // The caller left before an answer was due.
	succeeded
	failed
	refused    // A policy refused it, or the dependency throttled it.
	unanswered // The caller left, and the answer was overdue.
)

func (f fate) counts() bool { return f >= succeeded }
func (f fate) lost() bool   { return f > succeeded }

const (
	// Callers that leave early show a hang once this many have, with no answer for hangTime.
	hangCalls = 3
	hangTime  = 10 * time.Second

	// Until an attempt has succeeded, a caller must have waited firstAnswerTime for its leaving
	// to count, and attempts that still run are given firstSilence.
	firstAnswerTime = 100 * time.Millisecond
	firstSilence    = 30 * time.Second

	// A shorter pause is over before anyone has read of it, and the core keeps no longer one.
	shortestPause = 10 * time.Second
	longestPause  = 24 * time.Hour
)

// answers is what a dependency's attempts have shown. It tells a hang from callers that
// merely change their minds, which the core treats alike.
type answers struct {
	slowest    time.Duration // of the latest successes; it rises at once and falls slowly
	answeredAt time.Time
	leftSince  int // callers that have left since answeredAt

	// These are the attempts that have failed since one succeeded or a call ended.
	failures   int
	failedFrom time.Time

	pauseUntil time.Time // the end of the latest pause that was asked for
	pausingAll bool      // No attempt has succeeded since.
}

func (a *answers) attemptEnded(now time.Time, e brace.Event) {
	verdict := brace.VerdictOf(e.Err)
	if e.Outcome == brace.Neutral && !verdict.Throttled {
		return
	}
	a.answeredAt, a.leftSince = now, 0
	if e.Outcome == brace.Failure {
		if a.failures == 0 {
			a.failedFrom = now.Add(-e.Duration)
		}
		a.failures++
	}
	if e.Outcome == brace.Success {
		a.failures = 0
		a.slowest, a.pausingAll = max(e.Duration, a.slowest-(a.slowest-e.Duration)/16, 1), false
	} else if verdict.RetryAfter >= shortestPause {
		a.pauseUntil, a.pausingAll = now.Add(min(verdict.RetryAfter, longestPause)), true
	}
}

// callersOwn are the reasons of a neutral call that no policy refused.
var callersOwn = []string{"canceled", "deadline_exceeded", "error"}

// callEnded returns the fate of a call, and the reason to count a lost one under.
func (a *answers) callEnded(ctx context.Context, now time.Time, e brace.Event) (_ fate, reason string) {
	a.failures = 0
	if e.Outcome == brace.Success {
		return succeeded, ""
	}
	switch verdict := brace.VerdictOf(e.Err); {
	case e.Outcome == brace.Failure:
		return failed, e.Reason
	case verdict.Throttled:
		return refused, "throttled"
	case !slices.Contains(callersOwn, e.Reason):
		return refused, e.Reason
	case verdict.Refused() || ctx.Err() == nil:
		return ignored, ""
	}
	a.leftSince++
	overdue := e.Duration > cmp.Or(a.slowest, firstAnswerTime)
	if overdue || (a.leftSince >= hangCalls && now.Sub(a.answeredAt) >= hangTime) {
		return unanswered, e.Reason
	}
	return cancelled, ""
}

// hangs reports whether attempts that have all been silent for so long are overdue.
func (a *answers) hangs(silence time.Duration) bool {
	if a.slowest == 0 {
		return silence >= firstSilence
	}
	return silence >= max(hangTime, 2*a.slowest)
}

// stalled reports whether attempts keep failing while no call ends, as a patient one does not.
func (a *answers) stalled(now time.Time) bool {
	return a.failures >= fewLosses && now.Sub(a.failedFrom) >= hangTime && now.Sub(a.answeredAt) < chartSlots*slotLength
}
