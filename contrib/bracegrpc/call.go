package bracegrpc

import (
	"context"
	"net"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/brace-go/brace"
)

// A call is one RPC as its caller sees it, over all attempts.
type call struct {
	*client
	conn   *grpc.ClientConn
	method string
	ownKey bool // the caller put a key in the metadata itself

	inputs  []grpc.CallOption // given to every attempt
	outputs []grpc.CallOption // served once, from the last attempt
	last    *attempt
}

// keySender is the context key of the call whose idempotency key is in the
// outgoing metadata.
type keySender struct{}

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

	ctx = brace.WithoutInheritedKey(ctx)
	md, _ := metadata.FromOutgoingContext(ctx)
	keys := md.Get(keyHeader)
	if len(keys) == 0 {
		return ctx, call
	}
	// An inner interceptor may make a call of its own, say for a token, with the
	// context of ours. It must not take our key along.
	outer, _ := ctx.Value(keySender{}).(*callID)
	if keys[0] == "" || outer != nil && outer.key == keys[0] && (outer.conn != conn || outer.method != method) {
		md.Delete(keyHeader)
		return metadata.NewOutgoingContext(ctx, md), call
	}
	call.ownKey = true
	return brace.WithIdempotencyKey(ctx, keys[0]), call
}

type callID struct {
	conn        *grpc.ClientConn
	method, key string
}

// sendKey moves the attempt's key, if it has one, into the outgoing metadata.
func (c *call) sendKey(ctx context.Context) (_ context.Context, keyed bool) {
	key, ok := brace.IdempotencyKey(ctx)
	if !ok {
		return ctx, false
	}
	if !c.ownKey {
		ctx = metadata.AppendToOutgoingContext(ctx, keyHeader, key)
	}
	ctx = context.WithValue(ctx, keySender{}, &callID{c.conn, c.method, key})
	return brace.WithIdempotencyKey(ctx, ""), true
}

// An attempt receives what gRPC tells of one RPC on the wire. gRPC may write it
// from another goroutine, so the other fields are read only once done is set.
type attempt struct {
	done            atomic.Bool
	header, trailer metadata.MD
	peer            peer.Peer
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

func (a *attempt) received() (header, trailer metadata.MD, from peer.Peer) {
	if !a.done.Load() || a.unsent() {
		return nil, nil, peer.Peer{}
	}
	return a.header, a.trailer, a.peer
}

// finish serves the caller's options as gRPC would have for a single attempt.
func (c *call) finish(err error) {
	header, trailer, from := c.last.received()
	for _, opt := range c.outputs {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = header
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = trailer
		case grpc.PeerCallOption:
			*opt.PeerAddr = from
		case grpc.OnFinishCallOption:
			defer opt.OnFinish(err) // it may read the others
		}
	}
}
