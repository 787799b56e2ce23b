package dedup

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Release declares that the work running under ctx had no effect. When the work
// returns, nothing is stored, any transaction is rolled back, and the key is
// free for a repeat to run. Outside such work Release does nothing.
func Release(ctx context.Context) {
	if e, ok := ctx.Value(executionKey{}).(*execution); ok {
		e.released.Store(true)
	}
}

// ID returns a name for the request whose work runs under ctx, or "" outside
// such work. Every repeat has the same one, and no other scope or key has it, so
// it is the job to give brace.DeriveKey for the work's own outbound calls.
func ID(ctx context.Context) string {
	if e, ok := ctx.Value(executionKey{}).(*execution); ok {
		return e.claim.ID
	}
	return ""
}

// Transactional reports whether the work running under ctx takes effect only if
// the store commits it. An adapter must then hold back the whole answer until
// [Runner.Do] returns.
func Transactional(ctx context.Context) bool {
	e, ok := ctx.Value(executionKey{}).(*execution)
	return ok && e.withTx != nil
}

type executionKey struct{}

// execution is the life of one acquired claim.
type execution struct {
	*Runner
	claim    Claim
	withTx   func(context.Context) context.Context
	released atomic.Bool
}

func (e *execution) run(ctx context.Context, fn func(context.Context) ([]byte, error)) ending {
	returned := false
	defer func() {
		if !returned {
			e.abandon(ctx)
		}
	}()
	value, err := e.work(ctx, fn)
	stored := newStoredResult(value, err, e.cfg.MaxResultBytes) // calls err.Error, which can panic too
	returned = true

	end := ending{outcome: Executed, value: value, err: err}
	switch {
	case e.withTx != nil && (err != nil || e.released.Load()):
		// A transaction that is never committed has no effect, whatever Release says.
		end.outcome = Released
		_ = e.release(ctx)
	case e.released.Load():
		end.outcome, end.storeErr = Released, e.release(ctx)
	default:
		end.storeErr = e.complete(ctx, stored)
	}
	if end.storeErr != nil {
		if e.withTx != nil {
			return storeFailure(end.storeErr)
		}
		end.outcome = Unrecorded
	}
	return end
}

func (e *execution) work(ctx context.Context, fn func(context.Context) ([]byte, error)) ([]byte, error) {
	ctx = context.WithValue(ctx, executionKey{}, e)
	workCtx, cancel := context.WithTimeout(ctx, e.cfg.Timeout)
	defer cancel()
	if e.withTx != nil {
		return fn(e.withTx(workCtx))
	}
	workCtx, interrupt := context.WithCancelCause(workCtx)
	defer interrupt(nil)
	stop := e.keepLease(ctx, func() { interrupt(ErrLeaseLost) })
	defer stop()
	return fn(workCtx)
}

// keepLease renews until stop is called, even past the work's timeout: work that
// overruns is still running. Work that ends before the first renewal is due
// costs no goroutine.
func (e *execution) keepLease(ctx context.Context, lost func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	renewed := time.Now()
	period := e.cfg.Lease / 3
	done := make(chan struct{})
	timer := time.AfterFunc(period, func() {
		defer close(done)
		for {
			sent := time.Now()
			err := e.renew(ctx, e.claim, min(period, e.cfg.StoreTimeout))
			if err == nil {
				renewed = sent
			}
			// With TakeOver, a lease that lapsed out of sight may be another's by now.
			if errors.Is(err, ErrLeaseLost) || e.cfg.TakeOver && time.Since(renewed) >= e.cfg.Lease {
				lost()
				return
			}
			if !sleep(ctx, period-time.Since(sent)) {
				return
			}
		}
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-done
		}
	}
}

func (e *execution) renew(ctx context.Context, c Claim, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return e.store.Renew(ctx, c)
}

// abandon follows a panic. It tells repeats now what the lapse of the lease
// would tell them later, so it does not matter if it fails.
func (e *execution) abandon(ctx context.Context) {
	if e.withTx != nil || e.released.Load() {
		_ = e.release(ctx)
		return
	}
	lapsed := e.claim
	lapsed.Lease = 0
	_ = e.renew(ctx, lapsed, e.cfg.StoreTimeout)
}

func (e *execution) release(ctx context.Context) error {
	return e.insist(ctx, func(ctx context.Context) error { return e.store.Release(ctx, e.claim) })
}

func (e *execution) complete(ctx context.Context, s storedResult) error {
	save := func(ctx context.Context) error { return e.store.Complete(ctx, e.claim, s.encode()) }
	err := e.insist(ctx, save)
	if errors.Is(err, ErrStoreFull) {
		s = storedResult{failed: s.failed, omitted: true}
		err = e.insist(ctx, save)
	}
	return err
}

// insist repeats a final step for up to StoreTimeout, so that a brief outage
// does not turn a known outcome into an unknown one. A transaction gets one try.
func (e *execution) insist(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := e.storeContext(ctx)
	defer cancel()
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		err := step(ctx)
		final := err == nil || e.withTx != nil || errors.Is(err, ErrLeaseLost) || errors.Is(err, ErrStoreFull)
		if final || !sleep(ctx, pause) {
			return err
		}
	}
}
