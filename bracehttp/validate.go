package bracehttp

import (
	"time"

	"github.com/brace-go/brace/internal/validate"
)

const check validate.Package = "bracehttp"

var (
	want = check.Want
	must = validate.Must
)

func notNegative[T int | time.Duration](field string, value T) error {
	if d, ok := any(value).(time.Duration); ok {
		return check.Duration(field, d)
	}
	return check.Count(field, int(value))
}
