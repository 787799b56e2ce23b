package dedup

import (
	"context"
	"time"
)

// Store keeps one record for each [Claim.ID]. Only a [Runner] calls it; package
// storetest checks an implementation.
//
// Each method is atomic, safe for concurrent use and safe to repeat, because a
// network client may resend a command whose reply was lost. Time is measured on
// the store's own clock. A record that has expired counts as absent.
//
// An owner keeps its record until another takes it over or it expires, so an
// owner whose lease merely lapsed can still renew, complete or release.
type Store interface {
	// Claim creates the record if it is absent, with a lease of c.Lease and an
	// expiry of c.Lease + c.TTL. See [State] for what it reports otherwise.
	Claim(ctx context.Context, c Claim) (Record, error)

	// Renew restarts the lease and the expiry as Claim set them. A c.Lease of
	// zero ends the lease now. It returns [ErrLeaseLost] unless the record is
	// unfinished and c.Owner owns it.
	Renew(ctx context.Context, c Claim) error

	// Complete finishes the record with result, which is never empty, and keeps
	// it for c.TTL. A finished record keeps its first result. Complete returns
	// [ErrLeaseLost] unless c.Owner owns the record.
	Complete(ctx context.Context, c Claim, result []byte) error

	// Release deletes the record, if there is one. It returns [ErrLeaseLost]
	// instead if the record is finished or has another owner.
	Release(ctx context.Context, c Claim) error
}

// Claim is one request's bid for a key.
type Claim struct {
	// ID names the record: a hash of scope and key, as 64 hexadecimal digits.
	ID string
	// Fingerprint is a short ASCII digest of the request.
	Fingerprint string
	// Owner is a random ASCII token that no other request has.
	Owner string
	// Lease is how long the owner counts as alive without renewing.
	Lease time.Duration
	// TTL is how long the record outlives its completion or its lease.
	TTL time.Duration
	// TakeOver asks for a record that would be reported as [StateAbandoned].
	TakeOver bool
	// Scope is a hash of [Request.Scope], for a store that shares out its room.
	Scope string
	// Deadline is when the Runner stops waiting for Claim, on this host's clock.
	// Nobody acts on a claim that lands later, as when a frozen server wakes, so
	// the store should return an error instead of giving it the key. If it does
	// not, only a repeat that reaches the same Runner can run. The zero time means
	// no deadline, and the other methods ignore it.
	Deadline time.Time
}

// Record is a store's answer to a [Claim].
type Record struct {
	State State
	// Result is what Complete stored, in [StateDone]. The caller may change it.
	Result []byte
	// WithTx is set, in [StateAcquired], only by a store that has opened a
	// transaction for the work's own writes. It adds that transaction to the
	// work's context. Complete then commits, Release rolls back, and the claim
	// lasts as long as the transaction, with no lease to renew.
	WithTx func(context.Context) context.Context
}

// State is what a [Claim] found. Where several apply, the first listed wins.
type State int

const (
	// StateMismatch means that the record has another fingerprint.
	StateMismatch State = iota + 1
	// StateDone means that the record is finished.
	StateDone
	// StateAcquired means that the claim owns the record, with a fresh lease:
	// it was absent, was taken over, or had this owner already.
	StateAcquired
	// StateRunning means that another owner's lease is live.
	StateRunning
	// StateAbandoned means that another owner's lease has lapsed.
	StateAbandoned
)
