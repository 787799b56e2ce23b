package bracesql

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
)

// A stmt is a prepared statement of a conn. It runs on whichever link that has at the time.
type stmt struct {
	conn  *conn
	query *query
	own   driver.Stmt // on the present link; nil if the link keeps the statement, or has none yet
}

// PrepareContext asks the server about a new text, so that a wrong one fails here. database/sql
// also calls it whenever a sql.Stmt meets another conn, and that needs no call.
func (c *conn) PrepareContext(ctx context.Context, text string) (driver.Stmt, error) {
	s, inSession := &stmt{conn: c, query: c.links.queries.join(text)}, c.link != nil
	known := s.query != nil
	if known && !inSession {
		return s, nil
	}
	if !known {
		s.query = &query{text: text}
	}
	err := c.run(ctx, func(ctx context.Context) error {
		// A session's statement is its own, since it may have state, as lib/pq's COPY does.
		prepared, err := s.prepared(ctx, c.link.keepsStatements && !inSession)
		if err == nil && !known {
			s.query.inputs = prepared.NumInput()
		}
		return err
	})
	if !inSession {
		c.unlink() // The statement that follows is still the first, and may be repeated.
	}
	switch {
	case err != nil && known:
		c.links.queries.leave(s.query)
	case err != nil:
		c.links.queries.close(s.query)
	case !known:
		c.links.queries.add(s.query)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// prepared returns the driver's statement on the present link, which keeps a new one if keep is set.
func (s *stmt) prepared(ctx context.Context, keep bool) (driver.Stmt, error) {
	l := s.conn.link
	if s.own != nil {
		return s.own, nil
	}
	if kept := l.statements[s.query]; keep && kept != nil {
		return kept, nil
	}
	prepared, err := l.prepare(ctx, s.query.text)
	switch {
	case err != nil:
		return nil, err
	case !keep:
		s.own, s.conn.stmts = prepared, append(s.conn.stmts, s)
	case l.statements == nil:
		l.statements = map[*query]driver.Stmt{s.query: prepared}
	default:
		l.statements[s.query] = prepared
	}
	return prepared, nil
}

// runsAsText reports whether the statement is best left to the driver's own cache.
func (s *stmt) runsAsText(args []driver.NamedValue) bool {
	return s.own == nil && s.conn.link.cachesStatements && len(args) == s.query.inputs
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, _ error) {
	err := s.conn.run(ctx, func(ctx context.Context) (err error) {
		result, err = s.exec(ctx, s.conn.link, args)
		return err
	})
	return result, err
}

func (s *stmt) exec(ctx context.Context, l *link, args []driver.NamedValue) (driver.Result, error) {
	if s.runsAsText(args) {
		return l.exec(ctx, s.query.text, args)
	}
	prepared, err := s.prepared(ctx, l.keepsStatements)
	if err != nil {
		return nil, err
	}
	return l.execPrepared(ctx, prepared, args)
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.openRows(ctx, func(ctx context.Context) (driver.Rows, driver.Stmt, error) {
		l := s.conn.link
		if s.runsAsText(args) {
			return l.query(ctx, s.query.text, args)
		}
		prepared, err := s.prepared(ctx, l.keepsStatements)
		if err != nil {
			return nil, nil, err
		}
		rows, err := l.queryPrepared(ctx, prepared, args)
		return rows, nil, err
	})
}

// NumInput leaves the counting until the arguments have been converted, which may remove some.
func (*stmt) NumInput() int { return -1 }

func (s *stmt) Close() error {
	s.conn.links.queries.leave(s.query)
	own := s.own
	if own == nil {
		return nil
	}
	s.own = nil
	s.conn.stmts = slices.DeleteFunc(s.conn.stmts, func(other *stmt) bool { return other == s })
	return own.Close()
}

// Exec and Query are required of a driver, but database/sql never calls them on this one.

func (*stmt) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (*stmt) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }
