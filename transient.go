package brace

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/url"
	"syscall"
)

// IsTransient reports whether err is a timeout, a failed connection, or marked
// [Retryable]. As [RetryConfig.RetryIf] it retries those and nothing else.
func IsTransient(err error) bool {
	switch v := VerdictOf(err); {
	case v.Retry != Undecided:
		return v.Retry == Retryable
	case err == nil, v.Refused(), futile(err), errors.Is(err, context.Canceled):
		return false
	default:
		return isTimeout(err) || connectionFailed(err)
	}
}

// notFutile is the default RetryIf.
func notFutile(err error) bool { return VerdictOf(err).Retry == Retryable || !futile(err) }

// futile reports whether another attempt would meet the same unknown host or
// bad certificate.
func futile(err error) bool {
	if dns, ok := as[*net.DNSError](err); ok {
		return dns.IsNotFound
	}
	_, unknown := as[x509.UnknownAuthorityError](err)
	_, wrongHost := as[x509.HostnameError](err)
	_, invalid := as[x509.CertificateInvalidError](err)
	return unknown || wrongHost || invalid
}

func isTimeout(err error) bool {
	t, ok := as[interface {
		error
		Timeout() bool
	}](err)
	return ok && t.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

func connectionFailed(err error) bool {
	if op, ok := as[*net.OpError](err); ok {
		return op.Op != "remote error" && op.Op != "local error" // those are TLS alerts
	}
	if _, ok := as[*url.Error](err); ok && errors.Is(err, io.EOF) {
		return true
	}
	return errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func as[E error](err error) (target E, ok bool) {
	ok = errors.As(err, &target)
	return target, ok
}
