package brace

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/brace-go/brace/internal/random"
	"github.com/brace-go/brace/internal/validate"
)

// Retry runs fn again when it fails. Used by itself, it takes your word that fn is
// safe to repeat, unless the call is [AtMostOnce]. In [New], it repeats a call after a
// timeout or a broken connection only if that is known to be safe: see [Idempotent].
//
// It does not retry a refusal, nor an error that another Retry gave up on, so
// nested retries do not multiply. It never starts a pause that would outlast
// the deadline. A pause that the dependency asked for is kept, plus up to a quarter
// more, so that its clients do not come back together.
type Retry struct {
	settings atomic.Pointer[retrySettings]
	patient  patientCalls
}

// NewRetry returns a retry policy. It panics if cfg is not valid.
func NewRetry(cfg RetryConfig) *Retry {
	validate.Must(cfg.Validate())
	r := new(Retry)
	r.settings.Store(cfg.settings())
	return r
}

// Do runs fn until it succeeds or there is a reason to stop, which the
// returned [Error] gives.
func (r *Retry) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, r, fn)
}

func (r *Retry) self() (Policy, *reporter) { return r, nil }

func (r *Retry) run(ctx context.Context, c *call) *result {
	if r.settings.Load().Disabled {
		return c.next(ctx)
	}
	retries, repeat := c.retries, c.repeat // These may be those of a Retry further out.
	c.retrying, c.retries = true, 0
	res := r.credit(r.patient.clock(), c.next(ctx))
	if res.err != nil {
		res = r.retry(ctx, c, res)
	}
	c.retries, c.repeat = retries, repeat
	return res
}

// credit takes in the result of an attempt, and when that began. A proper answer earns budget.
func (r *Retry) credit(began uint64, res *result) *result {
	if res.settled() {
		r.settings.Load().Budget.earn()
		r.patient.answered(began)
	}
	return res
}

// retry is the loop that follows a first attempt's error.
func (r *Retry) retry(ctx context.Context, c *call, res *result) *result {
	h, limits := history{}, r.limitsOf(c)
	for res.err != nil {
		s := r.settings.Load()
		h.add(ctx, *res)
		pause, stop := h.plan(ctx, c, s, limits)
		if stop == nil {
			c.reporter.emit(ctx, Event{Kind: EventRetry, Attempt: h.tries, Duration: pause, Reason: label(res.err), Err: res.err})
			stop = limits.pause(ctx, s, pause)
		}
		if stop != nil {
			return h.giveUp(ctx, c, s, stop)
		}
		c.retries, c.repeat = h.tries, c.repeat || h.attempts > 0
		res = r.credit(r.patient.clock(), c.next(ctx))
	}
	if limits.paid() {
		r.settings.Load().Budget.refund()
	}
	res.waited, res.saved = res.waited+h.waited, true
	return res
}

// retryLimits say how long one call keeps trying. A [Patient] call has its own kind.
type retryLimits interface {
	// count takes in a failed try, and reports whether another is allowed.
	count(s *retrySettings, res result) bool
	// longestPause returns how long the call can pause, and how long if it is asked to.
	longestPause(ctx context.Context, s *retrySettings) (left, asked time.Duration)
	// pay takes the retry out of the budget, unless it is free, and reports whether it may go ahead.
	pay(s *retrySettings, res result) bool
	// pause waits for d, and for whatever else the retry needs.
	pause(ctx context.Context, s *retrySettings, d time.Duration) (stop error)
	// paid reports whether the latest retry cost budget.
	paid() bool
}

func (r *Retry) limitsOf(c *call) retryLimits {
	if c.caller.patient {
		return r.patient.limitsOf(c)
	}
	return new(ordinaryLimits)
}

type ordinaryLimits struct {
	tries, moves int
	spent        bool
}

func (l *ordinaryLimits) count(s *retrySettings, res result) bool {
	l.tries++
	if res.movesOn() {
		l.moves++ // These must not use up the attempts of a call that then has to pause.
	}
	return l.tries < s.contendedAttempts && (res.contended || l.tries-l.moves < s.MaxAttempts)
}

func (*ordinaryLimits) longestPause(ctx context.Context, s *retrySettings) (left, asked time.Duration) {
	return timeLeft(ctx), s.MaxRetryAfter
}

func (l *ordinaryLimits) pay(s *retrySettings, res result) bool {
	free := res.freeRetry && (!res.Throttled || res.isolated || !s.chosenBudget)
	l.spent = !free && !res.wastedRetry && s.Budget.spend()
	return free || l.spent
}

func (*ordinaryLimits) pause(ctx context.Context, _ *retrySettings, d time.Duration) error {
	return sleep(ctx, d)
}

func (l *ordinaryLimits) paid() bool { return l.spent }

// history is what one call's tries add up to. A try that an inner layer refused
// is no attempt.
type history struct {
	tries  int
	last   result
	ended  error // why the context ended during the last try, if it did
	waited time.Duration
	delays backoff.BackOff

	attempts int
	cause    error   // from the last attempt
	outcome  Outcome // of the last attempt that the caller did not cut short
	judged   bool    // outcome is set.
	sent     bool    // Some attempt may have reached the dependency.
}

func (h *history) add(ctx context.Context, res result) {
	h.tries++
	h.last, h.ended, h.waited = res, ended(ctx), h.waited+res.waited
	if res.Refused() {
		return
	}
	h.attempts += attemptsOf(res.err)
	h.cause, h.sent = res.err, h.sent || !res.NotSent
	if h.ended == nil || res.Outcome == Success {
		h.outcome, h.judged = res.Outcome, true
	}
}

// plan returns the pause before the next try, or the reason to make none.
// The budget comes last, so that it pays only for retries that will happen.
func (h *history) plan(ctx context.Context, c *call, s *retrySettings, limits retryLimits) (pause time.Duration, stop error) {
	if stop := h.ruledOut(c, s); stop != nil {
		return 0, stop
	}
	if s.Disabled || !limits.count(s, h.last) { // An update may have disabled it during the call.
		return 0, ErrRetriesExhausted
	}
	if h.delays == nil {
		h.delays = s.newBackOff()
	}
	pause, asked := h.delays.NextBackOff(), h.last.RetryAfter
	left, longestAsked := limits.longestPause(ctx, s)
	switch {
	case pause == backoff.Stop:
		return 0, ErrRetriesExhausted
	case left != forever && max(pause, asked) >= left:
		return 0, ErrNoTimeLeft
	case asked > longestAsked:
		return 0, ErrPauseTooLong
	case !limits.pay(s, h.last):
		return 0, ErrBudgetExhausted
	}
	if h.last.movesOn() {
		return 0, nil
	}
	return max(pause, h.leastPause(s, left)), nil
}

// ruledOut returns why the last try must not be repeated, whatever the limits, or nil.
func (h *history) ruledOut(c *call, s *retrySettings) error {
	switch last := h.last; {
	case last.Refused() && (!s.Persistent || last.Retry == NotRetryable):
		return last.err
	case last.settled():
	case h.ended != nil:
		return h.ended
	case last.GaveUp && !s.Persistent:
		return errAlreadyRetried
	}
	switch last := h.last; {
	case last.Retry == NotRetryable, c.caller.atMostOnce && !last.NotSent, !s.wants(last.err, last.Verdict, c.caller.patient):
		return ErrNotRetryable
	case h.unknown(s):
		return ErrOutcomeUnknown
	default:
		return nil
	}
}

// unknown reports whether a repeat could make the last attempt take effect twice.
func (h *history) unknown(s *retrySettings) bool {
	return h.last.unknown && s.guardsWrites && s.RetryIf == nil
}

// leastPause is what the dependency has asked for, if the call has left until its deadline.
func (h *history) leastPause(s *retrySettings, left time.Duration) time.Duration {
	asked := h.last.RetryAfter
	// Every client was told the same pause, so they come back spread out after it.
	pause := asked + random.Between(0, min(asked/4, (left-asked)/2))
	// Most quotas are counted by the second. That is the best guess if no pause was named,
	// or a shorter one has not helped.
	if h.last.Throttled && !h.last.isolated && s.defaultDelays && (asked == 0 || (asked < time.Second && h.tries > 1)) {
		return max(pause, min(random.Between(time.Second, 3*time.Second/2), left/2))
	}
	return pause
}

// giveUp returns the result of a call that stops for the given reason.
func (h *history) giveUp(ctx context.Context, c *call, s *retrySettings, stop error) *result {
	res := c.ends(&h.last)
	res.waited = h.waited
	if res.Refused() && h.cause == nil && errors.Is(stop, res.err) {
		return res // Nothing ran, and the refusal says it all.
	}
	if !res.settled() {
		c.reporter.emit(ctx, Event{Kind: EventRetryWithheld, Attempt: h.tries, Reason: label(stop), Err: res.err})
	}
	unsafe := (c.caller.atMostOnce && h.sent && !res.settled()) || stop == ErrOutcomeUnknown //nolint:errorlint // It is never wrapped here.
	if h.tries == 1 && !unsafe && (errors.Is(stop, ErrNotRetryable) || errors.Is(res.err, stop)) {
		return res // Retry did nothing, and has nothing to add.
	}

	e := h.explain(c, stop)
	res.NotSent = !h.sent
	if h.judged {
		res.Outcome, res.GaveUp = h.outcome, !h.last.settled()
	}
	if unsafe || h.unknown(s) {
		res.Retry = NotRetryable
	}
	if res.GaveUp {
		c.caller.watch.noteGiveUp()
	}
	res.err = e.judge(res.Verdict)
	return res
}

// explain names the reason, and the last error that the dependency had a part in.
func (h *history) explain(c *call, stop error) *Error {
	e := &Error{Dependency: c.reporter.name(), Reason: stop, Err: h.last.err, Attempts: h.attempts, RetryAfter: h.last.RetryAfter}
	if h.last.Refused() && h.cause != nil {
		e.Err = h.cause
		if refusal := ours(stop); refusal != nil && refusal.Err == nil {
			e.Reason = refusal.Reason
		}
	}
	return e
}
