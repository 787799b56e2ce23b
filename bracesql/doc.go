// Package bracesql runs database/sql under a [brace.Policy].
//
// [Wrap] returns a *sql.DB that runs each statement under the policy, so that
// sqlc's generated code, sqlx and GORM need no change. [Transact] runs a whole
// transaction, and repeats it only when it is known to have been rolled back.
//
// For pgx's own interface, use Transact in contrib/bracepg.
package bracesql
