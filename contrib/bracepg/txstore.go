package bracepg

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/brace-go/brace/dedup"
)

// TxStore is a [dedup.Store] that runs the work in a transaction, found with
// [Tx], and commits the work's writes together with the record. A crash at any
// point leaves both or neither, so a repeat gets the result or runs afresh.
//
// Work that fails is rolled back, and its repeat runs again. So the work must
// have no effect outside the transaction that is unsafe to repeat.
//
// Running work holds one of the pool's connections. When none is free, a request
// waits for [dedup.Config.StoreTimeout], or until its caller leaves, and is then
// refused. Work that takes a second connection from the same pool can wait until
// its deadline.
//
// Each transaction takes two advisory locks, in the space of two 32-bit keys, so
// that a repeat is answered without blocking. A serialization failure rolls the
// work back like any other error.
type TxStore struct {
	committed   *Store // answers for every claim that has no open transaction
	isolation   pgx.TxIsoLevel
	idleTimeout time.Duration

	mu   sync.Mutex
	open map[holder]*claimTx // of the work that is running
}

type holder struct{ id, owner string }

// NewTxStore returns a TxStore that uses pool, and never closes it. It panics if
// pool is nil or cfg is invalid.
func NewTxStore(pool *pgxpool.Pool, cfg TxStoreConfig) *TxStore {
	must(cfg.Validate())
	return &TxStore{
		committed:   NewStore(pool, StoreConfig{Table: cfg.Table}),
		isolation:   cfg.isolation(),
		idleTimeout: cmp.Or(cfg.IdleTimeout, 2*time.Minute),
		open:        make(map[holder]*claimTx),
	}
}

// Migrate creates or updates the table, as [Store.Migrate] does.
func (s *TxStore) Migrate(ctx context.Context) error { return s.committed.Migrate(ctx) }

// DeleteExpired deletes expired records, as [Store.DeleteExpired] does.
func (s *TxStore) DeleteExpired(ctx context.Context) (int64, error) {
	return s.committed.DeleteExpired(ctx)
}

// Claim implements [dedup.Store].
func (s *TxStore) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	if tx := s.find(c); tx != nil {
		return tx.acquired(), nil
	}
	table, tx := s.committed.table, &claimTx{}
	var record dedup.Record
	// Nothing here is committed, so a failure leaves nothing to withdraw.
	err := dedup.BeforeClaim(ctx, func(waiting context.Context) (err error) {
		if !c.Deadline.IsZero() && time.Now().After(c.Deadline) {
			return context.DeadlineExceeded
		}
		if tx.Tx, tx.connection, err = table.begin(waiting, s.isolation); err != nil {
			return err
		}
		// A caller who leaves does not interrupt this, which would cost the connection.
		if record, err = table.claimIn(ctx, tx, c, s.idleTimeout); err != nil || record.State != dedup.StateAcquired {
			rollBack(ctx, tx)
		}
		return err
	})
	switch {
	case err != nil:
		return dedup.Record{}, stepError("claim", err)
	case record.State != dedup.StateAcquired:
		return record, nil
	}
	s.keep(c, tx)
	return tx.acquired(), nil
}

// Renew implements [dedup.Store]. An open transaction needs no renewal.
func (s *TxStore) Renew(ctx context.Context, c dedup.Claim) error {
	if s.find(c) != nil {
		return nil
	}
	return s.committed.Renew(ctx, c)
}

// Complete implements [dedup.Store]. It commits the work's transaction.
func (s *TxStore) Complete(ctx context.Context, c dedup.Claim, result []byte) error {
	tx := s.take(c)
	if tx == nil {
		return s.committed.Complete(ctx, c, result)
	}
	defer rollBack(ctx, tx)
	if err := s.committed.table.completeIn(ctx, tx, c, result); err != nil {
		return stepError("complete", err)
	}
	return stepError("commit", tx.Commit(ctx))
}

// Release implements [dedup.Store]. It rolls the work's transaction back.
func (s *TxStore) Release(ctx context.Context, c dedup.Claim) error {
	tx := s.take(c)
	if tx == nil {
		return s.committed.Release(ctx, c)
	}
	rollBack(ctx, tx)
	return nil
}

func (s *TxStore) keep(c dedup.Claim, tx *claimTx) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[holder{c.ID, c.Owner}] = tx
}

func (s *TxStore) find(c dedup.Claim) *claimTx {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[holder{c.ID, c.Owner}]
}

func (s *TxStore) take(c dedup.Claim) *claimTx {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := holder{c.ID, c.Owner}
	tx := s.open[key]
	delete(s.open, key)
	return tx
}
