package bracegrpc_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/brace-go/brace/contrib/bracegrpc"
	"github.com/brace-go/brace/dedup"
)

// These bytes are in users' stores. If a test of them fails, add a version.
const (
	goldenPayload = "brace/grpc/v1:35:/grpc.testing.TestService/UnaryCall\x10\x0a"
	goldenReply   = "\x01" +
		"\x0a\x38" + "\x0a\x2ftype.googleapis.com/grpc.testing.SimpleResponse" + "\x12\x05\x12\x03ada" +
		"\x1a\x03a:1" + "\x1a\x03a:2" + "\x1a\x03b:3" + "\x22\x03t:4"
	goldenFailure = "\x01" + "\x12\x08" + "\x08\x05\x12\x04gone"
)

// storing returns a store in which dedup has recorded value for the golden request.
func storing(t testing.TB, value string) dedup.Store {
	store := dedup.NewMemoryStore(dedup.MemoryConfig{})
	_, err := dedup.NewRunner(store, dedup.Config{}).Do(t.Context(), goldenRequest,
		func(context.Context) ([]byte, error) { return []byte(value), nil })
	require.NoError(t, err)
	return store
}

var goldenRequest = dedup.Request{Scope: "shop", Key: "k", Payload: []byte(goldenPayload)}

func callWithStore(t *testing.T, svc *service, store dedup.Store, opts ...grpc.CallOption) (*reply, error) {
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{Store: store})).plainClient(t)
	return client.UnaryCall(withKey(t.Context(), "k"), &request{ResponseSize: 10}, opts...)
}

func TestFingerprintAndAnswerAreWrittenInVersion1(t *testing.T) {
	for golden, svc := range map[string]*service{
		goldenFailure: failing(status.Error(codes.NotFound, "gone")),
		goldenReply: {unary: func(ctx context.Context, _ int) (*reply, error) {
			_ = grpc.SetHeader(ctx, metadata.Pairs("b", "3", "a", "1", "a", "2"))
			return &reply{Username: "ada"}, grpc.SetTrailer(ctx, metadata.Pairs("t", "4"))
		}},
	} {
		store := dedup.NewMemoryStore(dedup.MemoryConfig{})
		_, _ = callWithStore(t, svc, store)

		result, _ := dedup.NewRunner(store, dedup.Config{}).Do(t.Context(), goldenRequest, nil)
		assert.Equal(t, dedup.Replayed, result.Outcome)
		assert.Equal(t, golden, string(result.Value))
	}
}

func TestVersion1IsRead(t *testing.T) {
	var header, trailer metadata.MD
	got, err := callWithStore(t, charging(), storing(t, goldenReply), grpc.Header(&header), grpc.Trailer(&trailer))
	require.NoError(t, err)
	assert.Equal(t, "ada", got.GetUsername())
	assert.Equal(t, []string{"1", "2"}, header.Get("a"))
	assert.Equal(t, []string{"4"}, trailer.Get("t"))

	_, err = callWithStore(t, charging(), storing(t, goldenFailure))
	assert.ErrorIs(t, err, status.Error(codes.NotFound, "gone"))
}

func TestReplyOfARenamedTypeIsStillReplayed(t *testing.T) {
	got, err := callWithStore(t, charging(), storing(t, strings.Replace(goldenReply, "Simple", "Former", 1)))
	require.NoError(t, err)
	assert.Equal(t, "ada", got.GetUsername())
}

func TestUnreadableAnswerDoesNotRunTheHandler(t *testing.T) {
	for name, stored := range map[string]string{
		"later version":   "\x02" + goldenReply[1:],
		"cut short":       goldenReply[:20],
		"no body":         "\x01",
		"reply and error": goldenReply + goldenFailure[1:],
		"unknown field":   goldenReply + "\x2a\x00",
		"not bytes":       goldenReply + "\x18\x01",
	} {
		t.Run(name, func(t *testing.T) {
			svc := charging()
			_, err := callWithStore(t, svc, storing(t, stored))
			assertProblem(t, err, codes.Unavailable, "IDEMPOTENCY_STORE_FAILURE")
			assert.Zero(t, svc.count())
		})
	}
}

func FuzzStoredAnswer(f *testing.F) {
	f.Add(goldenReply)
	f.Add(goldenFailure)
	f.Fuzz(func(t *testing.T, stored string) {
		const method = "/grpc.testing.TestService/UnaryCall"
		runs := 0
		got, err := direct(bracegrpc.IdempotencyConfig{Store: storing(t, stored)})(method, "k", &request{ResponseSize: 10}, counting(&runs))
		require.Zero(t, runs)
		require.NotEqual(t, got == nil, err == nil, "want a reply or an error")

		// What could be read can be written, and reads the same.
		again := direct(bracegrpc.IdempotencyConfig{})
		_, _ = again(method, "k", &request{}, func(context.Context, any) (any, error) { return got, err })
		replayed, replayedErr := again(method, "k", &request{}, nil)
		require.Equal(t, status.Code(err), status.Code(replayedErr))
		if err == nil {
			require.True(t, proto.Equal(got.(proto.Message), replayed.(proto.Message)))
		}
	})
}
