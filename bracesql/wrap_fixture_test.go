package bracesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

// A fakeServer is a driver whose statements take time and fail as told. The module
// integration runs a wrapped DB on real servers.
type fakeServer struct {
	mu       sync.Mutex
	faults   map[string][]error // what the next runs of a text return; "connect", "ping" and "next" are texts too
	delays   map[string]time.Duration
	log      []logged
	connects int
	open     int
}

type logged struct {
	text string
	conn int
}

func (s *fakeServer) fail(text string, errs ...error) { s.faults[text] = errs }

// ran returns the connection of each run of text.
func (s *fakeServer) ran(text string) (conns []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.log {
		if l.text == text {
			conns = append(conns, l.conn)
		}
	}
	return conns
}

func (s *fakeServer) run(ctx context.Context, conn int, text string) (err error) {
	s.mu.Lock()
	s.log = append(s.log, logged{text, conn})
	if faults := s.faults[text]; len(faults) > 0 {
		err, s.faults[text] = faults[0], faults[1:]
	}
	delay := s.delays[text]
	s.mu.Unlock()
	if delay == 0 {
		return err
	}
	select {
	case <-time.After(delay):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *fakeServer) Driver() driver.Driver { return nil }

func (s *fakeServer) Connect(ctx context.Context) (driver.Conn, error) {
	if err := s.run(ctx, 0, "connect"); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connects++
	s.open++
	return &fakeConn{server: s, id: s.connects}, nil
}

type fakeConn struct {
	driver.Conn
	server *fakeServer
	id     int
	tx     context.Context
}

func (c *fakeConn) Close() error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.server.open--
	return nil
}

func (c *fakeConn) Ping(ctx context.Context) error { return c.server.run(ctx, c.id, "ping") }
func (c *fakeConn) Commit() error                  { return c.server.run(c.tx, c.id, "commit") }
func (c *fakeConn) Rollback() error                { return c.server.run(c.tx, c.id, "rollback") }

func (c *fakeConn) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	c.tx = ctx
	return c, c.server.run(ctx, c.id, "begin")
}

func (c *fakeConn) ExecContext(ctx context.Context, text string, _ []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), c.server.run(ctx, c.id, text)
}

func (c *fakeConn) QueryContext(ctx context.Context, text string, _ []driver.NamedValue) (driver.Rows, error) {
	return &fakeRows{conn: c, ctx: ctx, left: 3}, c.server.run(ctx, c.id, text)
}

type fakeRows struct {
	conn *fakeConn
	ctx  context.Context
	left int
}

func (*fakeRows) Columns() []string { return []string{"n"} }
func (r *fakeRows) Close() error    { return r.conn.server.run(r.ctx, r.conn.id, "close") }

func (r *fakeRows) Next(dest []driver.Value) error {
	if r.left == 0 {
		return io.EOF
	}
	r.left--
	dest[0] = int64(r.left)
	return r.conn.server.run(r.ctx, r.conn.id, "next")
}

// A wrapped is a DB over a fakeServer.
type wrapped struct {
	*sql.DB
	*fakeServer
	pool *sql.DB
	d    *brace.Dependency
}

// onWrapped runs test in a bubble, with the given policies around the dependency. Nothing may be held afterwards.
func onWrapped(t *testing.T, cfg brace.Config, test func(*testing.T, wrapped), around ...brace.Policy) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &fakeServer{faults: map[string][]error{}, delays: map[string]time.Duration{}}
		w := wrapped{fakeServer: s, pool: sql.OpenDB(s), d: dependency(t, cfg)}
		w.DB = bracesql.Wrap(brace.Chain(slices.Concat(around, []brace.Policy{w.d})...), w.pool)
		defer func() {
			assert.NoError(t, w.Close())
			assert.Zero(t, s.open, "connections")
		}()
		test(t, w)
		synctest.Wait()
		assert.Zero(t, w.pool.Stats().InUse)
		assert.Zero(t, w.permits())
	})
}

// permits returns how many are held at the bulkhead and the adaptive limit together.
func (w wrapped) permits() int {
	stats := w.d.Stats()
	return stats.Bulkhead.InUse + stats.AdaptiveLimit.InUse
}

type execer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func exec(ctx context.Context, on execer, text string) error {
	_, err := on.ExecContext(ctx, text)
	return err
}

func readAll(ctx context.Context, db *sql.DB, text string) error {
	rows, err := db.QueryContext(ctx, text)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() { // Only the end matters.
	}
	return rows.Err()
}

var oneAtATime = brace.Config{Timeout: time.Second, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}}
