package bracehttp

import (
	"fmt"
	"time"
)

// want returns nil if ok, and otherwise says what field is and should be.
func want[T any](ok bool, field string, value T, allowed string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("bracehttp: %s is %v; want %s", field, value, allowed)
}

func notNegative[T int | time.Duration](field string, value T) error {
	return want(value >= 0, field, value, "0 (the default) or more")
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
