package brace

import (
	"errors"

	"github.com/brace-go/brace/internal/neterr"
)

// IsTransient reports whether err is a timeout, a failed connection or HTTP/2
// stream, or marked [Retryable]. A fault that will recur, such as an unknown
// host or a bad certificate, is not transient. As [RetryConfig.RetryIf] it
// retries what is transient and nothing else.
func IsTransient(err error) bool {
	v := VerdictOf(err)
	if v.Retry != Undecided {
		return v.Retry == Retryable
	}
	return !v.Refused() && neterr.Transient(err)
}

func isTimeout(err error) bool { return neterr.Timeout(err) }

func as[E error](err error) (target E, ok bool) {
	ok = errors.As(err, &target)
	return target, ok
}
