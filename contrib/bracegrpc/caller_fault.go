package bracegrpc

import (
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
)

// grpc-go reports a message that it cannot handle with the codes of a failing
// server, and keeps no cause. Only the start of the text tells them apart, so
// the tests provoke each of these from grpc-go itself.
var (
	unsendable = []string{"grpc: error while marshaling", "grpc: error while compressing", "trying to send message larger than max"}
	oversized  = []string{
		"grpc: received message larger than max",
		"grpc: received message after decompression larger than max",
		"grpc: message after decompression larger than max",
	}
)

// misconfigured are in the text of an Unavailable that found no connection, and will find
// none with this client as it is set up.
var misconfigured = []string{
	"first record does not look like a TLS handshake",
	"remote error: tls: certificate required",
	"remote error: tls: bad certificate",
	"remote error: tls: unknown certificate authority",
	"remote error: tls: expired certificate",
	"missing port in address",
	"too many colons in address",
	"invalid port",
}

const (
	undecodable    = "grpc: failed to unmarshal the received message"
	wrongReplyType = undecodable + ": failed to unmarshal, message is"
)

// callersFault reports whether the last attempt ended with s for a reason that
// says nothing of the server's health, and whether no request left this side.
func (c *call) callersFault(s *status.Status) (fault, unsent bool) {
	header, trailer, _ := c.last.received()
	says := func(start string) bool { return strings.HasPrefix(s.Message(), start) }
	mentions := func(text string) bool { return strings.Contains(s.Message(), text) }
	switch code := s.Code(); {
	case code == codes.Unavailable && c.last.unsent() && slices.ContainsFunc(misconfigured, mentions):
		return true, true
	case code == codes.Canceled, code == codes.Unavailable:
		return c.conn != nil && c.conn.GetState() == connectivity.Shutdown, false
	case code != codes.Internal && code != codes.ResourceExhausted:
		return false, false
	case !slices.ContainsFunc(unsendable, says):
		// Before any header, what could not be decoded was the request.
		return slices.ContainsFunc(oversized, says) || says(wrongReplyType) || says(undecodable) && len(header) == 0, false
	case c.streamsRequests:
		return true, false // earlier messages may have arrived
	default:
		// A server says the same of a reply that it cannot send.
		serverSilent := c.last.done.Load() && len(header)+len(trailer) == 0
		return serverSilent, serverSilent
	}
}

// ownError returns err if it is one that callers compare with ==: gRPC's for a closed client,
// or a plain Go error from an inner interceptor, in place of the call or of a server's proper refusal.
func (c *call) ownError(err error) error {
	if err == grpc.ErrClientConnClosing { //nolint:errorlint,staticcheck // Identity is meant, and gRPC still returns it.
		return err
	}
	_, hasStatus := status.FromError(err)
	unharmed := !c.last.done.Load() || !isServerFault(c.last.code)
	if !hasStatus && unharmed && codeOf(err) == codes.Unknown && brace.VerdictOf(err) == (brace.Verdict{}) {
		return err
	}
	return nil
}
