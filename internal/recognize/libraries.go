package recognize

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
)

// An entry knows one error of a library, by its text or by its type.
type entry struct {
	text   string // the whole text of a plain error
	prefix string // or how that begins
	kind   Kind

	path string // how the import path of a type begins, so that any major version matches
	name string // of that type
	read func(err error, fields reflect.Value) Meaning
}

// libraries is the table. The errors that have a method to be known by are in byMethod.
var libraries = []entry{
	// database/sql
	{text: "sql: database is closed", kind: Misuse},
	{prefix: "sql: Scan error on column ", kind: Misuse},
	{prefix: "sql: converting argument ", kind: Misuse},
	{prefix: "sql: expected ", kind: Misuse}, // so many arguments, or destinations

	// pgx
	{name: "ScanArgError", path: "github.com/jackc/pgx", read: always(Misuse)},
	{prefix: "failed to encode args[", kind: Misuse},
	{prefix: "number of field descriptions must equal number of ", kind: Misuse},
	{text: "too many rows in result set", kind: Answer},
	{text: "conn closed", kind: Lost},

	// go-sql-driver/mysql
	{name: "MySQLError", path: "github.com/go-sql-driver/mysql", read: mysqlError},
	{text: "invalid connection", kind: Lost},

	// SQL Server and SQLite
	{name: "Error", path: "github.com/microsoft/go-mssqldb", read: sqlServerError},
	{name: "Error", path: "github.com/mattn/go-sqlite3", read: sqliteError},
	{name: "Error", path: "modernc.org/sqlite", read: sqliteError},

	// GORM
	{text: "record not found", kind: Answer},
	{text: "duplicated key not allowed", kind: Answer},
	{text: "violates foreign key constraint", kind: Answer},
	{text: "violates check constraint", kind: Answer},

	// MongoDB
	{text: "mongo: no documents in result", kind: Answer},

	// go-redis
	{prefix: "redis: all sentinels specified in configuration are unreachable", kind: Transient}, // It may wrap redis.Nil.
	{text: "redis: connection pool timeout", kind: Transient},
	{text: "redis: connection pool exhausted", kind: Transient},
	{text: "redis: client is closed", kind: Misuse},
	{prefix: "redis: can't marshal ", kind: Misuse},

	// rueidis and redigo
	{name: "RedisError", path: "github.com/redis/rueidis", read: redisError},
	{name: "Error", path: "github.com/gomodule/redigo", read: redisError},
	{text: "redigo: nil returned", kind: Answer},

	// gomemcache
	{text: "memcache: cache miss", kind: Answer},
	{text: "memcache: item not stored", kind: Answer},
	{text: "memcache: compare-and-swap conflict", kind: Conflict},

	// Clients of HTTP APIs
	{name: "InvalidParamsError", path: "github.com/aws/smithy-go", read: always(Misuse)},
	{name: "Error", path: "google.golang.org/api/googleapi", read: googleError},
	{name: "ResponseError", path: "github.com/Azure/azure-sdk-for-go/sdk/azcore", read: azureError},
	{name: "Error", path: "github.com/anthropics/anthropic-sdk-go", read: modelError},
	{name: "Error", path: "github.com/openai/openai-go", read: modelError},
	{name: "StatusError", path: "k8s.io/apimachinery", read: kubernetesError},
}

func always(kind Kind) func(error, reflect.Value) Meaning {
	return func(error, reflect.Value) Meaning { return Meaning{Kind: kind} }
}

// lookUp looks at err alone, and not at what it wraps.
//
//nolint:errorlint // errors.Is would accept one branch of a joined error
func lookUp(err error) (_ Meaning, ok bool) {
	switch t := reflect.TypeOf(err); {
	case err == sql.ErrNoRows:
		return Meaning{Kind: Answer}, true
	case err == driver.ErrBadConn, err == io.EOF:
		return Meaning{Kind: Lost}, true
	case t == plainError, t == wrappingError:
		return byText(err.Error())
	}
	if m, ok := byType(err); ok {
		return m, true
	}
	return byMethod(err)
}

// Only these types are asked for their text, which costs them nothing.
var (
	plainError    = reflect.TypeOf(errors.New(""))
	wrappingError = reflect.TypeOf(fmt.Errorf("%w", io.EOF))
)

func byText(text string) (_ Meaning, ok bool) {
	for i := range libraries {
		e := &libraries[i]
		if (e.text != "" && text == e.text) || (e.prefix != "" && strings.HasPrefix(text, e.prefix)) {
			return Meaning{Kind: e.kind}, true
		}
	}
	return Meaning{}, false
}

func byType(err error) (_ Meaning, ok bool) {
	fields := fieldsOf(err)
	if !fields.IsValid() {
		return Meaning{}, false
	}
	name, path := fields.Type().Name(), fields.Type().PkgPath()
	for i := range libraries {
		if e := &libraries[i]; e.read != nil && name == e.name && strings.HasPrefix(path, e.path) {
			return e.read(err, fields), true
		}
	}
	return Meaning{}, false
}

func byMethod(err error) (_ Meaning, ok bool) {
	switch e := err.(type) { //nolint:errorlint // the caller unwraps
	case interface{ SQLState() string }: // pgx and lib/pq
		return postgresError(e.SQLState(), fieldsOf(err)), true
	case interface{ RedisError() }: // go-redis
		return Meaning{Kind: redisReply(err.Error())}, true
	case interface{ HTTPCode() int }:
		return gaxError(err, e.HTTPCode())
	case mongoServerError:
		kind := mongoKind(e)
		return Meaning{Kind: kind}, kind != Unknown
	case interface{ Is(error) bool }:
		if e.Is(sql.ErrNoRows) {
			return Meaning{Kind: Answer}, true
		}
	}
	return grpcError(err)
}
