package brace

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

// patientCalls is what the [Patient] calls of one retry share.
//
// Its two counters are a logical clock, which says whether any attempt that began after
// a given failure has been answered. Each failure of a patient call takes the next number,
// and an answer publishes the number that was current as its attempt began. While no
// patient call fails, an attempt only reads them.
type patientCalls struct {
	failures, answeredAfter atomic.Uint64
	unpaid                  queue.Room // where retries wait for budget
}

func (p *patientCalls) clock() uint64 { return p.failures.Load() }

// answered takes what clock returned as the attempt began.
func (p *patientCalls) answered(began uint64) {
	if began > p.answeredAfter.Load() {
		p.answeredAfter.Store(began)
	}
}

func (p *patientCalls) limitsOf(c *call) *patientLimits { return &patientLimits{calls: p, call: c} }

// patientLimits are the retry limits of one patient call.
type patientLimits struct {
	calls *patientCalls
	call  *call

	counted     int
	failure     uint64 // the number of its latest failure
	othersWell  bool   // Another call was answered between that failure and the next try.
	owes, spent bool
}

// count holds a failure against the request only if others have been answered since the
// one before. A throttled attempt costs nothing, and nor does a write that no endpoint can take.
func (l *patientLimits) count(s *retrySettings, res result) bool {
	if res.Throttled || (res.isolated && !res.freeRetry) {
		return true
	}
	if res.Outcome != Failure || l.counted == 0 || l.othersWell {
		l.counted++
	}
	if res.contended {
		return l.counted < s.contendedAttempts
	}
	return l.counted < s.MaxAttempts
}

func (l *patientLimits) longestPause(ctx context.Context, _ *retrySettings) (left, asked time.Duration) {
	return l.call.patience(ctx), forever
}

// pay never ends the call. A retry that the budget lacks waits for it in pause.
func (l *patientLimits) pay(s *retrySettings, res result) bool {
	free := res.freeRetry || res.Throttled
	l.spent = !free && s.Budget.spend()
	l.owes = !free && !l.spent
	return true
}

// pause waives a debt once the dependency answers again, since the budget guards against
// an outage. The room keeps those retries from coming all at once.
func (l *patientLimits) pause(ctx context.Context, s *retrySettings, d time.Duration) (stop error) {
	l.failure = l.calls.failures.Add(1)
	othersWell := func() bool { return l.calls.answeredAfter.Load() >= l.failure }
	defer func() { l.othersWell = othersWell() }()
	if err := sleep(ctx, d); err != nil || !l.owes {
		return err
	}
	refusal := l.call.wait(ctx, ErrBudgetExhausted, 0, func(ctx context.Context) error {
		return l.calls.unpaid.Wait(ctx, l.call.class(), func() bool {
			l.spent = !othersWell() && s.Budget.spend()
			return l.spent || othersWell()
		})
	})
	switch {
	case refusal == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return refusal
	}
}

func (l *patientLimits) paid() bool { return l.spent }
