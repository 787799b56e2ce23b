package bracepg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace/dedup"
)

// Store is a [dedup.Store] that commits a claim before the work starts, and the
// result after it. Each step is one round trip, no connection is held while the
// work runs, and leases run on PostgreSQL's clock. Renewing a lease needs a
// connection, so give the Store its own pool if your queries can fill theirs.
//
// A key runs at most once only while PostgreSQL keeps its record, so leave
// fsync and synchronous_commit on. Failover to an asynchronous replica can lose
// records.
type Store struct {
	table table
}

// NewStore returns a Store that uses pool, and never closes it. It panics if
// pool is nil or cfg is invalid.
func NewStore(pool *pgxpool.Pool, cfg StoreConfig) *Store {
	must(cfg.Validate())
	return &Store{newTable(pool, cfg.Table)}
}

// clockMaxAge is how long a reading of the server's clock is trusted not to drift.
const clockMaxAge = time.Minute

// Claim implements [dedup.Store].
func (s *Store) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	record, err := s.claim(ctx, c, clockMaxAge)
	if hasCode(err, invalidText) && time.Now().Before(c.Deadline) {
		record, err = s.claim(ctx, c, 0) // it was not late, so the reading was wrong
	}
	if err != nil {
		return dedup.Record{}, stepError("claim", err)
	}
	return record, nil
}

func (s *Store) claim(ctx context.Context, c dedup.Claim, maxAge time.Duration) (dedup.Record, error) {
	var conn *connection
	var release func()
	if err := dedup.BeforeClaim(ctx, func(ctx context.Context) (err error) {
		conn, release, err = s.table.acquire(ctx)
		return err
	}); err != nil {
		return dedup.Record{}, err
	}
	defer release()
	if time.Since(conn.heardAt) >= maxAge {
		if err := conn.askServer(ctx); err != nil {
			return dedup.Record{}, err
		}
	}

	var acquired int64
	found := dedup.Record{State: dedup.StateRunning} // stands if the record goes between the two statements
	args := claimArgs(c, nil)
	statements := []statement{{sql: lockOwnerSQL, args: args}, s.table.write(claimSQL, args, &acquired), s.table.lookUp(c, &found)}
	if !c.Deadline.IsZero() {
		// It goes last, because any statement before it can be held up by a lock.
		statements = append(statements, statement{sql: abortIfLateSQL, args: pgx.NamedArgs{"deadline": conn.toServerTime(c.Deadline)}})
	}
	err := conn.send(ctx, inTransaction(statements)...)
	if acquired > 0 {
		found = dedup.Record{State: dedup.StateAcquired}
	}
	return found, err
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
	args := claimArgs(c, nil)
	err := s.table.transact(ctx,
		statement{sql: lockOwnerSQL, args: args}, s.table.write(releaseSQL, args, &deleted), s.table.lookUp(c, &left))
	if err == nil && deleted == 0 && left.State != 0 {
		return dedup.ErrLeaseLost
	}
	return stepError("release", err)
}

func (s *Store) writeAsOwner(ctx context.Context, step, sql string, args pgx.NamedArgs) error {
	var rows int64
	err := s.table.transact(ctx, s.table.write(sql, args, &rows))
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
		var rows int64
		err := s.table.transact(ctx, s.table.write(deleteExpiredSQL, pgx.NamedArgs{"batch": batch}, &rows))
		if err != nil {
			return total, stepError("delete expired", err)
		}
		if total += rows; rows < batch {
			return total, nil
		}
	}
}
