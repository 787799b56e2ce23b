package bracegrpc

import (
	"context"
	"net"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
)

// A call is one RPC as its caller sees it, over all attempts.
type call struct {
	*client
	conn   *grpc.ClientConn
	method string

	streamsRequests bool // it is a client or bidirectional stream

	callersKey    bool // the caller chose a key, so its own repeat would have the same
	keyInMetadata bool // and put it in the metadata itself
	sentKey       bool // the last attempt had a key, the caller's or the policy's
	markedSafe    bool // the call is [brace.Idempotent]

	mayWait bool // It may go back to waiting for a connection.
	sent    bool // An attempt that failed may have reached the server.
	failed  failure

	inputs  []grpc.CallOption // given to every attempt
	outputs []grpc.CallOption // served once, from the last attempt
	last    *attempt
}

// A failure is what was made of the last attempt that failed.
type failure struct {
	marked          error // what the policy was given
	own             error // the attempt's error, if the caller must get that very one
	timedOutWaiting bool
}

func (c *client) begin(ctx context.Context, conn *grpc.ClientConn, method string, opts []grpc.CallOption) (context.Context, *call) {
	call := &call{client: c, conn: conn, method: method, last: &noAttempt}
	for _, opt := range opts {
		switch opt.(type) {
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
			call.outputs = append(call.outputs, opt)
		default:
			call.inputs = append(call.inputs, opt)
		}
	}
	ctx = call.offerKey(ctx)
	_, call.callersKey = brace.IdempotencyKey(ctx)
	return brace.WithDefaultQuota(ctx, callQuota{call, ctx}), call
}

// outgoing returns an attempt's context with the metadata that we add.
func (c *call) outgoing(ctx context.Context) context.Context {
	c.markedSafe = brace.IsIdempotent(ctx)
	if c.sendPriority {
		ctx = withPriorityMetadata(ctx)
	}
	return c.sendKey(ctx)
}

// An attempt receives what gRPC tells of one RPC on the wire. gRPC may write it
// from another goroutine, so the other fields are read only once done is set.
type attempt struct {
	done            atomic.Bool
	header, trailer metadata.MD
	peer            peer.Peer
	code            codes.Code
}

var (
	noAttempt attempt
	// nobody stands in an attempt's peer until gRPC has opened a stream to one.
	nobody net.Addr = new(net.UnixAddr)
)

// nextAttempt returns the options for a new attempt. onFinish may be nil.
func (c *call) nextAttempt(onFinish func(error)) []grpc.CallOption {
	a := &attempt{peer: peer.Peer{Addr: nobody}}
	c.last = a
	return slices.Concat(c.inputs, []grpc.CallOption{
		grpc.Header(&a.header), grpc.Trailer(&a.trailer), grpc.Peer(&a.peer),
		grpc.OnFinish(func(err error) {
			a.code = status.Code(err)
			a.done.Store(true)
			if onFinish != nil {
				onFinish(err)
			}
		}),
	})
}

// unsent needs gRPC's own word. An attempt that an inner interceptor ended, or
// sent without our options, proves nothing.
func (a *attempt) unsent() bool { return a.done.Load() && a.peer.Addr == nobody }

// opened reports whether gRPC has finished a stream that it opened to a server.
func (a *attempt) opened() bool { return a.done.Load() && a.peer.Addr != nobody }

// mayHaveReplied reports whether a message may have been decoded into the reply.
func (a *attempt) mayHaveReplied() bool {
	return a != &noAttempt && (!a.done.Load() || a.header != nil)
}

func (a *attempt) received() (header, trailer metadata.MD, from peer.Peer) {
	if !a.opened() {
		return nil, nil, peer.Peer{}
	}
	return a.header, a.trailer, a.peer
}

// finish serves the caller's options as gRPC would have for a single attempt.
func (c *call) finish(err error) {
	header, trailer, from := c.last.received()
	for _, opt := range slices.Backward(c.outputs) {
		if opt, ok := opt.(grpc.OnFinishCallOption); ok {
			defer opt.OnFinish(err) // They run in order, and may read the others.
		}
		if !c.last.opened() {
			continue
		}
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = header
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = trailer
		case grpc.PeerCallOption:
			*opt.PeerAddr = from
		}
	}
}
