// Package bracepg keeps idempotency records in PostgreSQL, through pgx v5.
//
// [TxStore] is for work whose effects are writes to the same database. It
// commits them together with the record, so each key takes effect exactly once,
// and a request cut short by a crash is simply run again.
//
// [Store] is for work with effects elsewhere, such as a call to a bank. It
// commits a claim first, so each key runs at most once, and a request cut short
// by a crash is answered with [dedup.ErrOutcomeUnknown].
//
// With either, call Migrate when the service starts, and DeleteExpired every
// few minutes. Both work through PgBouncer in transaction mode with a default
// pool: they detect a pooler, and then prepare no statements.
package bracepg
