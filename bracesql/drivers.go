package bracesql

import (
	"reflect"
	"strings"
)

// traits are what is known of a driver. The zero value is safe for any.
type traits struct {
	postgres bool
	// exactBadConn says that driver.ErrBadConn proves a statement had no effect. Every driver
	// promises that, but lib/pq and pgx also return it when a reply is lost.
	exactBadConn bool
	// checksIdle says that the driver finds out by itself whether an idle connection is alive.
	checksIdle bool
	// keepsStatements says that closing a connection frees its prepared statements, so they
	// may stay on it in the pool. SQLite's would keep its file open.
	keepsStatements bool
	// cachesStatements says that the driver prepares and keeps every statement by itself.
	cachesStatements bool
}

// traitsOf takes the type of a driver or of its connection, which may be nil.
func traitsOf(t reflect.Type) traits {
	if t == nil {
		return traits{}
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch path := t.PkgPath(); {
	case path == "github.com/go-sql-driver/mysql":
		return traits{exactBadConn: true, checksIdle: true, keepsStatements: true}
	case path == "github.com/lib/pq":
		return traits{postgres: true, keepsStatements: true}
	case strings.HasPrefix(path, "github.com/jackc/pgx/"):
		return traits{postgres: true, checksIdle: true, cachesStatements: true}
	default:
		return traits{}
	}
}
