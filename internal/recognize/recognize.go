// Package recognize tells what the errors of common clients mean. It knows them by
// their methods, their types' names and their texts, so it imports none of them.
// The table is in libraries.go.
//
// Invariant: an error is called an Answer only on evidence that the server
// gave it. Whatever is in doubt is Unknown, and so remains a failure.
package recognize

import (
	"slices"
	"time"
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
	Misuse                // the client found a mistake of its caller's, which says nothing of the dependency
)

// A Meaning is all that is known about an error.
type Meaning struct {
	Kind  Kind
	Pause time.Duration // that the server asked for, or 0
	SQL   bool          // A SQL server sent the error.
	Stale bool          // The statement was refused because its connection is out of date.
	// Midway says that a Stale error may come after a procedure, or the first of several statements, has written.
	Midway bool
}

// ReadOnly reports whether a write was refused because the server, or the transaction, only reads.
func (m Meaning) ReadOnly() bool { return m.Stale && m.Kind == Transient }

// Error returns the kind of err.
func Error(err error) Kind { return Read(err).Kind }

// Read returns the meaning of the outermost error that it knows, among err and those
// that err wraps. It allocates only for an error that has a gRPC status.
func Read(err error) Meaning {
	var aws awsResponse
	for err != nil {
		if m, ok := lookUp(err); ok {
			return m
		}
		aws.note(err)
		switch e := err.(type) { //nolint:errorlint // this loop is the unwrapping
		case interface{ Unwrap() error }:
			err = e.Unwrap()
		case interface{ Unwrap() []error }:
			if kind := aws.kind(); kind != Unknown {
				return Meaning{Kind: kind}
			}
			return gravest(e.Unwrap())
		default:
			err = nil
		}
	}
	return Meaning{Kind: aws.kind()}
}

// SQLReply returns the meaning of the first error in err's tree that a SQL server
// sent, whatever it is wrapped in or joined with. It is zero if there is none.
func SQLReply(err error) Meaning {
	if err == nil {
		return Meaning{}
	}
	if m, _ := lookUp(err); m.SQL {
		return m
	}
	switch e := err.(type) { //nolint:errorlint // errors.As cannot look for a type by its name
	case interface{ Unwrap() error }:
		return SQLReply(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, branch := range e.Unwrap() {
			if m := SQLReply(branch); m.SQL {
				return m
			}
		}
	}
	return Meaning{}
}

// byGravity ranks an unknown error above every sign of health, so that a joined
// error counts as healthy only if all its branches do.
var byGravity = []Kind{Answer, Conflict, Throttled, Misuse, Unknown, Transient, Lost}

func gravest(branches []error) (worst Meaning) {
	worstRank := -1
	for _, err := range branches {
		if err == nil {
			continue
		}
		m := Read(err)
		if rank := slices.Index(byGravity, m.Kind); rank > worstRank {
			worst, worstRank = m, rank
		}
	}
	return worst
}
