package dedup

import (
	"fmt"
	"time"
)

// want returns nil if ok, and otherwise says what field is and should be.
func want[T int | time.Duration](ok bool, field string, value T, allowed string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("dedup: %s is %v; want %s", field, value, allowed)
}

func notNegative[T int | time.Duration](field string, value T) error {
	return want(value >= 0, field, value, "0 (the default) or more")
}

// storable keeps a period within what stores can represent: they count
// milliseconds, and add the lease to the TTL. It also catches a forgotten unit.
func storable(field string, d time.Duration) error {
	const century = 100 * 365 * 24 * time.Hour
	return want(d == 0 || d >= time.Millisecond && d <= century, field, d, "0 (the default), or from 1ms to 100 years")
}
