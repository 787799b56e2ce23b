package bracepg

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace/dedup"
)

// Store is a [dedup.Store] that commits a claim before the work starts, and the
// result after it. Each step is one round trip, no connection is held while the
// work runs, and leases run on PostgreSQL's clock.
//
// A key runs at most once only while PostgreSQL keeps its record, so leave
// synchronous_commit on. Failover to an asynchronous replica can lose records.
type Store struct {
	table table
}

// NewStore returns a Store that uses pool, and never closes it. It panics if
// pool is nil or cfg is invalid.
func NewStore(pool *pgxpool.Pool, cfg StoreConfig) *Store {
	must(cfg.Validate())
	return &Store{newTable(pool, cfg.Table)}
}

// Claim implements [dedup.Store].
func (s *Store) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	var acquired int64
	found := dedup.Record{State: dedup.StateRunning} // stands if the record goes between the two statements
	err := s.table.transact(ctx, func(b *pgx.Batch) {
		s.table.queueWrite(b, claimSQL, claimArgs(c, nil), &acquired)
		s.table.queueLookUp(b, c, &found)
	})
	switch {
	case err != nil:
		return dedup.Record{}, stepError("claim", err)
	case acquired > 0:
		return dedup.Record{State: dedup.StateAcquired}, nil
	}
	return found, nil
}

// Renew implements [dedup.Store].
func (s *Store) Renew(ctx context.Context, c dedup.Claim) error {
	return s.writeAsOwner(ctx, "renew", renewSQL, claimArgs(c, nil))
}

// Complete implements [dedup.Store].
func (s *Store) Complete(ctx context.Context, c dedup.Claim, result []byte) error {
	return s.writeAsOwner(ctx, "complete", completeSQL, claimArgs(c, result))
}

// Release implements [dedup.Store].
func (s *Store) Release(ctx context.Context, c dedup.Claim) error {
	var deleted int64
	var left dedup.Record
	err := s.table.transact(ctx, func(b *pgx.Batch) {
		s.table.queueWrite(b, releaseSQL, claimArgs(c, nil), &deleted)
		s.table.queueLookUp(b, c, &left)
	})
	if err == nil && deleted == 0 && left.State != 0 {
		return dedup.ErrLeaseLost
	}
	return stepError("release", err)
}

func (s *Store) writeAsOwner(ctx context.Context, step, statement string, args pgx.NamedArgs) error {
	rows, err := s.table.write(ctx, statement, args)
	if err == nil && rows == 0 {
		return dedup.ErrLeaseLost
	}
	return stepError(step, err)
}

// DeleteExpired deletes the records that have expired, and returns how many it
// deleted, even with an error. Nothing else does, so call it every few minutes.
//
// It commits 1,000 records at a time and skips those in use, so any number of
// instances can call it at once.
func (s *Store) DeleteExpired(ctx context.Context) (int64, error) {
	const batch = 1000
	var total int64
	for {
		rows, err := s.table.write(ctx, deleteExpiredSQL, pgx.NamedArgs{"batch": batch})
		if err != nil {
			return total, stepError("delete expired", err)
		}
		if total += rows; rows < batch {
			return total, nil
		}
	}
}
