package bracepg_test

import (
	"context"
	"database/sql"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
	"github.com/brace-go/brace/contrib/bracepg"
	"github.com/brace-go/brace/internal/wiretest"
)

// A session is what the tests need of a pool or a transaction, on any driver.
type session struct {
	exec   func(ctx context.Context, query string) error
	number func(ctx context.Context, query string) (int, error)
	commit func(ctx context.Context) error // nil for a pool
}

func pgxSession(q interface {
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
},
) session {
	return session{
		exec: func(ctx context.Context, query string) error {
			rows, _ := q.Query(ctx, query)
			rows.Close()
			return rows.Err()
		},
		number: func(ctx context.Context, query string) (n int, err error) {
			err = q.QueryRow(ctx, query).Scan(&n)
			return n, err
		},
	}
}

func sqlSession(q interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
},
) session {
	return session{
		exec: func(ctx context.Context, query string) error {
			_, err := q.ExecContext(ctx, query)
			return err
		},
		number: func(ctx context.Context, query string) (n int, err error) {
			err = q.QueryRowContext(ctx, query).Scan(&n)
			return n, err
		},
	}
}

type txFunc func(context.Context, session) error

// A driverClient reaches a database of its own through a wire that can be cut.
type driverClient struct {
	session
	db       database // connects directly
	wire     *wiretest.Proxy
	begin    func(context.Context, brace.Policy, txFunc) error
	inUse    func() int
	fnCalled atomic.Int32
}

// transact runs fn in a serializable transaction.
func (c *driverClient) transact(ctx context.Context, p brace.Policy, fn txFunc) error {
	return c.begin(ctx, p, func(ctx context.Context, tx session) error {
		c.fnCalled.Add(1)
		return fn(ctx, tx)
	})
}

func (c *driverClient) runs() int { return int(c.fnCalled.Load()) }

func (c *driverClient) usePgx(t *testing.T, url string) {
	pool := newPool(t, url+"&pool_max_conns=20")
	c.session = pgxSession(pool)
	c.inUse = func() int { return int(pool.Stat().AcquiredConns()) }
	c.begin = func(ctx context.Context, p brace.Policy, fn txFunc) error {
		return bracepg.Transact(ctx, p, pool, pgx.TxOptions{IsoLevel: pgx.Serializable}, func(ctx context.Context, tx pgx.Tx) error {
			s := pgxSession(tx)
			s.commit = tx.Commit
			return fn(ctx, s)
		})
	}
}

func (c *driverClient) useSQL(t *testing.T, driver, url string) {
	db, err := sql.Open(driver, url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(20)
	c.session = sqlSession(db)
	c.inUse = func() int { return db.Stats().InUse }
	c.begin = func(ctx context.Context, p brace.Policy, fn txFunc) error {
		return bracesql.Transact(ctx, p, db, &sql.TxOptions{Isolation: sql.LevelSerializable}, func(ctx context.Context, tx *sql.Tx) error {
			s := sqlSession(tx)
			s.commit = func(context.Context) error { return tx.Commit() }
			return fn(ctx, s)
		})
	}
}

// onEachDriver runs test with pgx, pgx under database/sql, and lib/pq.
func onEachDriver(t *testing.T, test func(*testing.T, *driverClient)) {
	for name, connect := range map[string]func(*driverClient, *testing.T, string){
		"pgx":        (*driverClient).usePgx,
		"pgx stdlib": func(c *driverClient, t *testing.T, url string) { c.useSQL(t, "pgx", url) },
		"pq":         func(c *driverClient, t *testing.T, url string) { c.useSQL(t, "postgres", url) },
	} {
		t.Run(name, func(t *testing.T) {
			c := &driverClient{db: newDatabase(t)}
			address, err := url.Parse(c.db.url)
			require.NoError(t, err)
			c.wire = wiretest.Start(t, address.Host)
			address.Host = c.wire.Addr
			connect(c, t, address.String())
			test(t, c)
			require.Eventually(t, func() bool { return c.inUse() == 0 }, 20*time.Second, 5*time.Millisecond, "a connection was not given back")
		})
	}
}

func newDependency(t *testing.T, cfg brace.Config) *brace.Dependency {
	t.Helper()
	cfg.Name = "postgres"
	d, err := brace.New(cfg)
	require.NoError(t, err)
	return d
}
