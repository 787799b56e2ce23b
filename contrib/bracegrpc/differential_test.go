package bracegrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

// A diary is what a caller saw of one call, step by step, and when.
type diary struct {
	start time.Time
	lines []string
}

var errInterceptors = errors.New("an interceptor's own error")

func (d *diary) note(step string, seen ...any) {
	for i, value := range seen {
		if md, ok := value.(metadata.MD); ok {
			seen[i] = map[string][]string(md) // Its own String hides the values.
		}
	}
	// The server has the same deadline, and may act on it first.
	text := strings.ReplaceAll(fmt.Sprintln(seen...), "stream terminated by RST_STREAM with error code: CANCEL", "context deadline exceeded")
	d.lines = append(d.lines, fmt.Sprintf("%v %s: %s", time.Since(d.start), step, text))
}

//nolint:errorlint,staticcheck // Callers compare these errors.
func (d *diary) noteError(step string, err error) bool {
	s, isStatus := status.FromError(err)
	d.note(step, err, isStatus, s.Code(), s.Message(), s.Details(), err == io.EOF, err == grpc.ErrClientConnClosing, err == errInterceptors)
	return err == nil
}

// A scene is one way for a call to go, in which no policy has anything to do.
type scene struct {
	serve   func(grpc.ServerStream) error // after it has read one request
	ctx     func(context.Context, *testing.T) context.Context
	before  func(*grpc.ClientConn)
	options []grpc.CallOption
	inner   error // An inner interceptor returns this.
	request any
	late    time.Duration // The server is up only after this.

	slow    bool // A unary call would time out.
	many    bool // Only a server stream can take it.
	failure bool // It may count against the dependency.
}

type ownCredentials struct{ err error }

func (c ownCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, c.err
}
func (ownCredentials) RequireTransportSecurity() bool { return false }

func replies(texts ...string) func(grpc.ServerStream) error {
	return func(s grpc.ServerStream) error {
		_ = s.SetHeader(metadata.Pairs("first", "a"))
		s.SetTrailer(metadata.Pairs("last", "z"))
		for _, text := range texts {
			_ = s.SendMsg(wrapperspb.String(text))
		}
		return nil
	}
}

func then(first func(grpc.ServerStream) error, err error) func(grpc.ServerStream) error {
	return func(s grpc.ServerStream) error { _ = first(s); return err }
}

func fails(err error) func(grpc.ServerStream) error {
	return func(s grpc.ServerStream) error { s.SetTrailer(metadata.Pairs("last", "z")); return err }
}

func after(d time.Duration, serve func(grpc.ServerStream) error) func(grpc.ServerStream) error {
	return func(s grpc.ServerStream) error { time.Sleep(d); return serve(s) }
}

// stalls outlasts every caller, so that its answer cannot race with the caller's own error.
func stalls(grpc.ServerStream) error { time.Sleep(24 * time.Hour); return nil }

func expiresIn(d time.Duration) func(context.Context, *testing.T) context.Context {
	return func(ctx context.Context, t *testing.T) context.Context {
		ctx, cancel := context.WithTimeout(ctx, d)
		t.Cleanup(cancel)
		return ctx
	}
}

func cancelledIn(d time.Duration) func(context.Context, *testing.T) context.Context {
	return func(ctx context.Context, _ *testing.T) context.Context {
		ctx, cancel := context.WithCancelCause(ctx)
		time.AfterFunc(d, func() { cancel(errors.New("a reason of the caller's")) })
		synctest.Wait()
		return ctx
	}
}

func scenes(t *testing.T) map[string]scene {
	notFound := withRetryInfo(t, codes.NotFound, time.Second)
	tooLarge := func(s grpc.ServerStream) error { _ = replies(strings.Repeat("a", 100))(s); return stalls(s) }
	return map[string]scene{
		"one reply":                 {serve: replies("a")},
		"no reply":                  {serve: replies(), failure: true},
		"two replies":               {serve: replies("a", "b"), many: true},
		"only an OK":                {serve: fails(nil), failure: true},
		"a status with details":     {serve: fails(notFound)},
		"a status after headers":    {serve: then(replies(), notFound)},
		"a status after a reply":    {serve: then(replies("a"), notFound)},
		"Unavailable":               {serve: fails(errUnavailable), failure: true},
		"a plain Go error":          {serve: fails(errors.New("oops")), failure: true},
		"a reply after silence":     {serve: after(time.Minute, replies("a")), slow: true},
		"a status after silence":    {serve: after(time.Minute, fails(notFound)), slow: true},
		"Unavailable after silence": {serve: after(time.Minute, fails(errUnavailable)), slow: true, failure: true},

		"cancelled before":     {ctx: cancelledIn(0)},
		"expired before":       {ctx: expiresIn(0)},
		"cancelled":            {serve: stalls, ctx: cancelledIn(time.Millisecond)},
		"cancelled in silence": {serve: stalls, ctx: cancelledIn(time.Minute), slow: true},
		"expired":              {serve: stalls, ctx: expiresIn(time.Second), failure: true},
		"expired in silence":   {serve: stalls, ctx: expiresIn(time.Minute), slow: true},
		"a closed client":      {before: func(conn *grpc.ClientConn) { _ = conn.Close() }},

		"bad metadata": {ctx: func(ctx context.Context, _ *testing.T) context.Context {
			return metadata.AppendToOutgoingContext(ctx, "a b", "c")
		}},
		"credentials fail":       {options: []grpc.CallOption{grpc.PerRPCCredentials(ownCredentials{errors.New("no token")})}},
		"an unknown compressor":  {options: []grpc.CallOption{grpc.UseCompressor("none such")}},
		"an unknown codec":       {options: []grpc.CallOption{grpc.CallContentSubtype("none such")}},
		"a request too large":    {options: []grpc.CallOption{grpc.MaxCallSendMsgSize(1)}},
		"a reply too large":      {serve: tooLarge, options: []grpc.CallOption{grpc.MaxCallRecvMsgSize(10)}},
		"a request of no schema": {request: "text"},
		"an interceptor's error": {inner: errInterceptors},

		"never ready": {late: time.Hour, ctx: expiresIn(time.Minute), options: []grpc.CallOption{waitForReady}, failure: true},
	}
}

const sceneMethod = "/scene.Service/Play"

// play makes one call. desc is nil for a unary one.
func (s scene) play(t *testing.T, desc *grpc.StreamDesc, interceptors []grpc.DialOption) []string {
	handler := grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(new(wrapperspb.StringValue)); err != nil {
			return err
		}
		time.Sleep(time.Microsecond) // The client has done all of its sending.
		return s.serve(stream)
	})
	if s.inner != nil {
		interceptors = append(interceptors,
			grpc.WithChainUnaryInterceptor(func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
				return s.inner
			}),
			grpc.WithChainStreamInterceptor(func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
				return nil, s.inner
			}))
	}
	conn := serveAfter(t, s.late, new(pb.UnimplementedTestServiceServer), handler).dial(t, interceptors...)
	d, ctx, req := &diary{start: time.Now()}, t.Context(), s.request
	if req == nil {
		req = wrapperspb.String("hello")
	}
	if s.before != nil {
		s.before(conn)
	}
	if s.ctx != nil {
		ctx = s.ctx(ctx, t)
	}

	header, trailer, from := metadata.Pairs("untouched", "yes"), metadata.Pairs("untouched", "yes"), peer.Peer{}
	finishes := &diary{start: d.start}
	options := append([]grpc.CallOption{
		grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&from),
		grpc.OnFinish(func(err error) { finishes.noteError("first OnFinish", err) }),
		grpc.OnFinish(func(err error) { finishes.note("second OnFinish", status.Code(err)) }),
	}, s.options...)
	if desc == nil {
		got := wrapperspb.String("untouched")
		d.noteError("Invoke", conn.Invoke(ctx, sceneMethod, req, got, options...))
		d.note("reply", got.GetValue())
	} else {
		d.followStream(ctx, conn, desc, req, options)
	}
	synctest.Wait()
	d.note("options", header, trailer, from.Addr)
	if s.inner != nil {
		return d.lines // gRPC never sees OnFinish, and so never calls it.
	}
	return append(d.lines, finishes.lines...)
}

// followStream opens a stream as generated code does, and reads it to its end.
func (d *diary) followStream(ctx context.Context, conn *grpc.ClientConn, desc *grpc.StreamDesc, req any, options []grpc.CallOption) {
	stream, err := conn.NewStream(ctx, desc, sceneMethod, options...)
	if err == nil {
		err = stream.SendMsg(req)
	}
	if err == nil {
		err = stream.CloseSend()
	}
	if !d.noteError("open", err) {
		return
	}
	from, _ := peer.FromContext(stream.Context())
	d.note("Context", from.Addr, stream.Context().Err())
	for more := true; more; {
		got := new(wrapperspb.StringValue)
		more = d.noteError("RecvMsg", stream.RecvMsg(got)) && desc.ServerStreams
		d.note("reply", got.GetValue())
	}
	header, err := stream.Header()
	d.note("Header and Trailer", header, err, stream.Trailer())
	d.note("Context has ended", stream.Context().Err() != nil)
}

func TestCallerSeesWhatPlainGRPCShowsWhereNoPolicyActs(t *testing.T) {
	kinds := map[string]*grpc.StreamDesc{
		"unary": nil, "server stream": {ServerStreams: true}, "client stream": {ClientStreams: true},
		"duplex": {ServerStreams: true, ClientStreams: true},
	}
	for name, s := range scenes(t) {
		for kind, desc := range kinds {
			if (s.slow && desc == nil) || (s.many && (desc == nil || !desc.ServerStreams)) {
				continue
			}
			t.Run(name+", "+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					d := dependency(t, brace.Config{})
					assert.Equal(t, s.play(t, desc, nil), s.play(t, desc, intercept(d, bracegrpc.ClientConfig{})))
					assert.LessOrEqual(t, d.Stats().Attempts, uint64(1))
					if !s.failure {
						assert.Zero(t, d.Stats().Failures)
					}
				})
			})
		}
	}
}

func TestRetryOfACallWhoseReplyIsItsRequestSendsTheRequest(t *testing.T) {
	var seen []string
	handler := grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		req := new(wrapperspb.StringValue)
		_ = s.RecvMsg(req)
		if seen = append(seen, req.GetValue()); len(seen) == 1 {
			return then(replies("half"), errUnavailable)(s)
		}
		return replies("bye")(s)
	})
	synctest.Test(t, func(t *testing.T) {
		conn := serveInBubble(t, failing(nil), handler).dial(t, intercept(dependency(t, brace.Config{}), allIdempotent)...)
		both := wrapperspb.String("hello")
		assert.NoError(t, conn.Invoke(t.Context(), sceneMethod, both, both))
		synctest.Wait()
		assert.Equal(t, []string{"hello", "hello"}, seen)
	})
}

func TestAnswerThatAnInnerInterceptorTranslatesIsNoFailure(t *testing.T) {
	translate := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn,
		invoker grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		_ = invoker(ctx, method, req, reply, cc, opts...)
		return errInterceptors
	})
	for code, failures := range map[codes.Code]int{codes.NotFound: 0, codes.PermissionDenied: 0, codes.Internal: 1} {
		d := dependency(t, brace.Config{})
		_, err := serve(t, failing(status.Error(code, "no"))).client(t, d, allIdempotent, translate).UnaryCall(t.Context(), &request{})
		assert.ErrorIs(t, err, errInterceptors)
		assert.Equal(t, failures == 0, err == errInterceptors, code) //nolint:errorlint // Callers compare their own errors.
		assert.EqualValues(t, failures, d.Stats().Failures, code)
	}
}

// A headerless stream is one that a cache or a stub might return.
type headerless struct{ grpc.ClientStream }

func (headerless) Header() (metadata.MD, error) { return nil, nil }

func TestStreamOfAnInnerInterceptorLosesNoMessageForLackOfHeaders(t *testing.T) {
	hide := grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string,
		streamer grpc.Streamer, opts ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		s, err := streamer(ctx, desc, cc, method, opts...)
		return headerless{s}, err
	})
	svc := &service{stream: func(s serverStream, _ int) error { return send(s, 1, 2) }}
	got, err := download(t.Context(), serve(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent, hide))
	assert.NoError(t, err)
	assert.Equal(t, []byte{1, 2}, got)
}
