package bracegrpc_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
)

type brokenCompressor struct{ encoding.Compressor }

func (brokenCompressor) Name() string { return "broken" }
func (brokenCompressor) Compress(io.Writer) (io.WriteCloser, error) {
	return nil, errors.New("no memory")
}

func init() { encoding.RegisterCompressor(brokenCompressor{encoding.GetCompressor(gzip.Name)}) }

const invalidUTF8 = "\xff"

// fragile has a breaker that one failure opens.
func fragile(t testing.TB) *brace.Dependency {
	return dependency(t, brace.Config{Breaker: brace.BreakerConfig{FailureCount: 1}})
}

func TestMessageThatCannotTravelIsNeutral(t *testing.T) {
	large := &request{Payload: &pb.Payload{Body: make([]byte, 5000)}}
	otherSchema := new(pb.Empty)
	otherSchema.ProtoReflect().SetUnknown([]byte("\x1a\x01\xff")) // a request's field 3 is a message, and this is none
	for name, c := range map[string]struct {
		req, reply any
		option     grpc.CallOption
		notSent    bool
	}{
		"invalid UTF-8":                      {&request{ResponseStatus: &pb.EchoStatus{Message: invalidUTF8}}, &reply{}, grpc.EmptyCallOption{}, true},
		"request is not protobuf":            {"text", &reply{}, grpc.EmptyCallOption{}, true},
		"compressor fails":                   {large, &reply{}, grpc.UseCompressor("broken"), true},
		"over the caller's limit":            {large, &reply{}, grpc.MaxCallSendMsgSize(10), true},
		"over the server's limit":            {large, &reply{}, grpc.EmptyCallOption{}, false},
		"over the server's limit, once open": {large, &reply{}, grpc.UseCompressor(gzip.Name), false},
		"request of another schema":          {otherSchema, &reply{}, grpc.EmptyCallOption{}, false},
		"reply over the caller's limit":      {&request{}, &reply{}, grpc.MaxCallRecvMsgSize(10), false},
		"reply is not protobuf":              {&request{}, new(string), grpc.EmptyCallOption{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			d := fragile(t)
			conn := serve(t, &service{unary: func(context.Context, int) (*reply, error) {
				return &reply{Username: strings.Repeat("a", 100)}, nil
			}}, grpc.MaxRecvMsgSize(1000)).dial(t, intercept(d, allIdempotent)...)
			for range 10 {
				err := conn.Invoke(t.Context(), pb.TestService_UnaryCall_FullMethodName, c.req, c.reply, c.option)
				require.Error(t, err)
				assert.Equal(t, brace.Neutral, brace.VerdictOf(err).Outcome, err)
				assert.Equal(t, c.notSent, brace.NotSent(err), err)
			}
			assert.EqualValues(t, 10, d.Stats().Attempts)
			assert.Equal(t, brace.StateClosed, d.Stats().State)
		})
	}
}

func TestServerThatCannotSendAGoodReplyHasFailed(t *testing.T) {
	d := fragile(t)
	_, err := serve(t, &service{unary: func(context.Context, int) (*reply, error) {
		return &reply{Username: invalidUTF8}, nil
	}}).client(t, d, allIdempotent).UnaryCall(t.Context(), &request{})

	assert.ErrorContains(t, err, "error while marshaling")
	assert.False(t, brace.NotSent(err))
	assert.Equal(t, brace.StateOpen, d.Stats().State)
}

func TestStreamRequestThatCannotBeMarshalledIsNeutral(t *testing.T) {
	d := fragile(t)
	client := serve(t, &service{stream: func(s serverStream, _ int) error {
		_ = send(s, 1)
		<-s.Context().Done()
		return nil
	}}).client(t, d, allIdempotent)
	bad := &pb.StreamingOutputCallRequest{ResponseStatus: &pb.EchoStatus{Message: invalidUTF8}}

	_, err := client.StreamingOutputCall(t.Context(), bad)
	assert.Equal(t, codes.Internal, status.Code(err))
	assert.True(t, brace.NotSent(err))

	duplex, err := client.FullDuplexCall(t.Context())
	require.NoError(t, err)
	require.NoError(t, duplex.Send(&pb.StreamingOutputCallRequest{}))
	_, err = duplex.Recv()
	require.NoError(t, err)
	assert.Equal(t, codes.Internal, status.Code(duplex.Send(bad)))
	_, err = duplex.Recv()
	assert.Equal(t, brace.Neutral, brace.VerdictOf(err).Outcome, err)
	assert.False(t, brace.NotSent(err), "the first message arrived")

	assert.Equal(t, brace.StateClosed, d.Stats().State)
}

func TestClosingTheClientDuringACallIsNeutral(t *testing.T) {
	d, running := fragile(t), make(chan struct{})
	conn := serve(t, &service{unary: func(ctx context.Context, _ int) (*reply, error) {
		close(running)
		<-ctx.Done()
		return nil, ctx.Err()
	}}).dial(t, intercept(d, allIdempotent)...)
	go func() { <-running; _ = conn.Close() }()

	_, err := pb.NewTestServiceClient(conn).UnaryCall(t.Context(), &request{})

	assert.Error(t, err)
	assert.False(t, brace.NotSent(err))
	assert.EqualValues(t, 1, d.Stats().Attempts)
	assert.Zero(t, d.Stats().Failures)
	assert.Equal(t, brace.StateClosed, d.Stats().State)
}

func TestClientThatIsSetUpWronglyIsNotRetriedEvenIfPatient(t *testing.T) {
	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	trusting := web.Client().Transport.(*http.Transport).TLSClientConfig
	secure := func(auth tls.ClientAuthType) string {
		// From TLS 1.3 on, a client may find the connection closed before it reads the server's alert.
		cfg := &tls.Config{Certificates: web.TLS.Certificates, ClientAuth: auth, MaxVersion: tls.VersionTLS12}
		return serve(t, failing(nil), grpc.Creds(credentials.NewTLS(cfg))).address
	}
	unknown := trusting.Clone()
	unknown.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &web.TLS.Certificates[0], nil }
	for name, c := range map[string]struct {
		address  string
		tls      *tls.Config
		failures int
	}{
		"TLS to a plain port":          {serve(t, failing(nil)).address, trusting, 0},
		"a port out of range":          {"127.0.0.1:99999", trusting, 0},
		"no port":                      {"127.0.0.1", trusting, 0},
		"its certificate is not known": {secure(tls.RequireAndVerifyClientCert), unknown, 0},
		"the server's is not trusted":  {secure(tls.NoClientCert), new(tls.Config), 1},
	} {
		d := dependency(t, brace.Config{Deadline: 10 * time.Second})
		conn, err := grpc.NewClient("passthrough:///"+c.address,
			append(intercept(d, allIdempotent), grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(c.tls)))...)
		require.NoError(t, err)
		_, err = pb.NewTestServiceClient(conn).UnaryCall(brace.Patient(t.Context()), &request{})
		_ = conn.Close()

		assert.True(t, brace.NotSent(err), name)
		assert.EqualValues(t, 1, d.Stats().Attempts, "%s: %v", name, err)
		assert.EqualValues(t, c.failures, d.Stats().Failures, "%s: %v", name, err)
	}
}
