// Package bracesql runs database/sql transactions under a [brace.Policy], and
// repeats one only when it is known to have been rolled back.
//
// A single query needs no adapter: the policies already know that
// [database/sql.ErrNoRows] or a violated constraint is an answer, not a failure.
// For pgx's own interface, use Transact in contrib/bracepg.
package bracesql
