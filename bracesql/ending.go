package bracesql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/recognize"
)

// An ending is how one transaction ended.
type ending struct {
	err   error // marked for the policies; nil if it was committed
	final bool  // it was committed, or may have been
	own   error // the application's own error, as fn returned it
}

// report returns the error for the caller, given the one from the policy.
func (e ending) report(err error) error {
	switch {
	case err == nil:
		return nil
	case e.own != nil && err == e.err && !brace.NotSent(e.own): //nolint:errorlint // only if no policy added to it
		return e.own
	case e.final && e.err != nil:
		// A policy may have replaced the error or its mark, and a Retry further out must still stop.
		if !errors.Is(err, ErrCommitUnknown) {
			err = fmt.Errorf("%w (%w)", err, e.err)
		}
		v := brace.VerdictOf(err)
		v.Retry, v.NotSent = brace.NotRetryable, false
		return brace.Mark(err, v)
	default:
		return endedCall(err)
	}
}

// endedCall makes an error that says NotSent a [brace.Error]. A policy around the caller would
// otherwise take the mark for its own function's, which may have sent something first.
func endedCall(err error) error {
	if brace.NotSent(err) && !errors.As(err, new(*brace.Error)) {
		return &brace.Error{Reason: err}
	}
	return err
}

func notBegun(err error) ending {
	v := brace.VerdictOf(err)
	v.NotSent = true
	return ending{err: brace.Mark(err, v)}
}

// rolledBack judges an error from fn. The result of the rollback is evidence: a
// network error beside a rollback that worked came from some other connection.
func rolledBack(ctx context.Context, err, rollbackErr error) ending {
	reply := recognize.SQLReply(err)
	kind := reply.Kind
	switch mark := brace.VerdictOf(err); {
	case mark.GaveUp || mark.Refused(): // from a call nested in fn
		return ownError(err, rollbackErr)
	case kind == recognize.Conflict && mark.Retry != brace.NotRetryable:
		return conflict(err)
	case recognize.Error(err) == recognize.Answer: // left unmarked, so that RetryIf can ask for a retry
		return ending{err: err}
	case kind == recognize.Answer: // joined with an error of the application's
		return ownError(err, rollbackErr)
	case ctx.Err() != nil: // the policies know whose doing that is
		return ending{err: err}
	case !reply.SQL && !connectionLost(err, rollbackErr):
		return ownError(err, rollbackErr)
	case errors.Is(rollbackErr, sql.ErrTxDone): // the error may be from a COMMIT of fn's own
		return unknown(err)
	default:
		return ending{err: err}
	}
}

// committed judges the result of COMMIT. Only a refusal by the server proves a
// rollback: drivers call errors safe to retry even after they have sent COMMIT.
func committed(ctx context.Context, err error) ending {
	switch kind := recognize.SQLReply(err).Kind; {
	case err == nil:
		return ending{final: true}
	case kind == recognize.Conflict:
		return conflict(err)
	case kind == recognize.Answer:
		return ending{err: err}
	case alreadyAborted(err):
		return ownError(err, nil)
	case !errors.Is(err, sql.ErrTxDone):
		return unknown(err)
	case ctx.Err() != nil:
		return ending{err: ctx.Err()} // database/sql has just rolled back for that reason
	default:
		return ending{err: brace.Permanent(fmt.Errorf("fn must leave it to Transact to commit or roll back: %w", err))}
	}
}

func conflict(err error) ending {
	return ending{err: brace.Mark(err, brace.Verdict{Outcome: brace.Success, Retry: brace.Retryable, Conflict: true})}
}

func unknown(err error) ending {
	return ending{err: brace.NoRetry(fmt.Errorf("%w: %w", ErrCommitUnknown, err)), final: true}
}

// ownError keeps what a mark says about trying again. What it says about health
// is about some other dependency.
func ownError(err, rollbackErr error) ending {
	mark := brace.VerdictOf(marksOnlyError{err})
	v := brace.Verdict{Outcome: brace.Success, Retry: brace.NotRetryable}
	if mark.Retry == brace.Retryable && !mark.GaveUp && !mark.Refused() {
		v.Retry, v.RetryAfter, v.Conflict = brace.Retryable, mark.RetryAfter, mark.Conflict
	}
	if rollbackErr != nil {
		v.Outcome = brace.Neutral
	}
	return ending{err: brace.Mark(err, v), own: err}
}

// marksOnlyError lets [brace.VerdictOf] find a mark, and nothing else. Its blank
// SQLSTATE keeps some other client's error from being recognised as one to retry.
type marksOnlyError struct{ error }

func (m marksOnlyError) Unwrap() error  { return m.error }
func (marksOnlyError) SQLState() string { return "" }

// connectionLost reports whether err comes from the transaction's connection.
func connectionLost(err, rollbackErr error) bool {
	if errors.Is(err, driver.ErrBadConn) {
		return true
	}
	if rollbackErr == nil {
		return false
	}
	return brace.IsTransient(err) || errors.Is(err, io.EOF) || fromPgxConnection(err) ||
		errors.Is(err, rollbackErr) && !errors.Is(err, sql.ErrTxDone)
}

// fromPgxConnection looks for a method that all of pgx's connection errors have.
func fromPgxConnection(err error) bool { return errors.As(err, new(interface{ SafeToRetry() bool })) }

// alreadyAborted reports whether fn ignored a failed statement, after which
// PostgreSQL can only roll back. pgx and lib/pq say so with errors that have
// nothing to know them by but their text. Were that to change, the outcome
// would be reported as unknown, which is safe.
func alreadyAborted(err error) bool {
	text := err.Error()
	return text == "commit unexpectedly resulted in rollback" || strings.HasSuffix(text, "complete operation in a failed transaction")
}
