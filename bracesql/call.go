package bracesql

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/neterr"
	"github.com/brace-go/brace/internal/recognize"
)

// An operation is one use of a conn's link.
type operation func(context.Context) error

// run runs op under the policy, or as a part of the transaction that is open.
func (c *conn) run(ctx context.Context, op operation) error {
	if c.tx != nil {
		w := c.tx.watch(ctx)
		defer w.release()
		return w.failed(op(w.limited))
	}
	k := c.newCall(op)
	_, err := brace.Get(ctx, c.policy, k.attempt) // Unlike Do, it fails if a fallback hides the error.
	return k.report(ctx, err)
}

// open is run for an op whose result goes on using the link. Release the watch afterwards.
func (c *conn) open(ctx context.Context, op operation) (w watch, err error) {
	if c.tx != nil {
		w = c.tx.watch(ctx)
		if err = w.failed(op(w.limited)); err != nil {
			w.release()
		}
		return w, err
	}
	k := c.newCall(op)
	k.occupies = true
	attempt, release, err := brace.Open(ctx, c.policy, k.attempt)
	return watch{conn: c, caller: ctx, limited: attempt, attempt: attempt, began: k.began, release: release}, k.report(ctx, err)
}

// A call is an operation on its way through the policy.
type call struct {
	conn     *conn
	op       operation
	session  bool // Earlier statements have run on the link, so this one can use no other.
	occupies bool

	attempts int
	// These describe the last attempt.
	cause   error // the driver's error
	marked  error // the same, for the policies
	final   bool  // It must not be repeated.
	unknown bool  // It failed, and may have taken effect.
	context context.Context
	began   time.Time
}

func (c *conn) newCall(op operation) *call { return &call{conn: c, op: op, session: c.link != nil} }

// attempt returns its own context, which a result that outlasts it needs.
func (k *call) attempt(ctx context.Context) (context.Context, error) {
	// A mark is not enough to stop a second run: Classify can replace it, and a user's policy can ignore it.
	if k.final {
		return k.context, k.marked
	}
	c := k.conn
	k.attempts++
	k.context, k.began = ctx, time.Now()
	if !k.session {
		var err error
		if c.link, err = c.links.borrow(ctx); err != nil {
			k.fail(err, verdictOfConnecting(err))
			return ctx, k.marked
		}
	}
	if k.occupies {
		brace.Occupy(ctx)
	}
	c.link.sent = false
	if err := k.op(ctx); err != nil {
		k.judge(ctx, err)
	} else {
		k.cause, k.marked, k.final = nil, nil, true
	}
	return ctx, k.marked
}

// judge decides whether an operation that has failed with err may be repeated.
func (k *call) judge(ctx context.Context, err error) {
	c := k.conn
	c.links.note(c.link, err)
	v := c.link.verdictOf(ctx, err)
	withheld := c.link.exactBadConn && errors.Is(err, driver.ErrBadConn)
	sent := c.link.sent && !withheld
	// Not even a deadlock proves that nothing was done: a procedure, or the first of several
	// statements in one text, may have committed.
	meaning := recognize.Read(err)
	safe := !sent || (meaning.Stale && !meaning.Midway) || brace.IsIdempotent(ctx)

	k.final = k.session || !safe || v.Retry == brace.NotRetryable || meaning.Kind == recognize.Answer
	k.unknown = !safe && v.Outcome == brace.Failure && (ctx.Err() != nil || lost(err) || neterr.Timeout(err))
	v.NotSent = !sent && v.Outcome == brace.Failure
	if k.final {
		v.Retry = brace.NotRetryable
	} else {
		c.unlink() // Others can use it during the pause.
	}
	k.fail(err, v)
}

func (k *call) fail(err error, v brace.Verdict) {
	if !k.session && errors.Is(err, driver.ErrBadConn) {
		err = &badConnError{err.Error()}
	}
	k.cause, k.marked = err, brace.Mark(err, v)
}

// A badConnError stands for a driver.ErrBadConn, on which the wrapped DB would send the statement again.
type badConnError struct{ text string }

func (e *badConnError) Error() string { return e.text }

// report returns the error for the caller, given the one from the policy.
//
//nolint:errorlint // Errors are compared to see whether a policy has added to one.
func (k *call) report(caller context.Context, err error) error {
	if err == nil {
		return nil
	}
	if k.attempts == 0 && k.session && caller.Err() == nil {
		k.conn.link.unfit = true // The refused statement may have been the one to end a lock or a transaction.
	}
	if l := k.conn.link; l != nil && k.attempts > 0 && caller.Err() != nil {
		l.interrupted = true
	}
	stopped, _ := err.(*brace.Error)
	untouched := err == k.marked
	onlyStopped := untouched || (stopped != nil && k.marked != nil && stopped.Err == k.marked)
	switch {
	case k.attempts == 0 && errors.Is(err, caller.Err()):
		return caller.Err()
	case onlyStopped && k.attempts == 1 && caller.Err() != nil,
		onlyStopped && recognize.Error(k.cause) == recognize.Answer:
		return k.cause
	case k.unknown:
		v := brace.VerdictOf(err) // A policy may have replaced the mark, and a Retry further out must still stop.
		v.Retry, v.NotSent = brace.NotRetryable, false
		return brace.Mark(&brace.Error{Reason: brace.ErrOutcomeUnknown, Err: err}, v)
	case untouched && errors.As(err, new(*badConnError)):
		return endedCall(err) // Only its mark says what it means.
	case untouched:
		return k.cause
	default:
		return err
	}
}

// verdictOf says what an error from work that ran on ctx means for the database's health.
func (l *link) verdictOf(ctx context.Context, err error) brace.Verdict {
	v, meaning := brace.VerdictOf(err), recognize.Read(err)
	// What neither the server nor the network reported is the driver's complaint about the statement.
	complaint := meaning.Kind == recognize.Unknown && !meaning.SQL && ctx.Err() == nil && !neterr.Transient(err)
	if complaint || meaning.Kind == recognize.Misuse || (l.interrupted && lost(err)) {
		return brace.Verdict{Outcome: brace.Neutral, Retry: brace.NotRetryable}
	}
	return v
}

// verdictOfConnecting is for an error in getting a connection, which is never an answer to the statement.
func verdictOfConnecting(err error) brace.Verdict {
	v := brace.VerdictOf(err)
	if v.Outcome != brace.Neutral {
		v.Outcome, v.NotSent = brace.Failure, true
	}
	return v
}

// lost reports whether err says that a connection broke.
func lost(err error) bool {
	return recognize.Error(err) == recognize.Lost || (neterr.Transient(err) && !neterr.Timeout(err))
}
