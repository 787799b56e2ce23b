package bracesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

// An oldDriver has none of the methods that take a context. Its statements
// take two arguments, and fail with what they were given.
type oldDriver struct {
	driver.Conn
	prepared int // how many statements are open
}

type (
	option  struct{}
	ownType struct{ n int }
)

func (d *oldDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d *oldDriver) Driver() driver.Driver                        { return nil }
func (d *oldDriver) Close() error                                 { return nil }
func (d *oldDriver) Prepare(string) (driver.Stmt, error)          { d.prepared++; return oldStmt{d}, nil }

func (d *oldDriver) CheckNamedValue(arg *driver.NamedValue) error {
	switch arg.Value.(type) {
	case option:
		return driver.ErrRemoveArgument
	case ownType:
		return nil
	default:
		return driver.ErrSkip
	}
}

type oldStmt struct{ driver *oldDriver }

func (s oldStmt) Close() error { s.driver.prepared--; return nil }
func (oldStmt) NumInput() int  { return 2 }

func (oldStmt) ColumnConverter(i int) driver.ValueConverter {
	return []driver.ValueConverter{driver.Int32, driver.String}[i]
}

func (oldStmt) Exec(args []driver.Value) (driver.Result, error) { return nil, fmt.Errorf("%#v", args) }
func (oldStmt) Query(args []driver.Value) (driver.Rows, error)  { return nil, fmt.Errorf("%#v", args) }

type badValuer struct{}

func (badValuer) Value() (driver.Value, error) { return nil, errors.New("no value") }

func TestAnOldDriverGetsItsArgumentsAsWithoutTheWrapper(t *testing.T) {
	old, d := new(oldDriver), dependency(t, brace.Config{})
	plain := sql.OpenDB(old)
	db := bracesql.Wrap(d, plain)
	defer db.Close()
	outcomes := func(db *sql.DB, args []any) string {
		s, err := db.Prepare("")
		if !assert.NoError(t, err) {
			return ""
		}
		defer s.Close()
		_, execErr := db.Exec("", args...)
		_, preparedErr := s.Exec(args...)
		return fmt.Sprintln(execErr, preparedErr, db.QueryRow("", args...).Err(), s.QueryRow(args...).Err())
	}
	for _, args := range [][]any{
		{"12", 34}, {option{}, ownType{1}, option{}, true}, {sql.NullInt64{Int64: 5, Valid: true}, (*sql.NullString)(nil)},
		{1 << 40, ""}, {1, badValuer{}}, {sql.Named("id", "x"), 2}, {1}, {1, 2, 3},
	} {
		assert.Equal(t, outcomes(plain, args), outcomes(db, args))
	}
	_, err := db.Exec("", sql.Named("id", 1), 2)
	assert.ErrorContains(t, err, "does not support named arguments")
	_, err = db.BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true})
	assert.ErrorContains(t, err, "read-only transactions")
	assert.Zero(t, old.prepared)
	assert.Zero(t, d.Stats().Failures)
	assert.Zero(t, d.Stats().Retries)
}
