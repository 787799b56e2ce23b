// Package recognize tells what the errors of common clients mean: those of
// database/sql and the PostgreSQL drivers, go-redis, and the AWS SDK. It knows
// them by their methods, so it imports none of them.
//
// Invariant: an error is called an Answer only on evidence that the server
// gave it. Whatever is in doubt is Unknown, and so remains a failure.
package recognize

import (
	"database/sql"
	"database/sql/driver"
	"io"
	"reflect"
	"slices"
)

// A Kind is what an error says about the dependency and about trying again.
type Kind uint8

// The kinds.
const (
	Unknown   Kind = iota // nothing is known about the error
	Answer                // the dependency is well, and would say the same again
	Conflict              // the dependency is well, and the request lost a race with another
	Transient             // the dependency is unwell, and may recover
	Lost                  // the connection broke, so the request may have taken effect
	Throttled             // the dependency is well, and asks for less
)

// Error returns the kind of err, looking through any errors that wrap it. It
// does not allocate.
func Error(err error) Kind {
	var aws awsResponse
	for err != nil {
		if kind, ok := databaseReply(err); ok {
			return kind
		}
		aws.note(err)
		switch e := err.(type) { //nolint:errorlint // this loop is the unwrapping
		case interface{ Unwrap() error }:
			err = e.Unwrap()
		case interface{ Unwrap() []error }:
			if kind := aws.kind(); kind != Unknown {
				return kind
			}
			return gravest(e.Unwrap())
		default:
			err = nil
		}
	}
	return aws.kind()
}

var plainError = reflect.TypeOf(io.EOF)

// databaseReply looks at err alone, and not at what it wraps.
//
//nolint:errorlint // errors.As would allocate, and would accept one branch of a joined error
func databaseReply(err error) (_ Kind, ok bool) {
	switch e := err.(type) {
	case interface{ SQLState() string }:
		return sqlState(e.SQLState()), true
	case interface{ RedisError() }:
		return redisReply(err.Error()), true
	case interface{ Is(error) bool }:
		return Answer, e.Is(sql.ErrNoRows)
	}
	// The MySQL driver's error for a broken connection has only its text to be known by.
	if err == driver.ErrBadConn || err == io.EOF || (reflect.TypeOf(err) == plainError && err.Error() == "invalid connection") {
		return Lost, true
	}
	return Answer, err == sql.ErrNoRows
}

// byGravity ranks an unknown error above every sign of health, so that a joined
// error counts as healthy only if all its branches do.
var byGravity = []Kind{Answer, Conflict, Throttled, Unknown, Transient, Lost}

func gravest(branches []error) Kind {
	rank := -1
	for _, err := range branches {
		if err != nil {
			rank = max(rank, slices.Index(byGravity, Error(err)))
		}
	}
	if rank < 0 {
		return Unknown
	}
	return byGravity[rank]
}
