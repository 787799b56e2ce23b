package bracegrpc

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/brace-go/brace"
)

// A keyOwner is, in an attempt's context, the call whose key is in the metadata.
// An inner interceptor may use that context for a call of its own, say for a
// token, which must not take the key along.
type keyOwner struct {
	conn        *grpc.ClientConn
	method, key string
}

type keyOwnerKey struct{}

// offerKey returns the context for the policy, with the caller's key on offer.
// One in the metadata wins.
func (c *call) offerKey(ctx context.Context) context.Context {
	ctx = brace.WithoutInheritedKey(ctx)
	md, _ := metadata.FromOutgoingContext(ctx)
	values := md.Get(keyHeader)
	if len(values) == 0 {
		return ctx
	}
	owner, _ := ctx.Value(keyOwnerKey{}).(keyOwner)
	keys := slices.DeleteFunc(values, func(key string) bool {
		// A blank key would arrive as none, and another call's is not this one's.
		return strings.TrimSpace(key) == "" || key == owner.key && owner != keyOwner{c.conn, c.method, key}
	})
	if c.keyInMetadata = len(keys) > 0; c.keyInMetadata {
		md.Set(keyHeader, keys...)
		ctx = brace.WithIdempotencyKey(ctx, keys[0])
	} else {
		md.Delete(keyHeader)
	}
	return metadata.NewOutgoingContext(ctx, md)
}

// sendKey moves the attempt's key, if it has one, into the outgoing metadata.
func (c *call) sendKey(ctx context.Context) context.Context {
	key, ok := brace.IdempotencyKey(ctx)
	if c.sentKey = ok; !ok {
		return ctx
	}
	if !c.keyInMetadata {
		ctx = metadata.AppendToOutgoingContext(ctx, keyHeader, key)
	}
	ctx = context.WithValue(ctx, keyOwnerKey{}, keyOwner{c.conn, c.method, key})
	return brace.WithIdempotencyKey(ctx, "")
}

// markForCaller stops an outer Retry from repeating a write that was safe to
// repeat only under a key that our policy made: the next call would get another.
func (c *call) markForCaller(err error) error {
	v := brace.VerdictOf(err)
	if err == nil || v.NotSent || !c.sentKey || c.callersKey || c.declaredIdempotent() {
		return err
	}
	v.Retry = brace.NotRetryable
	return brace.Mark(err, v)
}
