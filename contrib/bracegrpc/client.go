package bracegrpc

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/brace-go/brace"
)

// ClientConfig configures the client interceptors. Its lists name methods as
// "/package.Service/Method", "/package.Service/*" or "*".
type ClientConfig struct {
	// Idempotent lists the methods that are safe to run twice, besides those whose
	// proto sets idempotency_level. Default none.
	Idempotent []string `json:"idempotent" yaml:"idempotent"`
	// QuietStreams lists server streams whose attempt ends as soon as the request is
	// sent. Any stream may be silent, but a silence of up to a second is otherwise part
	// of the attempt, which matters to a breaker's SlowCall or an adaptive timeout.
	// Default none.
	QuietStreams []string `json:"quiet_streams" yaml:"quiet_streams"`
	// SendPriority sends a call's [brace.Priority] as the metadata
	// x-request-priority, for a server with [UnaryTrustPriority]. The tenant is
	// never sent. Default: neither is.
	SendPriority bool `json:"send_priority" yaml:"send_priority"`
	// Classify sees the verdict on each failed attempt, and returns the one to use.
	// A call that is unsafe to repeat is still retried only if the verdict says
	// NotSent. Default: the table at [UnaryClientInterceptor].
	Classify func(Attempt) brace.Verdict `json:"-" yaml:"-"`
}

// An Attempt is one failed try at a call, for [ClientConfig.Classify].
type Attempt struct {
	Method  string // as "/package.Service/Method"
	Status  *status.Status
	Verdict brace.Verdict // what the table says
}

// Validate reports each entry that does not name a method.
func (c ClientConfig) Validate() error {
	return errors.Join(
		validateMethods("ClientConfig.Idempotent", c.Idempotent),
		validateMethods("ClientConfig.QuietStreams", c.QuietStreams),
	)
}

// UnaryClientInterceptor runs each unary call under p. It panics if p is nil or
// cfg is not valid.
//
// Once a call may have been sent, it is repeated only if it is safe: its method
// is declared idempotent, the call is [brace.Idempotent], or it has an idempotency key,
// which travels as the metadata idempotency-key. A key in the outgoing metadata wins over one from
// [brace.WithIdempotencyKey], and that over one that p makes.
//
//	Attempt                          Retried                       Breaker
//	no connection, so never sent     always                        failure
//	  an untrusted certificate       no                            failure
//	the caller's own doing           no                            neutral
//	Unavailable, DeadlineExceeded    if safe                       failure
//	ResourceExhausted                if safe                       neutral; throttled
//	  about the size of a reply      no                            failure
//	Aborted, with a pause            if safe                       neutral
//	Internal, Unknown, DataLoss,
//	  Canceled by the server         if safe and a pause is given  failure
//	any other code                   no                            success
//
// The caller's own doing is cancelling, closing the client, a bad address, metadata or
// credentials, a request that cannot be encoded or decoded, a message over a size
// limit, and an inner interceptor's refusal or plain Go error. An attempt counts as never
// sent only on gRPC's own word, since Unavailable does not prove that nothing ran. A
// replayed answer is not retried.
//
// A call with [grpc.WaitForReady], or waitForReady in its service config, waits for a
// connection before its first attempt. Only its context and p's Deadline bound that
// wait, and it holds no permit meanwhile.
//
// A server gives a pause in the trailer grpc-retry-pushback-ms or a RetryInfo
// detail, and the longer one counts. A pushback that is negative or unreadable
// forbids a retry, here and in every layer above.
//
// What is learned from throttled answers binds only calls with the same method and
// credentials. [brace.WithQuota] names a quota that those do not show.
//
// An error has the status of the last attempt, details included. If there was
// none, an open breaker is Unavailable, a full bulkhead or rate limit is
// ResourceExhausted, no time left is DeadlineExceeded, and a missing key is
// InvalidArgument. Either way [errors.Is] finds brace's reason. A call that its
// caller cancelled is Canceled, even after a failed attempt.
//
// The call options Header, Trailer, Peer and OnFinish are served once, from the
// last attempt.
func UnaryClientInterceptor(p brace.Policy, cfg ClientConfig) grpc.UnaryClientInterceptor {
	c := newClient(p, cfg)
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn,
		invoker grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		ctx, call := c.begin(ctx, cc, method, opts)
		message, isProto := reply.(proto.Message)
		if isProto && reply == req {
			req = proto.Clone(message) // A reply must not change what a retry sends.
		}
		err := call.whenReady(ctx, p, func(ctx context.Context) error {
			_, err := brace.Get(ctx, p, func(ctx context.Context) (struct{}, error) {
				// A server can send a message and then an error, and some codecs merge.
				if isProto && call.last.mayHaveReplied() && message.ProtoReflect().IsValid() {
					proto.Reset(message)
				}
				ctx = call.outgoing(ctx)
				if err := invoker(ctx, method, req, reply, cc, call.nextAttempt(nil)...); err != nil {
					return struct{}{}, call.classify(ctx, err, call.sentKey)
				}
				return struct{}{}, nil
			})
			return err
		})
		err = call.errorForCaller(ctx, err)
		call.finish(err)
		return err
	}
}

type client struct {
	idempotent, quiet methodSet
	sendPriority      bool
	override          func(Attempt) brace.Verdict
}

func newClient(p brace.Policy, cfg ClientConfig) *client {
	if p == nil {
		panic(errors.New("bracegrpc: the interceptor's policy is nil; want a brace.Policy"))
	}
	must(cfg.Validate())
	return &client{newMethodSet(cfg.Idempotent), newMethodSet(cfg.QuietStreams), cfg.SendPriority, cfg.Classify}
}
