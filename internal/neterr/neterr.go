// Package neterr says what the errors of net, crypto/tls and net/http mean for
// another attempt. An error that it does not know is none of these things.
//
// net/http exports neither types nor values for most of its errors, so those are
// known by how their text begins. Tests provoke them from the real transport.
package neterr

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"syscall"
)

// Futile reports whether another attempt would meet the same fault: an unknown
// host, a bad certificate, or a peer that will not speak TLS with us.
func Futile(err error) bool {
	if dns, ok := as[*net.DNSError](err); ok {
		return dns.IsNotFound
	}
	if op, ok := as[*net.OpError](err); ok && op.Op == "proxyconnect" {
		return Futile(op.Err)
	} else if ok && (op.Op == "remote error" || op.Op == "local error") {
		return !isAlert(op.Err, passingAlerts)
	}
	if record, ok := as[tls.RecordHeaderError](err); ok {
		return record.Conn != nil // it is set only if the very first record was not TLS
	}
	// A custom verifier returns the errors of x509 bare.
	return is[*tls.CertificateVerificationError](err) ||
		is[x509.UnknownAuthorityError](err) || is[x509.HostnameError](err) || is[x509.CertificateInvalidError](err)
}

// Curable reports whether err, though [Futile] for now, may pass if the caller waits: a name
// can be registered, and a certificate can be renewed or come into force.
func Curable(err error) bool {
	invalid, ok := as[x509.CertificateInvalidError](err)
	return is[*net.DNSError](err) || (ok && invalid.Reason == x509.Expired)
}

// passingAlerts are the TLS alerts (RFC 8446, section 6) that tell of a peer in
// trouble or of bytes damaged on the way. The others tell of a disagreement.
var passingAlerts = []tls.AlertError{
	10, // unexpected_message
	20, // bad_record_mac
	21, // decryption_failed
	22, // record_overflow
	50, // decode_error
	80, // internal_error
	90, // user_canceled
}

// isAlert compares text, since over TCP crypto/tls uses a private twin of AlertError.
func isAlert(alert error, among []tls.AlertError) bool {
	return alert != nil && slices.ContainsFunc(among, func(a tls.AlertError) bool { return a.Error() == alert.Error() })
}

// Transient reports whether err is a timeout, or a connection or HTTP/2 stream
// that failed, and is not [Futile].
func Transient(err error) bool {
	return !Futile(err) && !errors.Is(err, context.Canceled) && (Timeout(err) || connectionFailed(err))
}

// Timeout reports whether err says that time ran out.
func Timeout(err error) bool {
	t, ok := as[interface {
		error
		Timeout() bool
	}](err)
	return ok && t.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

// DialFailed reports whether err came from looking up a host or connecting to it.
func DialFailed(err error) bool {
	op, ok := as[*net.OpError](err)
	return ok && op.Op == "dial" || is[*net.DNSError](err)
}

var connectionErrors = []error{
	io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed,
	syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE,
}

func connectionFailed(err error) bool {
	return is[*net.OpError](err) || is[*net.DNSError](err) || is[tls.RecordHeaderError](err) ||
		(is[*url.Error](err) && errors.Is(err, io.EOF)) ||
		slices.ContainsFunc(connectionErrors, func(target error) bool { return errors.Is(err, target) }) ||
		anyText(err, func(text string) bool { return http2Failed(text) || disowned(text) || unusable(text) })
}

const (
	streamReset = "stream error: stream ID "
	// cannotResend quotes an error after which net/http would have sent the
	// request again, had it been able to get the body.
	cannotResend = "http2: Transport: cannot retry err ["
)

func http2Failed(text string) bool {
	return hasPrefix(text, streamReset, cannotResend, "http2: server sent GOAWAY", "http2: client connection lost",
		"http2: client conn is closed", "http2: client connection force closed")
}

// Disowned reports whether err, from one send of an HTTP request, says that a
// working HTTP/2 server did not take the request and invites it again: a graceful
// GOAWAY, or REFUSED_STREAM (RFC 9113, section 8.7).
func Disowned(err error) bool { return causeText(err, disowned) }

// Unprocessed reports whether err, from one send of an HTTP request, proves that
// the server did not act on it. Either it was [Disowned], or its connection had
// already failed.
func Unprocessed(err error) bool { return Disowned(err) || causeText(err, unusable) }

func disowned(text string) bool {
	text = strings.TrimPrefix(text, cannotResend)
	if reset, ok := strings.CutPrefix(text, streamReset); ok {
		return strings.HasPrefix(strings.TrimLeft(reset, "0123456789"), "; REFUSED_STREAM")
	}
	return hasPrefix(text, "http2: Transport received Server's graceful shutdown GOAWAY",
		// These two come of a GOAWAY that arrived before the request could be written.
		"http2: client conn not usable", "net/http: cannot rewind body after connection loss")
}

func unusable(text string) bool {
	return hasPrefix(text, "http2: Transport received GOAWAY", "http2: client conn could not be established",
		// HTTP/1 gives these two only if it closed the connection before writing to it.
		"http: server closed idle connection", "readLoopPeekFailLocked: ")
}

// causeText is anyText without the branches of a joined error, one of which proves nothing.
func causeText(err error, matches func(string) bool) bool {
	if _, joined := err.(interface{ Unwrap() []error }); err == nil || joined {
		return false
	}
	return matches(err.Error()) || causeText(errors.Unwrap(err), matches)
}

// anyText reports whether the text of err, or of an error that it wraps, matches.
func anyText(err error, matches func(string) bool) bool {
	if err == nil {
		return false
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return anyText(err, matches) })
	}
	return matches(err.Error()) || anyText(errors.Unwrap(err), matches)
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func as[E error](err error) (target E, ok bool) {
	ok = errors.As(err, &target)
	return target, ok
}

func is[E error](err error) bool { return errors.As(err, new(E)) }
