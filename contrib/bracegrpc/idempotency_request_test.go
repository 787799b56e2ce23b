package bracegrpc_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/brace-go/brace/contrib/bracegrpc"
	"github.com/brace-go/brace/dedup"
)

// direct calls the interceptor as a server would, for what a client cannot send.
func direct(cfg bracegrpc.IdempotencyConfig) func(method, key string, req any, handler grpc.UnaryHandler) (any, error) {
	cfg.Scope = func(context.Context) string { return "shop" }
	interceptor := bracegrpc.Idempotency(cfg)
	return func(method, key string, req any, handler grpc.UnaryHandler) (any, error) {
		ctx := metadata.NewIncomingContext(context.Background(), metadata.Pairs(keyHeader, key))
		return interceptor(ctx, req, &grpc.UnaryServerInfo{FullMethod: method}, handler)
	}
}

func counting(runs *int) grpc.UnaryHandler {
	return func(context.Context, any) (any, error) {
		*runs++
		return &reply{}, nil
	}
}

func TestKeysAsPeopleWriteThemAreOneKey(t *testing.T) {
	svc := charging()
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{})).plainClient(t)
	for _, keys := range [][]string{{"order 1"}, {`"order 1"`}, {" order 1 "}, {"order 1", `"order 1"`}} {
		_, err := client.UnaryCall(withKey(t.Context(), keys...), &request{})
		assert.NoError(t, err, keys)
	}
	assert.Equal(t, 1, svc.count())
}

func TestUnusableKeyIsRefusedWithItsReason(t *testing.T) {
	svc, outcomes := charging(), make(chan dedup.Outcome, 1)
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{
		RequireKeyFor: []string{"*"},
		Dedup:         dedup.Config{Observer: func(_ context.Context, e dedup.Event) { outcomes <- e.Outcome }},
	})).plainClient(t)
	ctx := t.Context()

	for _, tt := range []struct {
		ctx             context.Context
		reason, message string
	}{
		{ctx, "IDEMPOTENCY_KEY_MISSING", "needs the metadata idempotency-key"},
		{withKey(ctx, ""), "IDEMPOTENCY_KEY_MALFORMED", "is empty"},
		{withKey(ctx, `"open`), "IDEMPOTENCY_KEY_MALFORMED", "not one quoted string"},
		{withKey(ctx, `"a\n"`), "IDEMPOTENCY_KEY_MALFORMED", "not printable ASCII"},
		{withKey(ctx, strings.Repeat("k", 256)), "IDEMPOTENCY_KEY_MALFORMED", "has 256 characters; the limit is 255"},
		{withKey(ctx, "a", "b"), "IDEMPOTENCY_KEY_MALFORMED", "different keys"},
		{metadata.AppendToOutgoingContext(withKey(ctx, "k"), "tenant", ""), "IDEMPOTENCY_SCOPE_MISSING", "identified caller"},
	} {
		_, err := client.UnaryCall(tt.ctx, &request{})
		assertProblem(t, err, codes.InvalidArgument, tt.reason)
		assert.ErrorContains(t, err, tt.message)
		assert.Equal(t, dedup.Invalid, <-outcomes)
	}
	assert.Zero(t, svc.count())
}

func TestTenantsDoNotShareKeys(t *testing.T) {
	svc := charging()
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{})).plainClient(t)
	for i, id := range [][2]string{{"a", "k"}, {"b", "k"}, {"a", "b:c"}, {"a:b", "c"}} {
		got, err := client.UnaryCall(metadata.AppendToOutgoingContext(t.Context(), "tenant", id[0], keyHeader, id[1]), &request{})
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprint("charge ", i+1), got.GetUsername())
	}
}

func TestCallWithoutAKeyJustRuns(t *testing.T) {
	svc := charging()
	client := serve(t, svc, deduplicating(bracegrpc.IdempotencyConfig{RequireKeyFor: []string{"/shop.Stock/*"}})).plainClient(t)
	for range 2 {
		_, err := client.UnaryCall(t.Context(), &request{})
		assert.NoError(t, err)
	}
	assert.Equal(t, 2, svc.count())
}

func TestReadsAndExemptMethodsAreNotStored(t *testing.T) {
	call := direct(bracegrpc.IdempotencyConfig{Exempt: []string{"/shop.Stock/List"}})
	for method, want := range map[string]int{"Get": 2, "List": 2, "Set": 1, "Take": 1} {
		runs := 0
		for range 2 {
			_, err := call("/shop.Stock/"+method, method, &request{}, counting(&runs))
			assert.NoError(t, err)
		}
		assert.Equal(t, want, runs, method)
	}
}

func TestOrderOfMapKeysDoesNotChangeTheFingerprint(t *testing.T) {
	call, runs := direct(bracegrpc.IdempotencyConfig{}), 0
	for range 20 {
		req, err := structpb.NewStruct(map[string]any{"a": 1, "b": 2, "c": 3, "d": 4})
		require.NoError(t, err)
		_, err = call("/shop.Stock/Take", "k", req, counting(&runs))
		assert.NoError(t, err)
	}
	assert.Equal(t, 1, runs)
}

func TestFingerprintCanLeaveOutAField(t *testing.T) {
	call, runs := direct(bracegrpc.IdempotencyConfig{Fingerprint: func(_ context.Context, req proto.Message) []byte {
		return fmt.Append(nil, req.(*request).GetResponseSize())
	}}), 0
	_, err := call("/shop.Stock/Take", "k", &request{ResponseSize: 10}, counting(&runs))
	assert.NoError(t, err)
	_, err = call("/shop.Stock/Take", "k", &request{ResponseSize: 10, FillUsername: true}, counting(&runs))
	assert.NoError(t, err)
	_, err = call("/shop.Stock/Take", "k", &request{ResponseSize: 99}, counting(&runs))
	assertProblem(t, err, codes.FailedPrecondition, "IDEMPOTENCY_MISMATCH")
	assert.Equal(t, 1, runs)
}

func TestOtherCodecsNeverRunTwice(t *testing.T) {
	call := direct(bracegrpc.IdempotencyConfig{})
	answer := func(context.Context, any) (any, error) { return "text", nil }

	_, err := call("/shop.Stock/Take", "k", "text", nil)
	assertProblem(t, err, codes.Internal, "IDEMPOTENCY_REQUEST_UNREADABLE")

	got, err := call("/shop.Stock/Take", "k", &request{}, answer)
	assert.NoError(t, err)
	assert.Equal(t, "text", got)
	_, err = call("/shop.Stock/Take", "k", &request{}, nil)
	assertProblem(t, err, codes.Internal, "IDEMPOTENCY_ANSWER_NOT_KEPT")
}

func TestBadIdempotencyConfigNamesEachMistake(t *testing.T) {
	cfg := bracegrpc.IdempotencyConfig{RequireKeyFor: []string{"Take"}, Exempt: []string{"Get"}, Dedup: dedup.Config{TTL: -1}}
	err := cfg.Validate()
	for _, field := range []string{"Scope is nil", `RequireKeyFor[0] is "Take"`, `Exempt[0] is "Get"`, "TTL is -1ns"} {
		assert.ErrorContains(t, err, field)
	}
	assert.PanicsWithError(t, err.Error(), func() { bracegrpc.Idempotency(cfg) })
}

func FuzzKey(f *testing.F) {
	for _, seed := range []string{"k", ` "a\"b" `, `"`, "", "é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		call, runs := direct(bracegrpc.IdempotencyConfig{}), 0
		_, first := call("/shop.Stock/Take", key, &request{}, counting(&runs))
		_, second := call("/shop.Stock/Take", " "+key+"\t", &request{}, counting(&runs))
		assert.Equal(t, status.Code(first), status.Code(second))
		if first == nil {
			assert.Equal(t, 1, runs)
		} else {
			assertProblem(t, first, codes.InvalidArgument, "IDEMPOTENCY_KEY_MALFORMED")
			assert.Zero(t, runs)
		}
	})
}
