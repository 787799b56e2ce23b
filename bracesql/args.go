package bracesql

import (
	"database/sql/driver"
	"fmt"
	"strconv"
)

// convertArgs returns a copy of a caller's arguments in the form that the driver takes. It keeps
// to the order that package driver documents, and to database/sql's errors. s may be nil.
func convertArgs(conn driver.Conn, s driver.Stmt, args []driver.NamedValue) ([]driver.NamedValue, error) {
	checker, ok := s.(driver.NamedValueChecker)
	if !ok {
		checker, _ = conn.(driver.NamedValueChecker)
	}
	converted := make([]driver.NamedValue, 0, len(args))
	for _, arg := range args {
		n := len(converted)
		arg.Ordinal = n + 1
		converted = append(converted, arg)
		err := convertArg(checker, s, &converted[n])
		if err == driver.ErrRemoveArgument { //nolint:errorlint // database/sql compares it so too.
			converted = converted[:n]
		} else if err != nil {
			return nil, fmt.Errorf("sql: converting argument %s type: %w", describe(arg), err)
		}
	}
	if s == nil {
		return converted, nil
	}
	return converted, checkCount(s.NumInput(), len(converted))
}

// checkCount takes a negative want from a driver that cannot count.
func checkCount(want, got int) error {
	if want >= 0 && got != want {
		return fmt.Errorf("sql: expected %d arguments, got %d", want, got)
	}
	return nil
}

func convertArg(checker driver.NamedValueChecker, s driver.Stmt, arg *driver.NamedValue) (err error) {
	if checker != nil {
		if err := checker.CheckNamedValue(arg); err != driver.ErrSkip { //nolint:errorlint // database/sql compares it so too.
			return err
		}
	}
	columns, ok := s.(driver.ColumnConverter) //nolint:staticcheck // Old drivers have it.
	if !ok {
		arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		return err
	}
	if want := s.NumInput(); want >= 0 && arg.Ordinal > want {
		return nil // There is no such column, which the count will show.
	}
	if _, ok := arg.Value.(driver.Valuer); ok {
		if arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value); err != nil {
			return err
		}
	}
	if arg.Value, err = columns.ColumnConverter(arg.Ordinal - 1).ConvertValue(arg.Value); err == nil && !driver.IsValue(arg.Value) {
		return fmt.Errorf("the driver converted it to the unsupported type %T", arg.Value)
	}
	return err
}

func describe(arg driver.NamedValue) string {
	if arg.Name != "" {
		return "with name " + strconv.Quote(arg.Name)
	}
	return "$" + strconv.Itoa(arg.Ordinal)
}
