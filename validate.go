package brace

import (
	"fmt"
	"time"
)

// want returns nil if ok, and otherwise says what field is and should be.
func want[T any](ok bool, field string, value T, allowed string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("brace: %s is %v; want %s", field, value, allowed)
}

func notNegative[T int | time.Duration](field string, value T) error {
	return want(value >= 0, field, value, "0 (the default) or more")
}

// timeLimit catches a number without a unit, which Go and JSON take for nanoseconds.
func timeLimit(field string, d time.Duration) error {
	if d <= 0 {
		return notNegative(field, d)
	}
	return want(d >= time.Microsecond, field, d, "1µs or more (a bare number is in nanoseconds)")
}

func share(field string, value float64) error {
	return want(value >= 0 && value <= 1, field, value, "a share from 0 (the default) to 1")
}

// atMost checks one duration against another, where both are set.
func atMost(field string, value time.Duration, limitField string, limit time.Duration) error {
	return want(limit <= 0 || value <= limit, field, value, fmt.Sprintf("at most %s (%v)", limitField, limit))
}

// below is atMost for a value that must not reach the limit.
func below(field string, value time.Duration, limitField string, limit time.Duration) error {
	return want(limit <= 0 || value < limit, field, value, fmt.Sprintf("less than %s (%v)", limitField, limit))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func enumName[E ~uint8](e E, names ...string) string {
	if int(e) < len(names) {
		return names[e]
	}
	return fmt.Sprintf("invalid(%d)", uint8(e))
}
