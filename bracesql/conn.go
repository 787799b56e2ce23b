package bracesql

import (
	"context"
	"database/sql/driver"
)

// A conn is a connection of a wrapped DB, which database/sql uses from one goroutine at a
// time. It keeps the link of its first statement until database/sql takes it back. That is at
// once for a lone statement, and later for a transaction or a sql.Conn, which so keep their session.
type conn struct {
	*connector
	link  *link   // nil between uses
	tx    *tx     // nil outside a transaction
	stmts []*stmt // those that must be closed before the link is given back
}

// CheckNamedValue takes every argument as it is. Only a real connection can convert them.
func (*conn) CheckNamedValue(*driver.NamedValue) error { return nil }

// IsValid is called whenever database/sql takes the connection back.
func (c *conn) IsValid() bool {
	c.unlink()
	return true
}

// ResetSession is here so that database/sql keeps a sql.Conn whose transaction was cancelled.
func (*conn) ResetSession(context.Context) error { return nil }

func (c *conn) Close() error {
	c.unlink()
	return nil
}

func (c *conn) unlink() {
	if c.link == nil {
		return
	}
	for _, s := range c.stmts {
		_ = s.own.Close() // The pool finds out for itself if the connection is broken.
		s.own = nil
	}
	c.links.giveBack(c.link)
	c.link, c.stmts = nil, nil
}

func (c *conn) Ping(ctx context.Context) error {
	return c.run(ctx, func(ctx context.Context) error { return c.link.ping(ctx) })
}

func (c *conn) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (result driver.Result, _ error) {
	err := c.run(ctx, func(ctx context.Context) (err error) {
		result, err = c.link.exec(ctx, text, args)
		return err
	})
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	return c.openRows(ctx, func(ctx context.Context) (driver.Rows, driver.Stmt, error) { return c.link.query(ctx, text, args) })
}

// Prepare and Begin are required of a driver, but database/sql never calls them on this one.

func (c *conn) Prepare(text string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), text)
}

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }
