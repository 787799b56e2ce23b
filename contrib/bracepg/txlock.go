package bracepg

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/brace-go/brace/dedup"
)

// A record that is not committed cannot be seen, and an INSERT that meets it
// waits. So its transaction also holds two advisory locks, which answer at once:
// one on the key with the request's fingerprint, then one on the key alone.
//
// The locks only make a repeat's answer prompt. It is the primary key that
// keeps two transactions from both committing.
const (
	// lockGroup is the first half of both locks. The table's OID keeps tables apart.
	lockGroup = `(@group::int4 # 'brace_dedup'::regclass::oid::int4)`

	tryLocksSQL = `
		SELECT set_config('idle_in_transaction_session_timeout', @idle_ms, true), request,
			CASE WHEN request THEN pg_try_advisory_xact_lock(` + lockGroup + `, @key::int4) ELSE false END
		FROM pg_try_advisory_xact_lock(` + lockGroup + `, @request::int4) AS request`

	// Getting the request's lock but not the key's does not prove a mismatch, since
	// a transaction that ends gives up its locks one at a time. The proof is a
	// holder of the key's lock that also has some other request's.
	otherRequestSQL = `
		SELECT EXISTS (
			SELECT FROM pg_locks
			WHERE locktype = 'advisory' AND objsubid = 2 AND classid = ` + lockGroup + `::oid
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
			GROUP BY pid HAVING count(*) > 1 AND bool_or(objid = @key::int4::oid))`
)

// lock returns StateAcquired if tx now holds both locks for c, and otherwise
// what the locks say of their holder.
func (t table) lock(ctx context.Context, tx pgx.Tx, c dedup.Claim, idleTimeout time.Duration) (dedup.State, error) {
	key, request := sha256.Sum256([]byte(c.ID)), sha256.Sum256([]byte(c.ID+c.Fingerprint))
	args := pgx.NamedArgs{
		"group":   int32(binary.BigEndian.Uint32(key[:])),
		"key":     int32(binary.BigEndian.Uint32(key[4:]) &^ 1), // even, so never the same as request
		"request": int32(binary.BigEndian.Uint32(request[:]) | 1),
		"idle_ms": strconv.FormatInt(idleTimeout.Milliseconds(), 10),
	}
	var hasRequest, hasKey, mismatch bool
	err := tx.QueryRow(ctx, t.sql(tryLocksSQL), args).Scan(nil, &hasRequest, &hasKey)
	if err == nil && hasRequest && !hasKey {
		err = tx.QueryRow(ctx, t.sql(otherRequestSQL), args).Scan(&mismatch)
	}
	switch {
	case hasKey:
		return dedup.StateAcquired, err
	case mismatch:
		return dedup.StateMismatch, err
	}
	return dedup.StateRunning, err
}
