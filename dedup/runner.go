package dedup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Request identifies one piece of work.
type Request struct {
	// Scope says whose key this is, such as a tenant or a queue. It is required,
	// so that one tenant is never given another's result.
	Scope string
	// Key is the sender's idempotency key, of 1 to [MaxKeyBytes] bytes.
	Key string
	// Payload is what a repeat must match, usually the message itself. Only its
	// hash is stored. If it is always empty, any repeat of the key matches.
	Payload []byte
}

func (r Request) validate() error {
	if r.Scope == "" {
		return fmt.Errorf("%w: the scope is empty", ErrInvalid)
	}
	if r.Key == "" || len(r.Key) > MaxKeyBytes {
		return fmt.Errorf("%w: the key has %d bytes; want 1 to %d", ErrInvalid, len(r.Key), MaxKeyBytes)
	}
	return nil
}

// Result is what [Runner.Do] returns, with or without an error.
type Result struct {
	// Value is what the work returned, now or the first time.
	Value []byte
	// Outcome says which, or why there is no value.
	Outcome Outcome
}

// Runner runs work at most once per key. It is safe for concurrent use, and
// leaves no goroutine running between calls.
//
// A claim that fails may still have reached the store, where it would pass for a
// crash. So the Runner withdraws it. If the store is away for that too, the
// Runner remembers up to 4,096 such claims, and withdraws each when its key is
// repeated, or at the end of a later request.
type Runner struct {
	store Store
	cfg   Config

	failed      failedClaims
	withdrawing sync.Mutex
}

// NewRunner returns a Runner that keeps its records in store, or in a new
// default [MemoryStore] if store is nil. It panics if cfg is invalid.
func NewRunner(store Store, cfg Config) *Runner {
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	if store == nil {
		store = NewMemoryStore(MemoryConfig{})
	}
	return &Runner{store: store, cfg: cfg.withDefaults()}
}

// Do calls fn, on the caller's goroutine, if req is the first request with its
// scope and key. Otherwise it returns what the first one returned.
//
// The context of fn has the values of ctx, but ends only with [Config.Timeout]
// or the loss of the lease: work that stopped half-way because its caller left
// could never be finished.
//
// An error from fn is returned as it is. It does not prove that nothing
// happened, so it is recorded, with any value, and repeats get [ErrFailed]. To
// let a repeat run, call [Release]. If the work is [Transactional], an error
// rolls it back and frees the key instead. A panic carries on to the caller.
func (r *Runner) Do(ctx context.Context, req Request, fn func(context.Context) ([]byte, error)) (Result, error) {
	end := ending{outcome: Unknown} // stands if fn panics
	defer func() { r.cfg.Observer(ctx, Event{Outcome: end.outcome, Err: end.storeErr}) }()
	end = r.do(ctx, req, fn)
	if end.outcome == Executed || end.outcome == Replayed {
		r.withdrawOverdue(ctx)
	}
	return Result{Value: end.value, Outcome: end.outcome}, end.err
}

// ending is how a request ended, for its caller and for the observer.
type ending struct {
	outcome  Outcome
	value    []byte
	err      error
	storeErr error
}

func storeFailure(err error) ending {
	return ending{outcome: StoreFailure, err: fmt.Errorf("%w: %w", ErrStoreFailure, err), storeErr: err}
}

func (r *Runner) do(ctx context.Context, req Request, fn func(context.Context) ([]byte, error)) ending {
	if err := req.validate(); err != nil {
		return ending{outcome: Invalid, err: err}
	}
	if err := ctx.Err(); err != nil {
		return ending{outcome: Canceled, err: err}
	}
	claim := Claim{
		ID:          recordID(req.Scope, req.Key),
		Scope:       scopeID(req.Scope),
		Fingerprint: fingerprint(req.Payload),
		Owner:       rand.Text(),
		Lease:       r.cfg.Lease,
		TTL:         r.cfg.TTL,
		TakeOver:    r.cfg.TakeOver,
	}
	record, err := r.claimOrWait(ctx, &claim)
	if ctx.Err() != nil && unclaimed(err) {
		return ending{outcome: Canceled, err: ctx.Err()}
	}
	if err != nil {
		return storeFailure(err)
	}
	switch record.State {
	case StateAcquired:
		e := &execution{Runner: r, claim: claim, withTx: record.WithTx}
		return e.run(context.WithoutCancel(ctx), fn)
	case StateDone:
		stored, err := decodeResult(record.Result)
		if err != nil {
			return storeFailure(err)
		}
		return ending{outcome: Replayed, value: stored.value, err: stored.err()}
	case StateRunning:
		return ending{outcome: Conflict, err: errors.Join(ErrConflict, ctx.Err())}
	case StateMismatch:
		return ending{outcome: Mismatch, err: ErrMismatch}
	case StateAbandoned:
		return ending{outcome: Unknown, err: ErrOutcomeUnknown}
	}
	return storeFailure(fmt.Errorf("%T.Claim returned the undefined state %d", r.store, record.State))
}

func (r *Runner) storeContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), r.cfg.StoreTimeout)
}

// The pause between two questions to the store doubles within these bounds.
const (
	firstPause = 5 * time.Millisecond
	maxPause   = 200 * time.Millisecond
)

// sleep reports whether d passed before ctx was done.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
