package bracesql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/brace-go/brace"
)

// A tx is a transaction of a wrapped DB. It is one call: if its statements had to pass the
// gates too, they could wait for permits whose holders wait for its connection.
type tx struct {
	driver.Tx
	begun  watch              // of BEGIN; its limited context is the one that the driver has
	cancel context.CancelFunc // ends that context
	limit  time.Duration      // the time that each statement gets, or 0 for no limit

	readOnly bool
}

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if ctx.Value(transactKey{}) != nil {
		return c.beginForTransact(ctx, opts)
	}
	t := &tx{readOnly: opts.ReadOnly}
	var limited context.Context
	w, err := c.open(ctx, func(attempt context.Context) (err error) {
		brace.Outlast(attempt, ctx)
		limited, t.cancel = context.WithCancel(ctx)
		if t.Tx, err = beginWithin(attempt, limited, t.cancel, c.link, opts); err != nil {
			t.cancel()
		}
		return err
	})
	if err != nil {
		if t.Tx != nil { // A user's policy has turned it down.
			c.link.unfit = t.Tx.Rollback() != nil || c.link.unfit
			t.cancel()
		}
		return nil, err
	}
	w.limited = limited
	t.begun, t.limit, c.tx = w, w.limit(), t
	return t, nil
}

// beginWithin begins a transaction on ctx, and calls cancel if the attempt ends first. The attempt's
// own context will not do, since drivers end a transaction when the context that began it ends.
func beginWithin(attempt, ctx context.Context, cancel func(), l *link, opts driver.TxOptions) (driver.Tx, error) {
	stop := context.AfterFunc(attempt, cancel)
	begun, err := l.begin(ctx, opts)
	switch inTime := stop(); {
	case inTime && err == nil:
		return begun, nil
	case inTime:
		return nil, err
	case err == nil:
		l.unfit = begun.Rollback() != nil || !l.survivesCancelling()
	}
	return nil, attempt.Err()
}

// limit returns the whole time that the policy gave the attempt, or 0 if it set no limit.
func (w *watch) limit() time.Duration {
	deadline, ok := w.attempt.Deadline()
	if callers, has := w.caller.Deadline(); !ok || (has && !deadline.Before(callers)) {
		return 0
	}
	return max(deadline.Sub(w.began), 1)
}

// beginForTransact begins a transaction that is an attempt of Transact's policy already.
func (c *conn) beginForTransact(ctx context.Context, opts driver.TxOptions) (_ driver.Tx, err error) {
	if c.link == nil {
		if c.link, err = c.links.borrow(ctx); err != nil {
			return nil, err
		}
	}
	t := &tx{begun: watch{conn: c, caller: ctx, limited: ctx, release: func() {}}, cancel: func() {}, readOnly: opts.ReadOnly}
	if t.Tx, err = c.link.begin(ctx, opts); err != nil {
		return nil, t.begun.failed(err)
	}
	c.tx = t
	return t, nil
}

// watch returns the watch for a statement that is run with ctx.
func (t *tx) watch(ctx context.Context) watch {
	w := watch{conn: t.begun.conn, caller: ctx, limited: ctx, attempt: t.begun.attempt, release: func() {}}
	if t.limit > 0 {
		w.limited, w.release = context.WithTimeout(ctx, t.limit)
	}
	return w
}

func (t *tx) Commit() error {
	err := t.end(t.Tx.Commit)
	if errors.Is(err, brace.ErrTimeout) {
		return fmt.Errorf("%w: %w", ErrCommitUnknown, err)
	}
	return err
}

func (t *tx) Rollback() error {
	l := t.begun.conn.link
	if t.begun.caller.Err() != nil && !l.survivesCancelling() {
		l.unfit, l.interrupted = true, true
	}
	return t.end(t.Tx.Rollback)
}

func (t *tx) end(finish func() error) error {
	t.begun.conn.tx = nil
	defer t.begun.release()
	defer t.cancel()
	if t.limit > 0 {
		defer time.AfterFunc(t.limit, t.cancel).Stop()
	}
	return t.begun.failed(finish())
}
