package bracepg

// Statements use clock_timestamp(), because now() stands still in a transaction.
// A row past expires_at counts as absent, whether or not it has been deleted.
const (
	live = `id = @id AND expires_at > clock_timestamp()`

	claimable = `(
		r.expires_at <= clock_timestamp()
		OR r.fingerprint = @fingerprint AND r.result IS NULL
			AND (r.owner = @owner OR @take_over AND r.lease_end <= clock_timestamp()))`

	insertClaim = `
		INSERT INTO brace_dedup AS r (id, fingerprint, owner, lease_end, expires_at)
		SELECT @id::text, @fingerprint::text, @owner::text,
			clock_timestamp() + @lease::interval, clock_timestamp() + @lease::interval + @ttl::interval`

	orTakeRow = `
		ON CONFLICT (id) DO UPDATE
		SET fingerprint = excluded.fingerprint, owner = excluded.owner,
			lease_end = excluded.lease_end, expires_at = excluded.expires_at, result = NULL
		WHERE ` + claimable

	// claimSQL looks first, because ON CONFLICT locks even a row that it leaves
	// alone, and each repeat would then wait for the disk to commit that.
	claimSQL = insertClaim + `
		WHERE NOT EXISTS (SELECT FROM brace_dedup r WHERE id = @id AND NOT ` + claimable + `)` + orTakeRow

	// lockOwnerSQL makes a release wait for its owner's claim, which it could not
	// see while that claim was still committing.
	lockOwnerSQL = `SELECT pg_advisory_xact_lock(hashtextextended(@owner, 0))`

	// abortIfLateSQL raises an error by a cast that fails, since SQL has no RAISE.
	abortIfLateSQL = `
		SELECT ('the claim is past its deadline at ' || clock_timestamp()::text)::int4
		WHERE clock_timestamp() > @deadline::timestamptz`

	// lookUpSQL says what stands in the way of a claim that failed.
	lookUpSQL = `
		SELECT CASE
			WHEN fingerprint <> @fingerprint THEN 'mismatch'
			WHEN result IS NOT NULL THEN 'done'
			WHEN lease_end <= clock_timestamp() AND NOT @take_over THEN 'abandoned'
			ELSE 'running' END AS state,
			CASE WHEN fingerprint = @fingerprint THEN result END AS result
		FROM brace_dedup WHERE ` + live

	renewSQL = `
		UPDATE brace_dedup
		SET lease_end = clock_timestamp() + @lease::interval,
			expires_at = clock_timestamp() + @lease::interval + @ttl::interval
		WHERE owner = @owner AND result IS NULL AND ` + live

	completeSQL = `
		UPDATE brace_dedup
		SET result = coalesce(result, @result),
			expires_at = CASE WHEN result IS NULL THEN clock_timestamp() + @ttl::interval ELSE expires_at END
		WHERE owner = @owner AND ` + live

	releaseSQL = `DELETE FROM brace_dedup WHERE id = @id AND owner = @owner AND result IS NULL`

	// The index serves now(), and would not serve clock_timestamp().
	deleteExpiredSQL = `
		DELETE FROM brace_dedup WHERE id = ANY (ARRAY(
			SELECT id FROM brace_dedup WHERE expires_at <= now()
			ORDER BY expires_at LIMIT @batch FOR UPDATE SKIP LOCKED))`
)
