package databases_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	_ "modernc.org/sqlite"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
	"github.com/brace-go/brace/integration/internal/servers"
	"github.com/brace-go/brace/internal/pgtest"
	"github.com/brace-go/brace/internal/wiretest"
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{}) // It reports each connection that is cut.
	// Nothing can stop the goroutine of GORM's cache of prepared statements.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// A server is a database server and the driver to reach it with.
type server struct {
	driver  string
	address string                            // empty for SQLite
	dsn     func(address, name string) string // of the named database, through any address
	admin   *sql.DB                           // nil for SQLite
}

func (s server) postgres() bool { return s.driver == "pgx" || s.driver == "postgres" }

func startPostgres(t testing.TB) *pgtest.Server {
	pg, err := pgtest.Start()
	if pgtest.Skippable(err) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(pg.Stop)
	return pg
}

func postgresServer(t testing.TB, pg *pgtest.Server, driver string) server {
	u, err := url.Parse(pg.URL)
	require.NoError(t, err)
	return server{driver, u.Host, func(address, name string) string {
		return strings.Replace(pg.URL, u.Host, address, 1) + "&search_path=" + name
	}, open(t, "pgx", pg.URL)}
}

// mariaDBServer connects as a user who, unlike root, cannot write to a server that only reads.
func mariaDBServer(t testing.TB) server {
	root := servers.MariaDB(t)
	cfg, err := mysql.ParseDSN(root)
	require.NoError(t, err)
	admin := open(t, "mysql", root)
	mustExec(t, admin, "CREATE USER app@localhost", "GRANT ALL ON `db%`.* TO app@localhost")
	return server{"mysql", cfg.Addr, func(address, name string) string {
		return fmt.Sprintf("app@tcp(%s)/%s?parseTime=true&multiStatements=true", address, name)
	}, admin}
}

func sqliteServer(t testing.TB) server {
	dir := t.TempDir()
	return server{driver: "sqlite", dsn: func(_, name string) string { return filepath.Join(dir, name) }}
}

// onNetworkServers runs test with pgx and lib/pq on PostgreSQL, and on MariaDB.
func onNetworkServers(t *testing.T, test func(*testing.T, server)) {
	onPostgres(t, test)
	t.Run("mysql", func(t *testing.T) { test(t, mariaDBServer(t)) })
}

func onPostgres(t *testing.T, test func(*testing.T, server)) {
	t.Run("postgres", func(t *testing.T) {
		pg := startPostgres(t)
		t.Run("pgx", func(t *testing.T) { test(t, postgresServer(t, pg, "pgx")) })
		t.Run("pq", func(t *testing.T) { test(t, postgresServer(t, pg, "postgres")) })
	})
}

func onAllServers(t *testing.T, test func(*testing.T, server)) {
	onNetworkServers(t, test)
	t.Run("sqlite", func(t *testing.T) { test(t, sqliteServer(t)) })
}

// create makes an empty database, and returns its name.
func (s server) create(t testing.TB) string {
	name := "db" + strings.ToLower(rand.Text())
	if s.admin != nil {
		mustExec(t, s.admin, "CREATE SCHEMA "+name)
	}
	return name
}

// A database has a ledger in it, and is reached through a wire that can be cut.
type database struct {
	*sql.DB         // wrapped
	pool    *sql.DB // what that wraps
	direct  *sql.DB
	d       *brace.Dependency
	wire    *wiretest.Proxy // nil for SQLite
	name    string
}

func (s server) newDatabase(t *testing.T, cfg brace.Config) database {
	db := database{d: dependency(t, cfg), name: s.create(t)}
	address := s.address
	if address != "" {
		db.wire = wiretest.Start(t, address)
		address = db.wire.Addr
	}
	db.direct, db.pool = open(t, s.driver, s.dsn(s.address, db.name)), open(t, s.driver, s.dsn(address, db.name))
	db.DB = wrap(t, db.d, db.pool)
	mustExec(t, db.direct, createLedger)
	return db
}

// The ledger has nothing unique, so a double write shows.
const createLedger = "CREATE TABLE ledger (n INT NOT NULL)"

// bind rewrites each ? for PostgreSQL.
func (s server) bind(query string) string {
	for n := 1; s.postgres() && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", fmt.Sprint("$", n), 1)
	}
	return query
}

func open(t testing.TB, driver, dsn string) *sql.DB {
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func wrap(t testing.TB, p brace.Policy, pool *sql.DB) *sql.DB {
	db := bracesql.Wrap(p, pool)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// dependency has the defaults, but for shorter pauses, and a longer timeout for a busy machine.
func dependency(t testing.TB, cfg brace.Config) *brace.Dependency {
	cfg.Name, cfg.Retry.BaseDelay = "db", time.Millisecond
	if cfg.Timeout == 0 {
		cfg.Timeout = 30 * time.Second
	}
	d, err := brace.New(cfg)
	require.NoError(t, err)
	return d
}

func mustExec(t testing.TB, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		require.NoError(t, err, statement)
	}
}

func number(t testing.TB, db *sql.DB, query string) (n int) {
	t.Helper()
	require.NoError(t, db.QueryRow(query).Scan(&n))
	return n
}
