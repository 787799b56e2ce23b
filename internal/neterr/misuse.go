package neterr

import (
	"crypto/tls"
	"net"
)

// misuses are how net/http and crypto/tls begin to say that a request cannot be sent as it
// is, or that a client cannot work as it is set up.
var misuses = []string{
	"unsupported protocol scheme",
	"net/http: invalid ", // a method, a header or a trailer
	"net/http: can't write control character",
	"net/http: Transport.Dial",
	"http: no Host in request URL",
	"http: invalid Host header",
	"http: ContentLength=",
	"http: Request.ContentLength=",
	"invalid Trailer key",
	"http2: invalid ",
	"http2: request body larger than specified content length",
	"http2: request header list larger than",
	"tls: no supported versions satisfy",
	"tls: invalid NextProtos",
	"Proxy Authentication Required",
}

// Misuse reports whether err is a fault in the caller's request or client, which says
// nothing of the server.
func Misuse(err error) bool {
	return causeText(err, func(text string) bool { return hasPrefix(text, misuses...) })
}

// rejections are the TLS alerts with which a server turns down a client's certificate.
var rejections = []tls.AlertError{
	42,  // bad_certificate
	44,  // certificate_revoked
	45,  // certificate_expired
	48,  // unknown_ca
	116, // certificate_required
}

// Unsuited reports whether err says that the client is not set up for the address that it
// tried: the port cannot exist, or the client's certificate will not do.
func Unsuited(err error) bool {
	if address, ok := as[*net.AddrError](err); ok {
		return address.Err == "invalid port"
	}
	op, ok := as[*net.OpError](err)
	return ok && op.Op == "remote error" && isAlert(op.Err, rejections)
}
