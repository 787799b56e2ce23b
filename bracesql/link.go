package bracesql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"
)

// A link is a real connection. It calls the driver as database/sql would, but only once:
// a sql.DB sends a statement again whenever a driver returns driver.ErrBadConn.
type link struct {
	conn driver.Conn
	traits
	listed bool // It is in the table of links.

	// These two are written under the table's lock.
	lease    *sql.Conn // nil while it is in the pool
	returned time.Time // when it last went there

	place         places // in the line, while it is borrowed
	epoch, breaks uint64 // those of the table, when the link was new and when it was last seen alive
	unfit         bool   // It is to be closed when it is given back.
	interrupted   bool   // Its borrower has cancelled work on it, for which drivers close a connection.
	sent          bool   // The running attempt has given the driver its statement to run.

	statements map[*query]driver.Stmt // those that stay on it in the pool
	swept      uint64                 // how many queries had been closed when it last looked for theirs
}

func (l *link) ping(ctx context.Context) error {
	if pinger, ok := l.conn.(driver.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return nil
}

func (l *link) prepare(ctx context.Context, text string) (driver.Stmt, error) {
	if preparer, ok := l.conn.(driver.ConnPrepareContext); ok {
		return preparer.PrepareContext(ctx, text)
	}
	return l.conn.Prepare(text)
}

// closeAbandoned closes the kept statements whose sql.Stmt has been closed since.
func (l *link) closeAbandoned() {
	for q, s := range l.statements {
		if q.closed.Load() {
			delete(l.statements, q)
			l.unfit = s.Close() != nil || l.unfit
		}
	}
}

func (l *link) begin(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	switch beginner, ok := l.conn.(driver.ConnBeginTx); {
	case ok:
		return beginner.BeginTx(ctx, opts)
	case opts != driver.TxOptions{}:
		return nil, errors.New("bracesql: the driver supports neither isolation levels nor read-only transactions")
	default:
		return l.conn.Begin() //nolint:staticcheck // It is all that an old driver has.
	}
}

// survivesCancelling reports whether the driver can tell if a connection is still
// good after the context of its transaction has ended.
func (l *link) survivesCancelling() bool {
	_, resets := l.conn.(driver.SessionResetter)
	_, validates := l.conn.(driver.Validator)
	return resets && validates
}

func (l *link) exec(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	if execer, ok := l.conn.(driver.ExecerContext); ok {
		result, err := sendText(ctx, l, execer.ExecContext, text, args)
		if err != driver.ErrSkip { //nolint:errorlint // database/sql compares it so too.
			return result, err
		}
	}
	s, err := l.prepare(ctx, text)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return l.execPrepared(ctx, s, args)
}

// query may also return a statement, which is to be closed after the rows.
func (l *link) query(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, driver.Stmt, error) {
	if queryer, ok := l.conn.(driver.QueryerContext); ok {
		rows, err := sendText(ctx, l, queryer.QueryContext, text, args)
		if err != driver.ErrSkip { //nolint:errorlint // database/sql compares it so too.
			return rows, nil, err
		}
	}
	s, err := l.prepare(ctx, text)
	if err != nil {
		return nil, nil, err
	}
	rows, err := l.queryPrepared(ctx, s, args)
	if err != nil {
		_ = s.Close()
		return nil, nil, err
	}
	return rows, s, nil
}

func sendText[T any](ctx context.Context, l *link, send func(context.Context, string, []driver.NamedValue) (T, error),
	text string, args []driver.NamedValue,
) (v T, err error) {
	if args, err = convertArgs(l.conn, nil, args); err != nil {
		return v, err
	}
	v, err = send(ctx, text, args)
	l.sent = err != driver.ErrSkip //nolint:errorlint // database/sql compares it so too.
	return v, err
}

func (l *link) execPrepared(ctx context.Context, s driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
	args, err := convertArgs(l.conn, s, args)
	if err != nil {
		return nil, err
	}
	l.sent = true
	if execer, ok := s.(driver.StmtExecContext); ok {
		return execer.ExecContext(ctx, args)
	}
	return withoutContext(ctx, s.Exec, args) //nolint:staticcheck // It is all that an old driver has.
}

func (l *link) queryPrepared(ctx context.Context, s driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	args, err := convertArgs(l.conn, s, args)
	if err != nil {
		return nil, err
	}
	l.sent = true
	if queryer, ok := s.(driver.StmtQueryContext); ok {
		return queryer.QueryContext(ctx, args)
	}
	return withoutContext(ctx, s.Query, args) //nolint:staticcheck // It is all that an old driver has.
}

func withoutContext[T any](ctx context.Context, send func([]driver.Value) (T, error), args []driver.NamedValue) (zero T, _ error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return zero, errors.New("bracesql: the driver does not support named arguments")
		}
		values[i] = arg.Value
	}
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	return send(values)
}
