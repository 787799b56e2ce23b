package dedup

// Outcome is what became of one request. The values suit a metric label.
type Outcome string

const (
	// Executed means that the work ran and its result, or error, was recorded.
	Executed Outcome = "executed"
	// Replayed means that the first request's result, or error, was returned.
	Replayed Outcome = "replayed"
	// Released means that the work ran without effect and the key is free: it
	// called [Release], or failed and its transaction was rolled back.
	Released Outcome = "released"
	// Unrecorded means that the work ran and its caller got the result, but the
	// store could not be told. Repeats will be treated as after a crash.
	Unrecorded Outcome = "unrecorded"
	// Conflict goes with [ErrConflict].
	Conflict Outcome = "conflict"
	// Mismatch goes with [ErrMismatch].
	Mismatch Outcome = "mismatch"
	// Unknown goes with [ErrOutcomeUnknown]. Work that panics reports it too.
	Unknown Outcome = "unknown"
	// StoreFailure goes with [ErrStoreFailure].
	StoreFailure Outcome = "store_failure"
	// Invalid goes with [ErrInvalid].
	Invalid Outcome = "invalid"
	// Canceled means that the caller's context was done before anything began.
	Canceled Outcome = "canceled"
)

// Event reports one request to [Config.Observer]. It holds no scope, key or
// payload, so it is safe to log.
type Event struct {
	Outcome Outcome
	// Err is the store's error for [StoreFailure] and [Unrecorded], else nil.
	Err error
}
