package bracesql

import (
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/recognize"
)

// A watch is over work that goes on after its call has returned: rows, or a statement in a transaction.
type watch struct {
	conn    *conn
	caller  context.Context
	limited context.Context // It also ends when the work's time is up.
	attempt context.Context // of the call that a failure counts for; nil under Transact
	began   time.Time       // when that attempt did
	release func()
}

// failed tells the policy of err, which may be nil, and returns the error for the caller.
func (w *watch) failed(err error) error {
	if err == nil {
		return nil
	}
	if t := w.conn.tx; t != nil && t.readOnly && recognize.Read(err).ReadOnly() {
		return err // The caller asked for that, so it is no sign of a failover.
	}
	w.conn.links.note(w.conn.link, err)
	if w.caller.Err() != nil {
		w.conn.link.interrupted = true
		return err
	}
	v := w.conn.link.verdictOf(w.limited, err)
	if w.limited.Err() != nil && v.Outcome == brace.Failure {
		err = timedOut(err)
	}
	if w.attempt != nil {
		brace.FailResult(w.attempt, brace.Mark(err, v))
	}
	return err
}

func timedOut(err error) error {
	if errors.Is(err, context.Canceled) { // That is how a COMMIT is stopped, and not the caller's doing.
		err = nil
	}
	return &brace.Error{Reason: brace.ErrTimeout, Err: err}
}
