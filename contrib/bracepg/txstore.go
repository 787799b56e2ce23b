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
// waits for [dedup.Config.StoreTimeout] and is then refused. Work that takes a
// second connection from the same pool can wait until its deadline.
type TxStore struct {
	committed   *Store // answers for every claim that has no open transaction
	isolation   pgx.TxIsoLevel
	idleTimeout time.Duration

	mu   sync.Mutex
	open map[holder]pgx.Tx // of the work that is running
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
		open:        make(map[holder]pgx.Tx),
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
		return acquired(tx), nil
	}
	table := s.committed.table
	tx, err := table.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: s.isolation})
	if err != nil {
		return dedup.Record{}, stepError("claim", err)
	}
	record, err := table.claimIn(ctx, tx, c, s.idleTimeout)
	if err == nil && record.State == dedup.StateAcquired {
		s.keep(c, tx)
		return acquired(tx), nil
	}
	rollBack(ctx, tx)
	if err != nil {
		return dedup.Record{}, stepError("claim", err)
	}
	return record, nil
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
	if _, err := tx.Exec(ctx, s.committed.table.sql(completeInTxSQL), claimArgs(c, result)); err != nil {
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

// rollBack cannot fail: after an error pgx closes the connection, which rolls back too.
func rollBack(ctx context.Context, tx pgx.Tx) { _ = tx.Rollback(ctx) }

func acquired(tx pgx.Tx) dedup.Record {
	return dedup.Record{State: dedup.StateAcquired, WithTx: workTx{tx}.addTo}
}

func (s *TxStore) keep(c dedup.Claim, tx pgx.Tx) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[holder{c.ID, c.Owner}] = tx
}

func (s *TxStore) find(c dedup.Claim) pgx.Tx {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[holder{c.ID, c.Owner}]
}

func (s *TxStore) take(c dedup.Claim) pgx.Tx {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := holder{c.ID, c.Owner}
	tx := s.open[key]
	delete(s.open, key)
	return tx
}
