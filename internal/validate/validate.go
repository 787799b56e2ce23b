// Package validate words the errors of configs, so that each names the field,
// its value and what is allowed.
package validate

import (
	"fmt"
	"time"
)

// A Package is the name that starts each message. Its checks return nil for a
// good value.
type Package string

// Want says what field is and should be, unless ok.
func (p Package) Want(ok bool, field string, value any, allowed string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%s: %s is %v; want %s", p, field, value, allowed)
}

// Count checks a number whose zero means the default.
func (p Package) Count(field string, n int) error {
	return p.Want(n >= 0, field, n, "0 (the default) or more")
}

// Duration checks a duration whose zero means the default.
func (p Package) Duration(field string, d time.Duration) error {
	return p.Want(d >= 0, field, d, "0 (the default) or more")
}

// TimeLimit is Duration for the time that a call may take. It also catches a
// number without a unit, which Go and JSON take for nanoseconds.
func (p Package) TimeLimit(field string, d time.Duration) error {
	if d <= 0 {
		return p.Duration(field, d)
	}
	return p.Want(d >= 100*time.Microsecond, field, d, "100µs or more (a bare number is in nanoseconds)")
}

// Share checks a part of a whole.
func (p Package) Share(field string, value float64) error {
	return p.Want(value >= 0 && value <= 1, field, value, "a share from 0 (the default) to 1")
}

// AtMost checks one duration against another, where both are set.
func (p Package) AtMost(field string, value time.Duration, limitField string, limit time.Duration) error {
	return p.Want(limit <= 0 || value <= limit, field, value, fmt.Sprintf("at most %s (%v)", limitField, limit))
}

// Below is AtMost for a value that must not reach the limit.
func (p Package) Below(field string, value time.Duration, limitField string, limit time.Duration) error {
	return p.Want(limit <= 0 || value < limit, field, value, fmt.Sprintf("less than %s (%v)", limitField, limit))
}

// Must panics with err, if there is one. It is for constructors that take literals.
func Must(err error) {
	if err != nil {
		panic(err)
	}
}
