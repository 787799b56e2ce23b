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
// first the request's, on key and fingerprint, then the key's.
//
// The locks only make a repeat's answer prompt. It is the primary key that
// keeps two transactions from both committing.
const (
	// lockGroup is the first half of both locks. The table's OID keeps tables apart.
	lockGroup = `(@lock_group::int4 # 'brace_dedup'::regclass::oid::int4)`

	// claimInTxSQL searches the table only if the claim fails. Under SERIALIZABLE a
	// search locks an index page, and the work of unrelated keys would collide.
	claimInTxSQL = `
		WITH locks AS (
			SELECT has_request,
				CASE WHEN has_request THEN pg_try_advisory_xact_lock(` + lockGroup + `, @key_lock::int4) ELSE false END AS has_key
			FROM pg_try_advisory_xact_lock(` + lockGroup + `, @request_lock::int4) AS has_request,
				set_config('idle_in_transaction_session_timeout', @idle_ms, true)
		), claimed AS (` + insertClaim + ` FROM locks WHERE has_key` + orTakeRow + ` RETURNING id
		), found AS (` + lookUpSQL + ` AND NOT EXISTS (SELECT FROM claimed))
		SELECT CASE
			WHEN EXISTS (SELECT FROM claimed) THEN 'acquired'
			WHEN state IS NOT NULL THEN state
			WHEN has_request AND NOT has_key THEN 'contested'
			ELSE 'running' END, result, current_setting('search_path'), current_setting('role')
		FROM locks LEFT JOIN found ON true`

	// Getting the request's lock but not the key's does not prove a mismatch, since
	// a transaction that ends gives up its locks one at a time. The proof is a
	// holder of the key's lock that also has some other request's.
	otherRequestSQL = `
		SELECT EXISTS (
			SELECT FROM pg_locks
			WHERE locktype = 'advisory' AND objsubid = 2 AND classid = ` + lockGroup + `::oid
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
			GROUP BY pid HAVING count(*) > 1 AND bool_or(objid = @key_lock::int4::oid))`

	// completeInTxSQL is an UPDATE that does not search.
	completeInTxSQL = `
		INSERT INTO brace_dedup (id, fingerprint, owner, lease_end, expires_at, result)
		VALUES (@id, @fingerprint, @owner, clock_timestamp(), clock_timestamp() + @ttl::interval, @result)
		ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, result = excluded.result`

	// The work may have changed the settings that find the table and permit writing
	// to it. useOwnSettingsSQL saves the work's, and brings back the claim's for the
	// rest of the session. useWorkSettingsSQL gives the work's to the triggers that
	// it deferred until the commit.
	useOwnSettingsSQL = `
		SELECT set_config('brace.work_' || name, current_setting(name), true),
			CASE WHEN current_setting(name) <> own THEN set_config(name, own, false) END
		FROM (VALUES ('search_path', @search_path::text), ('role', @role::text)) AS settings (name, own)`

	useWorkSettingsSQL = `
		SELECT set_config('search_path', current_setting('brace.work_search_path'), true),
			set_config('role', current_setting('brace.work_role'), true)`
)

// claimIn claims c inside tx. It may find a record running that has just ended.
func (t table) claimIn(ctx context.Context, tx *claimTx, c dedup.Claim, idleTimeout time.Duration) (dedup.Record, error) {
	key, request := sha256.Sum256([]byte(c.ID)), sha256.Sum256([]byte(c.ID+c.Fingerprint))
	args := claimArgs(c, nil)
	args["lock_group"] = int32(binary.BigEndian.Uint32(key[:]))
	args["key_lock"] = int32(binary.BigEndian.Uint32(key[4:]) &^ 1) // even, so never the request's
	args["request_lock"] = int32(binary.BigEndian.Uint32(request[:]) | 1)
	args["idle_ms"] = strconv.FormatInt(idleTimeout.Milliseconds(), 10)

	var state string
	var result []byte
	err := tx.QueryRow(ctx, t.sql(claimInTxSQL), args).Scan(&state, &result, &tx.searchPath, &tx.role)
	switch {
	case hasCode(err, serializationFailure): // the record is newer than the snapshot
		return dedup.Record{State: dedup.StateRunning}, nil
	case err == nil && state == "acquired":
		// Once the work has changed its settings, the table may be out of sight.
		return dedup.Record{State: dedup.StateAcquired}, tx.connection.prepare(ctx, t.completion(c, nil))
	case state != "contested":
		return dedup.Record{State: recordStates[state], Result: result}, err
	}

	var mismatch bool
	if err := tx.QueryRow(ctx, t.sql(otherRequestSQL), args).Scan(&mismatch); err != nil || !mismatch {
		return dedup.Record{State: dedup.StateRunning}, err
	}
	// That request may itself be a mismatch, for a record that is newer than our snapshot.
	rollBack(ctx, tx)
	record := dedup.Record{State: dedup.StateMismatch}
	err = t.transact(ctx, t.lookUp(c, &record))
	return record, err
}

func (t table) completion(c dedup.Claim, result []byte) statement {
	return statement{sql: t.sql(completeInTxSQL), args: claimArgs(c, result)}
}

// completeIn adds the result to tx, without committing it.
func (t table) completeIn(ctx context.Context, tx *claimTx, c dedup.Claim, result []byte) error {
	if tx.rolledBack {
		return pgx.ErrTxClosed
	}
	return tx.connection.sendInOrder(ctx,
		statement{sql: useOwnSettingsSQL, args: pgx.NamedArgs{"search_path": tx.searchPath, "role": tx.role}},
		t.completion(c, result),
		statement{sql: useWorkSettingsSQL})
}
