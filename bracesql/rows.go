package bracesql

import (
	"context"
	"database/sql/driver"
	"io"
	"reflect"
)

// rows are a driver's rows, which hold their call's permits until they are closed. Where the
// driver lacks an optional method, they answer as database/sql would.
type rows struct {
	driver.Rows
	stmt  driver.Stmt // to close after them; may be nil
	watch watch
}

func (c *conn) openRows(ctx context.Context, query func(context.Context) (driver.Rows, driver.Stmt, error)) (driver.Rows, error) {
	r := new(rows)
	var err error
	r.watch, err = c.open(ctx, func(ctx context.Context) error {
		opened, stmt, err := query(ctx)
		if err == nil {
			r.Rows, r.stmt = opened, stmt
		}
		return err
	})
	if err == nil {
		return r, nil
	}
	if r.Rows != nil { // A user's policy has turned them down.
		_ = r.close()
	}
	return nil, err
}

func (r *rows) Next(dest []driver.Value) error {
	// Drivers look at the context only when they must wait for the network, if at all.
	if err := r.watch.limited.Err(); err != nil {
		return r.watch.failed(err)
	}
	return r.endOrFailure(r.Rows.Next(dest))
}

func (r *rows) endOrFailure(err error) error {
	if err == io.EOF { //nolint:errorlint // database/sql compares it so too.
		return err
	}
	return r.watch.failed(err)
}

func (r *rows) Close() error {
	defer r.watch.release()
	return r.watch.failed(r.close())
}

func (r *rows) close() error {
	err := r.Rows.Close()
	if r.stmt != nil {
		_ = r.stmt.Close()
	}
	return err
}

func (r *rows) HasNextResultSet() bool {
	sets, ok := r.Rows.(driver.RowsNextResultSet)
	return ok && sets.HasNextResultSet()
}

func (r *rows) NextResultSet() error {
	if sets, ok := r.Rows.(driver.RowsNextResultSet); ok {
		return r.endOrFailure(sets.NextResultSet())
	}
	return io.EOF
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	if columns, ok := r.Rows.(driver.RowsColumnTypeScanType); ok {
		return columns.ColumnTypeScanType(i)
	}
	return reflect.TypeFor[any]()
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string {
	if columns, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return columns.ColumnTypeDatabaseTypeName(i)
	}
	return ""
}

func (r *rows) ColumnTypeLength(i int) (length int64, known bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypeLength); ok {
		return columns.ColumnTypeLength(i)
	}
	return 0, false
}

func (r *rows) ColumnTypeNullable(i int) (nullable, known bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypeNullable); ok {
		return columns.ColumnTypeNullable(i)
	}
	return false, false
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, known bool) {
	if columns, ok := r.Rows.(driver.RowsColumnTypePrecisionScale); ok {
		return columns.ColumnTypePrecisionScale(i)
	}
	return 0, 0, false
}
