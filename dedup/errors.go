package dedup

import "errors"

// Errors from [Runner.Do], to be matched with [errors.Is].
var (
	// ErrInvalid means that the [Request] has no scope, or no usable key.
	ErrInvalid = errors.New("dedup: invalid request")
	// ErrConflict means that the key's first request is still running. Try later.
	ErrConflict = errors.New("dedup: a request with this key is still running")
	// ErrMismatch means that the key was first used for a different request.
	ErrMismatch = errors.New("dedup: this key was used for a different request")
	// ErrOutcomeUnknown means that the key's first request crashed or panicked,
	// and may or may not have taken effect.
	ErrOutcomeUnknown = errors.New("dedup: the outcome of the first request with this key is unknown")
	// ErrFailed is the replay of an error. It has the original's text, but not its type.
	ErrFailed = errors.New("dedup: the first request with this key failed")
	// ErrResultTooLarge is the replay of a success whose value could not be kept.
	ErrResultTooLarge = errors.New("dedup: the first request with this key finished, but its result was too large to keep")
	// ErrStoreFailure means that the store is down or full, so the work did not
	// run, or that its transaction may not have committed. Trying again with the
	// same key is safe. The store's own error is wrapped too.
	ErrStoreFailure = errors.New("dedup: store failure")
)

// Errors that a [Store] returns.
var (
	// ErrLeaseLost means that the caller no longer holds the key. It is also the
	// [context.Cause] of work that is canceled for that reason.
	ErrLeaseLost = errors.New("dedup: lease lost")
	// ErrStoreFull means that the store has no room, and changed nothing.
	ErrStoreFull = errors.New("dedup: store is full")
)
