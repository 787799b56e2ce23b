package brace

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Retry runs fn again when it fails, so fn must be safe to repeat: give the
// call an idempotency key, or use [AtMostOnce].
//
// It does not retry a refusal, nor an error that another Retry gave up on, so
// nested retries do not multiply. It never starts a pause that would outlast
// the deadline.
type Retry struct{ cfg RetryConfig }

// NewRetry returns a retry policy. It panics if cfg is not valid.
func NewRetry(cfg RetryConfig) *Retry {
	must(cfg.Validate())
	return &Retry{cfg.withDefaults()}
}

// Do runs fn until it succeeds or there is a reason to stop, which the
// returned [Error] gives.
func (r *Retry) Do(ctx context.Context, fn func(context.Context) error) error {
	return r.run(ctx, begin(ctx, fn))
}

func (r *Retry) run(ctx context.Context, c call) error {
	if r.cfg.Disabled {
		return c.onlyAttempt(ctx)
	}
	var h history
	for {
		err := c.attempt(ctx, h.tries)
		if err == nil {
			r.cfg.Budget.earn()
			return nil
		}
		h.add(ctx, err)

		pause, stop := r.plan(ctx, c, &h)
		if stop == nil {
			c.reporter().emit(ctx, Event{Kind: EventRetry, Attempt: h.tries, Duration: pause, Reason: label(err), Err: err})
			stop = sleep(ctx, pause)
		}
		if stop != nil {
			return h.giveUp(ctx, c, stop)
		}
	}
}

// attempt runs the inner layers with the attempt's number in the context.
func (c call) attempt(ctx context.Context, retries int) error {
	if c.scope.retries != retries {
		s := *c.scope
		s.retries = retries
		ctx, c = c.rescope(ctx, s)
	}
	return c.next(ctx)
}

// onlyAttempt leaves retrying to any layer further out, if it is safe.
func (c call) onlyAttempt(ctx context.Context) error {
	retries := 0
	if passed[*Retry](c) {
		retries = c.scope.retries
	}
	err := c.attempt(ctx, retries)
	if c.scope.atMostOnce {
		return unrepeatable(err)
	}
	return err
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

// plan returns the pause before the next attempt, or the reason to make none.
// The budget comes last, so that it pays only for retries that will happen.
func (r *Retry) plan(ctx context.Context, c call, h *history) (pause time.Duration, stop error) {
	switch v := h.verdict; {
	case v.settled():
		r.cfg.Budget.earn()
		return 0, ErrNotRetryable
	case v.Refused() && (!r.cfg.Persistent || v.Retry == NotRetryable):
		return 0, h.err
	case h.ended != nil:
		return 0, h.ended
	case v.GaveUp && !r.cfg.Persistent:
		return 0, errAlreadyRetried
	case v.Retry == NotRetryable, c.scope.atMostOnce && !v.NotSent, !r.cfg.RetryIf(h.err):
		return 0, ErrNotRetryable
	case h.tries >= r.cfg.MaxAttempts:
		return 0, ErrRetriesExhausted
	}

	if h.delays == nil {
		h.delays = r.cfg.newBackOff()
	}
	pause, asked, left := h.delays.NextBackOff(), h.verdict.RetryAfter, timeLeft(ctx)
	switch {
	case pause == backoff.Stop:
		return 0, ErrRetriesExhausted
	case left != forever && max(pause, asked) >= left:
		return 0, ErrNoTimeLeft
	case asked > r.cfg.MaxRetryAfter:
		return 0, ErrPauseTooLong
	case !r.cfg.Budget.spend():
		return 0, ErrBudgetExhausted
	case asked > 0:
		// Every client was told the same pause: come back spread out after it.
		return max(pause, asked+between(0, min(asked/4, (left-asked)/2))), nil
	}
	return pause, nil
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return forever
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
