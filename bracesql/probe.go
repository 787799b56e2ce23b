package bracesql

import (
	"context"
	"database/sql/driver"
	"errors"
	"reflect"

	"github.com/brace-go/brace/internal/neterr"
	"github.com/brace-go/brace/internal/recognize"
)

// A prober is a [Tx] that can tell whether its connection is gone. A COMMIT that
// meets a dead connection looks just like one whose reply was lost, so the
// question has to be asked first.
type prober interface {
	Probe(context.Context) error
}

const probeQuery = "SELECT 1"

// Probe returns an error only if the connection is lost, or the server is failing.
func (s *sqlTx) Probe(ctx context.Context) error {
	// Another driver might refuse probeQuery, or lose its place if rows are open.
	if !traitsOf(reflect.TypeOf(s.db.Driver())).postgres {
		return nil
	}
	_, err := s.tx.ExecContext(ctx, probeQuery)
	kind := recognize.SQLReply(err).Kind
	lost := kind == recognize.Transient || kind == recognize.Lost || neterr.Transient(err)
	if lost || (errors.Is(err, driver.ErrBadConn) || fromPgxConnection(err)) && s.isClosed(ctx) {
		return err
	}
	return nil // Commit reports anything else that is wrong
}

// isClosed asks by preparing a statement. A query's error does not tell a closed
// pgx connection from one that is busy with open rows, which Commit will close.
func (s *sqlTx) isClosed(ctx context.Context) bool {
	stmt, err := s.tx.PrepareContext(ctx, probeQuery)
	if err == nil {
		_ = stmt.Close()
	}
	return errors.Is(err, driver.ErrBadConn)
}
