package dedup

import (
	"context"
	"errors"
	"time"
)

// BeforeClaim is for a [Store] to call in Claim, with the context that Claim was
// given. It runs a step that cannot leave a record behind, such as waiting for a
// connection from a pool.
//
// A [Runner] does not let a caller interrupt a claim, and withdraws one that
// fails, because it may have landed. Neither is needed for such a step: its
// context also ends when the request's caller leaves, and if Claim returns or
// wraps the error of BeforeClaim, the request is refused at once.
func BeforeClaim(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if caller, ok := ctx.Value(callerKey{}).(context.Context); ok {
		defer context.AfterFunc(caller, cancel)()
	}
	if err := step(ctx); err != nil {
		return unclaimedError{err}
	}
	return nil
}

type callerKey struct{}

// unclaimedError is the failure of a claim that is known to have left no record.
type unclaimedError struct{ error }

func (e unclaimedError) Unwrap() error { return e.error }

func unclaimed(err error) bool { return errors.As(err, new(unclaimedError)) }

// claimOrWait asks again while another owner is running, for up to MaxWait.
func (r *Runner) claimOrWait(ctx context.Context, c *Claim) (Record, error) {
	until := time.Now().Add(r.cfg.MaxWait)
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		record, err := r.claimOnce(ctx, c)
		held := err == nil && record.State != StateAcquired && record.State != StateDone
		if held && r.withdraw(ctx, r.failed.forKey(c.ID)) {
			record, err = r.claimOnce(ctx, c) // the holder may have been a failed claim of our own
		}
		left := time.Until(until)
		if err != nil || record.State != StateRunning || r.cfg.DisableWait || left <= 0 || !sleep(ctx, min(pause, left)) {
			return record, err
		}
	}
}

// claimOnce gives c a new deadline, and sends it. It takes care not to leave a
// claim that nobody acts on, which would later pass for a crash: the caller
// cannot interrupt it, and since a claim that failed may have landed, it is
// withdrawn.
func (r *Runner) claimOnce(ctx context.Context, c *Claim) (Record, error) {
	claimCtx, cancel := r.storeContext(context.WithValue(ctx, callerKey{}, ctx))
	defer cancel()
	c.Deadline, _ = claimCtx.Deadline()
	record, err := r.store.Claim(claimCtx, *c)
	if err != nil && !errors.Is(err, ErrStoreFull) && !unclaimed(err) {
		r.failed.add(*c)
		r.withdraw(ctx, []Claim{*c})
	}
	return record, err
}

// withdraw releases failed claims, within one StoreTimeout in all. It reports
// whether that may have freed a key.
func (r *Runner) withdraw(ctx context.Context, claims []Claim) (freed bool) {
	if len(claims) == 0 {
		return false
	}
	ctx, cancel := r.storeContext(ctx)
	defer cancel()
	for _, c := range claims {
		sent := time.Now()
		err := r.store.Release(ctx, c)
		if err != nil && !errors.Is(err, ErrLeaseLost) {
			r.failed.postpone(c)
			break
		}
		freed = freed || err == nil
		if !sent.Before(c.Deadline) { // a release before the deadline could arrive ahead of the claim
			r.failed.settle(c)
		}
	}
	return freed
}

// withdrawOverdue follows a request that the store answered. It frees the keys
// of failed claims for repeats that reach other instances. One request at a time
// does this, so a store that fails again delays only that one.
func (r *Runner) withdrawOverdue(ctx context.Context) {
	if r.withdrawing.TryLock() {
		defer r.withdrawing.Unlock()
		r.withdraw(ctx, r.failed.overdue(time.Now()))
	}
}
