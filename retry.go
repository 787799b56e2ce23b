package brace

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/brace-go/brace/internal/validate"
)

// Retry runs fn again when it fails, so fn must be safe to repeat: give the
// call an idempotency key, or use [AtMostOnce].
//
// It does not retry a refusal, nor an error that another Retry gave up on, so
// nested retries do not multiply. It never starts a pause that would outlast
// the deadline. A pause that the dependency asked for is kept, plus up to a quarter
// more, so that its clients do not come back together.
type Retry struct {
	cfg   atomic.Pointer[RetryConfig]
	pulse pulse
	room  waitingRoom
}

// NewRetry returns a retry policy. It panics if cfg is not valid.
func NewRetry(cfg RetryConfig) *Retry {
	validate.Must(cfg.Validate())
	r := new(Retry)
	r.cfg.Store(cfg.withDefaults())
	return r
}

// Do runs fn until it succeeds or there is a reason to stop, which the
// returned [Error] gives.
func (r *Retry) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, r, fn)
}

func (r *Retry) run(ctx context.Context, c call) (trace, error) {
	cfg := r.cfg.Load()
	if cfg.Disabled {
		return c.next(ctx)
	}
	if c.scope.retries > 0 { // They are those of a Retry further out.
		ctx, c = c.in(c.scope.under(ctx))
		c.scope.retries = 0
	}
	began := r.pulse.read()
	t, err := c.next(ctx)
	if err != nil {
		return r.retry(ctx, c, began, t, err)
	}
	r.answered(cfg, began)
	return t, nil
}

// retry is the loop that follows a first attempt's error.
func (r *Retry) retry(ctx context.Context, c call, began reading, t trace, err error) (trace, error) {
	h := history{trace: t}
	for err != nil {
		cfg := r.cfg.Load()
		if h.add(ctx, err).settled() {
			r.answered(cfg, began)
		}
		pause, stop := r.plan(ctx, c, cfg, &h, began.answered)
		if stop == nil {
			c.reporter().emit(ctx, Event{Kind: EventRetry, Attempt: h.tries, Duration: pause, Reason: label(err), Err: err})
			stop = r.pause(ctx, c, &h, pause)
		}
		if stop != nil {
			return h.trace, h.giveUp(ctx, c, stop)
		}
		began = r.pulse.read()
		err = h.attempt(ctx, c)
	}
	r.answered(r.cfg.Load(), began)
	return h.trace, nil
}

// answered records that the dependency gave an attempt a proper answer.
func (r *Retry) answered(cfg *RetryConfig, began reading) {
	cfg.Budget.earn()
	r.pulse.succeed(began.failures)
}

// plan returns the pause before the next attempt, or the reason to make none.
// The budget comes last, so that it pays only for retries that will happen.
func (r *Retry) plan(ctx context.Context, c call, cfg *RetryConfig, h *history, answered uint64) (pause time.Duration, stop error) {
	v, patient := h.verdict, c.scope.patient
	switch {
	case v.Refused() && (!cfg.Persistent || v.Retry == NotRetryable):
		return 0, h.err
	case h.ended != nil && !v.settled():
		return 0, h.ended
	case v.GaveUp && !cfg.Persistent && !v.settled():
		return 0, errAlreadyRetried
	case cfg.Disabled: // An update has come since the call began.
		return 0, ErrRetriesExhausted
	case v.Retry == NotRetryable, c.scope.atMostOnce && !v.NotSent, !cfg.wants(h.err, v):
		return 0, ErrNotRetryable
	case patient && (v.Throttled || c.scope.itinerary.awaitsEndpoints()): // It costs no attempt.
	case patient && v.Outcome == Failure:
		if h.patient.exhausted(&r.pulse, answered, cfg.MaxAttempts) {
			return 0, ErrRetriesExhausted
		}
	default:
		if h.spent++; h.spent+h.patient.counted >= cfg.attemptsFor(v) {
			return 0, ErrRetriesExhausted
		}
	}

	if h.delays == nil {
		h.delays = cfg.newBackOff()
	}
	pause, asked, left := h.delays.NextBackOff(), v.RetryAfter, timeLeft(ctx)
	if patient {
		left = c.scope.patience(ctx)
	}
	switch {
	case pause == backoff.Stop:
		return 0, ErrRetriesExhausted
	case left != forever && max(pause, asked) >= left:
		return 0, ErrNoTimeLeft
	case asked > cfg.MaxRetryAfter && !patient:
		return 0, ErrPauseTooLong
	}
	free := c.scope.itinerary.failsOver() || lostRace(h.err, v) || v.Throttled && (patient || cfg.pacer.status().InCharge)
	if h.unpaid = !free && !cfg.Budget.spend(); h.unpaid && !patient {
		return 0, ErrBudgetExhausted
	}
	if asked == 0 && v.Throttled && cfg.defaultDelays && (patient || h.tries > 1) {
		// Quotas are mostly counted by the second, so sooner would be in vain.
		pause = max(pause, min(between(time.Second, 3*time.Second/2), left/2))
	}
	if asked > 0 {
		// Every client was told the same pause, so they come back spread out after it.
		pause = max(pause, asked+between(0, min(asked/4, (left-asked)/2)))
	}
	return pause, nil
}

// pause sleeps, and then has a patient call wait for the budget that it lacked.
// The budget guards against an outage, so it is waived once the dependency answers
// again, or a breaker is ready to find out with a probe. The waiting rooms keep those
// retries from coming all at once.
func (r *Retry) pause(ctx context.Context, c call, h *history, d time.Duration) (stop error) {
	if err := sleep(ctx, d); err != nil || !h.unpaid {
		return err
	}
	a, failure := attempt{c.scope, c.route}, r.pulse.fail()
	_, paid := a.wait(ctx, a.mayWait(ctx, 0), func(ctx context.Context) bool {
		stop = r.room.wait(ctx, a.class(), func() bool {
			return r.pulse.answeredSince(failure) || c.meetsProbingGate(ctx) || r.cfg.Load().Budget.spend()
		})
		return stop == nil
	})
	switch {
	case paid:
		return nil
	case errors.Is(stop, errTooManyWaiting):
		return errors.Join(ErrBudgetExhausted, stop)
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return ErrBudgetExhausted
	}
}

func (r *Retry) describe(s *Stats) {
	s.Waiting += r.room.waiting()
	if cfg := r.cfg.Load(); !cfg.Disabled {
		s.BudgetLeft = cfg.Budget.Left()
	}
}

// unrepeatable rules out a retry of an attempt that may have been sent.
func unrepeatable(err error) error {
	v := VerdictOf(err)
	if v.NotSent || v.settled() || v.Retry == NotRetryable {
		return err
	}
	v.Retry = NotRetryable
	return Mark(err, v)
}

// history is what one call's tries add up to. A try that an inner layer refused
// is no attempt.
type history struct {
	tries   int
	err     error   // from the last try
	verdict Verdict // of err
	ended   error   // why the context ended during that try, if it did
	trace   trace   // of all the tries

	delays  backoff.BackOff
	spent   int // the tries that count towards MaxAttempts, beside patient's
	patient patientAttempts
	unpaid  bool // The budget has not paid for the next try.

	attempts int
	cause    error   // from the last attempt
	outcome  Outcome // of the last attempt that the caller did not cut short
	judged   bool    // outcome is set.
	sent     bool    // Some attempt may have reached the dependency.
}

// attempt runs the inner layers again, in a scope that knows of the earlier tries.
func (h *history) attempt(ctx context.Context, c call) error {
	ctx, c = c.in(c.scope.under(ctx))
	s := c.scope
	s.retries, s.repeat, s.waited = h.tries, s.repeat || h.attempts > 0, s.waited+h.trace.waited
	s.sharedKey = cmp.Or(s.sharedKey, h.trace.key)
	t, err := c.next(ctx)
	t.waited, t.key = t.waited+h.trace.waited, cmp.Or(h.trace.key, t.key)
	h.trace = t
	return err
}

func (h *history) add(ctx context.Context, err error) Verdict {
	h.tries++
	h.err, h.verdict, h.ended = err, VerdictOf(err), ended(ctx)
	if h.verdict.Refused() {
		return h.verdict
	}
	h.attempts += attemptsOf(err)
	h.cause = err
	h.sent = h.sent || !h.verdict.NotSent
	if h.ended == nil || h.verdict.Outcome == Success {
		h.outcome, h.judged = h.verdict.Outcome, true
	}
	return h.verdict
}

// giveUp returns the error for a call that stops for the given reason.
func (h *history) giveUp(ctx context.Context, c call, stop error) error {
	v := h.verdict
	if v.GaveUp {
		c.scope.watch.noteGiveUp() // Classify may have said so, after the error was vetted.
	}
	if v.Refused() && h.cause == nil && errors.Is(stop, h.err) {
		return h.err // Nothing ran, and the refusal says it all.
	}
	if !v.settled() {
		c.reporter().emit(ctx, Event{Kind: EventRetryWithheld, Attempt: h.tries, Reason: label(stop), Err: h.err})
	}
	unsafe := c.scope.atMostOnce && h.sent && !v.settled()
	declined := errors.Is(stop, ErrNotRetryable)
	if h.tries == 1 && !unsafe && (declined || errors.Is(h.err, stop)) {
		return h.err // Retry did nothing, and has nothing to add.
	}

	e := &Error{Dependency: c.reporter().name(), Reason: stop, Err: h.err, Attempts: h.attempts, RetryAfter: v.RetryAfter}
	if v.Refused() && h.cause != nil {
		e.Err = h.cause
		if refusal := ours(stop); refusal != nil && refusal.Err == nil {
			e.Reason = refusal.Reason
		}
	}
	v.NotSent = !h.sent
	if h.judged {
		v.Outcome, v.GaveUp = h.outcome, !v.settled()
	}
	if unsafe {
		v.Retry = NotRetryable
	}
	if v.GaveUp {
		c.scope.watch.noteGiveUp()
	}
	return e.judge(v)
}
