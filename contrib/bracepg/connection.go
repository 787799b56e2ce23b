package bracepg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// connection is a pgx connection, and what has been learned of its other end.
type connection struct {
	conn *pgx.Conn
	// mode is the pool's own, unless that cannot work through a pooler.
	mode pgx.QueryExecMode
	// pooled means that a pooler such as PgBouncer may give each transaction another
	// server process, where the statements that pgx has prepared do not exist.
	pooled bool

	serverTime time.Time // the server's clock, read just before heardAt
	heardAt    time.Time
}

const connectionKey = "github.com/brace-go/brace/contrib/bracepg"

// connectionOf costs a round trip the first time that it meets conn.
func connectionOf(ctx context.Context, conn *pgx.Conn) (*connection, error) {
	data := conn.PgConn().CustomData()
	if c, ok := data[connectionKey].(*connection); ok {
		return c, nil
	}
	cfg := conn.Config()
	c := &connection{conn: conn, mode: cfg.DefaultQueryExecMode}
	if err := c.askServer(ctx); err != nil {
		return nil, err
	}
	if c.pooled && c.mode == pgx.QueryExecModeCacheStatement {
		// Both modes convert arguments as the default does, and name no statement.
		c.mode = pgx.QueryExecModeCacheDescribe
		if cfg.DescriptionCacheCapacity == 0 {
			c.mode = pgx.QueryExecModeDescribeExec
		}
	}
	data[connectionKey] = c
	return c, nil
}

// askServer reads the server's clock. It also detects a pooler, which has to
// make up the process ID that it gives a client on connecting.
func (c *connection) askServer(ctx context.Context) error {
	var pid uint32
	var now time.Time
	err := c.sendUnprepared(ctx, statement{
		sql:  "SELECT pg_backend_pid(), clock_timestamp()",
		read: scanInto(&pid, &now),
	})
	if err == nil {
		c.serverTime, c.heardAt, c.pooled = now, time.Now(), pid != c.conn.PgConn().PID()
	}
	return err
}

// toServerTime errs early, by the time that the reading took to arrive.
func (c *connection) toServerTime(t time.Time) time.Time { return c.serverTime.Add(t.Sub(c.heardAt)) }

// statement is one of a batch.
type statement struct {
	sql  string
	args pgx.NamedArgs
	read func(pgx.Rows) error // optional
}

// scanInto reads a statement's only row. It leaves dest alone if there is none.
func scanInto(dest ...any) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		if rows.Next() {
			return rows.Scan(dest...)
		}
		return nil
	}
}

func (s statement) finish(rows pgx.Rows) error {
	defer rows.Close()
	if s.read != nil {
		if err := s.read(rows); err != nil {
			return err
		}
	}
	rows.Close()
	return rows.Err()
}

// send runs statements in one round trip.
func (c *connection) send(ctx context.Context, statements ...statement) error {
	if c.pooled {
		return c.sendUnprepared(ctx, statements...)
	}
	return c.sendBatch(ctx, statements)
}

// sendInOrder is send for a statement that the server cannot parse until those
// before it have run. That statement must have been given to prepare.
func (c *connection) sendInOrder(ctx context.Context, statements ...statement) error {
	if c.mode == pgx.QueryExecModeCacheStatement {
		return c.sendBatch(ctx, statements)
	}
	return c.sendUnprepared(ctx, statements...)
}

// prepare readies s for sendInOrder. It costs at most one round trip for each connection.
func (c *connection) prepare(ctx context.Context, s statement) error {
	if c.mode != pgx.QueryExecModeCacheStatement {
		return nil
	}
	sql, _, err := s.args.RewriteQuery(ctx, c.conn, s.sql, nil)
	if err == nil {
		_, err = c.conn.Prepare(ctx, sql, sql)
	}
	return err
}

func (c *connection) sendBatch(ctx context.Context, statements []statement) error {
	var batch pgx.Batch
	for _, s := range statements {
		batch.Queue(s.sql, s.args).Query(s.finish)
	}
	return c.conn.SendBatch(ctx, &batch).Close()
}

// sendUnprepared has the server parse each statement after it has run the one
// before. A [pgx.Batch] cannot be told to do that: it follows the pool's mode.
func (c *connection) sendUnprepared(ctx context.Context, statements ...statement) error {
	if c.mode == pgx.QueryExecModeExec || c.mode == pgx.QueryExecModeSimpleProtocol {
		return c.sendBatch(ctx, statements)
	}
	var batch pgconn.Batch
	var params pgx.ExtendedQueryBuilder
	for _, s := range statements {
		sql, args, err := s.args.RewriteQuery(ctx, c.conn, s.sql, nil)
		if err != nil {
			return err
		}
		if err := params.Build(c.conn.TypeMap(), nil, args); err != nil {
			return err
		}
		batch.ExecParams(sql, params.ParamValues, nil, params.ParamFormats, binaryResults)
	}
	results := c.conn.PgConn().ExecBatch(ctx, &batch)
	defer results.Close()
	for i := 0; results.NextResult(); i++ {
		if err := statements[i].finish(pgx.RowsFromResultReader(c.conn.TypeMap(), results.ResultReader())); err != nil {
			return err
		}
	}
	return results.Close()
}

var binaryResults = []int16{pgx.BinaryFormatCode}
