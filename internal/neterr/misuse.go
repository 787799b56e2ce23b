package neterr

import "net"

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

// BadPort reports whether err says that an address has a port which cannot exist.
func BadPort(err error) bool {
	address, ok := as[*net.AddrError](err)
	return ok && address.Err == "invalid port"
}
