package bracesql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/validate"
)

const check validate.Package = "bracesql"

// maxIdleFronts is how many of its own connections a wrapped DB keeps for reuse. They hold nothing.
const maxIdleFronts = 100

// Wrap returns a DB that runs each statement under p, on a connection from pool.
// Closing it closes pool. Wrap panics if p or pool is nil.
//
// Set the size and lifetimes of connections on pool, and read Stats there: the
// returned DB has no connections of its own. Use pool also for what p should not
// bound, such as a migration, and for [sql.Conn.Raw].
//
// An attempt covers the wait for a connection, the statement, and the reading of its
// rows, which hold its permits until they are closed. A statement is repeated only if
// it certainly had no effect, or if it is [brace.Idempotent]. Its text is never parsed,
// so that goes for a SELECT too. It had no effect if it was not sent, or met a server
// that only reads or a cached plan that is out of date; the pool's connections are
// then replaced. MySQL can turn read-only halfway through a procedure, so there the
// connections are replaced but the statement fails. After a timeout or a broken
// connection, the error matches [brace.ErrOutcomeUnknown]. An error that p did not
// act on is the driver's own.
//
// A transaction is one call, which holds its permits from BEGIN to its end. Each
// statement in it gets as much time as the attempt to begin had, and none is repeated.
// To repeat the whole of it, use [Transact].
//
// A [sql.Conn] takes its connection at its first statement. The later ones also run
// under p, and are never repeated.
//
// A statement that is run on the DB beside open rows or an open transaction needs
// a permit of its own, as it needs a connection. The timeout stops only what the driver
// lets a context stop: not MySQL's COMMIT, nor lib/pq's wait for a server that is silent.
func Wrap(p brace.Policy, pool *sql.DB) *sql.DB {
	validate.Must(errors.Join(
		check.Want(p != nil, "Wrap's policy", "nil", "a Policy"),
		check.Want(pool != nil, "Wrap's pool", "nil", "an open *sql.DB"),
	))
	db := sql.OpenDB(&connector{policy: p, links: newLinks(pool)})
	db.SetMaxIdleConns(maxIdleFronts)
	return db
}

// A connector is the driver of a wrapped DB. database/sql waits for its pool where no driver
// can see it. So these connections cost nothing and never run out, and each statement
// borrows a real one inside its attempt.
type connector struct {
	policy brace.Policy
	links  *links
}

func (c *connector) Connect(context.Context) (driver.Conn, error) { return &conn{connector: c}, nil }

// Driver returns the real one, by whose type some libraries choose their dialect.
func (c *connector) Driver() driver.Driver { return c.links.pool.Driver() }

func (c *connector) Close() error { return c.links.pool.Close() }
