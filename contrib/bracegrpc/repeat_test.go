package bracegrpc_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

// init registers a service with idempotency_level options, as generated code would.
func init() {
	const types = `input_type: ".grpc.testing.SimpleRequest" output_type: ".grpc.testing.SimpleResponse"`
	var file descriptorpb.FileDescriptorProto
	must(prototext.Unmarshal([]byte(`
		name: "shop.proto" package: "shop" dependency: "grpc/testing/messages.proto"
		service {
			name: "Stock"
			method { name: "Get" options { idempotency_level: NO_SIDE_EFFECTS } `+types+` }
			method { name: "Set" options { idempotency_level: IDEMPOTENT } `+types+` }
			method { name: "Take" `+types+` }
		}`), &file))
	descriptor, err := protodesc.NewFile(&file, protoregistry.GlobalFiles)
	must(err)
	must(protoregistry.GlobalFiles.RegisterFile(descriptor))
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func TestOnlyListedMethodsAreRepeated(t *testing.T) {
	for pattern, runs := range map[string]int{
		"*":                                    3,
		"/grpc.testing.TestService/*":          3,
		"/grpc.testing.TestService/UnaryCall":  3,
		"  grpc.testing.TestService/UnaryCall": 3,
		"/grpc.testing.TestService/EmptyCall":  1,
		"/grpc.testing.Test/*":                 1,
	} {
		svc := failing(errUnavailable)
		client := serve(t, svc).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{Idempotent: []string{pattern}})
		_, _ = client.UnaryCall(t.Context(), &request{})
		assert.Equal(t, runs, svc.count(), pattern)
	}
}

func TestProtoCanDeclareAMethodIdempotent(t *testing.T) {
	s := serve(t, &service{}, grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return errUnavailable }))
	for method, attempts := range map[string]uint64{"Get": 3, "Set": 3, "Take": 1, "Undeclared": 1} {
		d := dependency(t, brace.Config{})
		_ = s.dial(t, intercept(d, bracegrpc.ClientConfig{})...).Invoke(t.Context(), "/shop.Stock/"+method, &request{}, &reply{})
		assert.Equal(t, attempts, d.Stats().Attempts, method)
	}
}

func TestBadClientConfigNamesEachMistake(t *testing.T) {
	cfg := bracegrpc.ClientConfig{Idempotent: []string{"shop.Stock.Get", "/shop.Stock/Get*"}, QuietStreams: []string{""}}
	err := cfg.Validate()
	assert.ErrorContains(t, err, `ClientConfig.Idempotent[0] is "shop.Stock.Get"; want "/package.Service/Method"`)
	assert.ErrorContains(t, err, `ClientConfig.Idempotent[1] is "/shop.Stock/Get*"`)
	assert.ErrorContains(t, err, `ClientConfig.QuietStreams[0] is ""`)
	assert.PanicsWithError(t, err.Error(), func() { bracegrpc.UnaryClientInterceptor(brace.Chain(), cfg) })
	assert.Panics(t, func() { bracegrpc.StreamClientInterceptor(nil, allIdempotent) })
}

func TestKeyMakesAWriteRepeatable(t *testing.T) {
	ctx := t.Context()
	keysSent := func(ctx context.Context, cfg brace.Config) []string {
		svc := failing(errUnavailable)
		_, _ = serve(t, svc).client(t, dependency(t, cfg), bracegrpc.ClientConfig{}).UnaryCall(ctx, &request{})
		assert.Equal(t, max(len(svc.keys()), 1), svc.count(), "one key for each run, or one run")
		return svc.keys()
	}
	thrice := func(key string) []string { return []string{key, key, key} }

	assert.Empty(t, keysSent(ctx, brace.Config{}))
	assert.Empty(t, keysSent(withKey(ctx, ""), brace.Config{}))
	assert.Equal(t, thrice("offered"), keysSent(brace.WithIdempotencyKey(ctx, "offered"), brace.Config{}))
	assert.Equal(t, thrice("own"), keysSent(withKey(ctx, "own"), brace.Config{RequireKey: true}))
	assert.Equal(t, thrice("own"), keysSent(withKey(brace.WithIdempotencyKey(ctx, "offered"), "own"), brace.Config{SendKeys: true}))
	assert.Equal(t, []string{"once"}, keysSent(brace.AtMostOnce(withKey(ctx, "once")), brace.Config{}))

	made := keysSent(ctx, brace.Config{SendKeys: true})
	require.NotEmpty(t, made)
	assert.Equal(t, thrice(made[0]), made)
}

func TestBlankKeyIsNoKey(t *testing.T) {
	for _, blank := range []string{" ", "\t", "  \n"} {
		for _, ctx := range []context.Context{withKey(t.Context(), blank), brace.WithIdempotencyKey(t.Context(), blank)} {
			svc := failing(errUnavailable)
			s := serve(t, svc)
			_, _ = s.client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{}).UnaryCall(ctx, &request{})
			assert.Equal(t, 1, svc.count())
			assert.Empty(t, svc.keys())

			_, err := s.client(t, dependency(t, brace.Config{RequireKey: true}), bracegrpc.ClientConfig{}).UnaryCall(ctx, &request{})
			assert.ErrorIs(t, err, brace.ErrKeyRequired)

			_, _ = s.client(t, brace.Chain(), bracegrpc.ClientConfig{}).UnaryCall(withKey(ctx, "real"), &request{})
			assert.Equal(t, []string{"real"}, svc.keys())
		}
	}
}

func TestWriteHasOneKeyHoweverThePoliciesAreStacked(t *testing.T) {
	retry := func(persistent bool) brace.Policy {
		return brace.NewRetry(brace.RetryConfig{BaseDelay: time.Microsecond, Persistent: persistent})
	}
	keyed := func(disabled bool) *brace.Dependency {
		return dependency(t, brace.Config{SendKeys: true, Retry: brace.RetryConfig{Disabled: disabled}})
	}
	for name, c := range map[string]struct {
		policy brace.Policy
		runs   int
	}{
		"retry outside":      {brace.Chain(retry(false), keyed(true)), 3},
		"persistent outside": {brace.Chain(retry(true), keyed(false)), 9},
		"wrapped":            {brace.Chain(retry(false), brace.PolicyFunc(keyed(true).Do)), 3},
		"both wrapped":       {brace.Chain(brace.PolicyFunc(retry(true).Do), brace.PolicyFunc(keyed(true).Do)), 3},
	} {
		svc := failing(errUnavailable)
		_, _ = serve(t, svc).client(t, c.policy, bracegrpc.ClientConfig{}).UnaryCall(t.Context(), &request{})
		assert.Len(t, svc.keys(), c.runs, name)
		assert.Len(t, slices.Compact(svc.keys()), 1, name)
	}
}

func TestOuterRetryDoesNotRepeatAWriteUnderANewKey(t *testing.T) {
	svc := failing(errUnavailable)
	client := serve(t, svc).client(t, brace.NewIdempotency(brace.IdempotencyConfig{}), bracegrpc.ClientConfig{})
	outer := dependency(t, brace.Config{})

	_ = outer.Do(t.Context(), func(ctx context.Context) error {
		_, err := client.UnaryCall(ctx, &request{})
		return err
	})
	assert.Equal(t, 1, svc.count())

	_ = outer.Do(t.Context(), func(ctx context.Context) error {
		_, err := client.UnaryCall(brace.WithIdempotencyKey(ctx, "stable"), &request{})
		return err
	})
	assert.Equal(t, []string{"stable", "stable", "stable"}, svc.keys()[1:])
}

func TestNestedCallsDoNotCarryTheKey(t *testing.T) {
	tokens := failing(errUnavailable)
	tokenClient := serve(t, tokens).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{})

	t.Run("from a keyed fn", func(t *testing.T) {
		_ = brace.NewIdempotency(brace.IdempotencyConfig{}).Do(t.Context(), func(ctx context.Context) error {
			_, err := tokenClient.UnaryCall(ctx, &request{})
			return err
		})
	})
	t.Run("from an inner interceptor", func(t *testing.T) {
		refresh := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, into any,
			cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
		) error {
			_, _ = tokenClient.UnaryCall(ctx, &request{})
			return invoke(ctx, method, req, into, cc, opts...)
		})
		svc := failing(nil)
		client := serve(t, svc).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{}, refresh)
		_, err := client.UnaryCall(brace.WithIdempotencyKey(t.Context(), "order-1"), &request{})
		require.NoError(t, err)
		assert.Equal(t, []string{"order-1"}, svc.keys())
	})
	assert.Equal(t, 2, tokens.count())
	assert.Empty(t, tokens.keys())
}

func TestRequestedPauseIsHonoured(t *testing.T) {
	for name, tt := range map[string]struct {
		pushback  []string
		retryInfo time.Duration
		pause     time.Duration // before the second attempt
		stop      error         // why there is none
		forbidden bool
	}{
		"pushback":          {pushback: []string{"2000"}, pause: 2 * time.Second},
		"zero pushback":     {pushback: []string{"0"}},
		"RetryInfo":         {retryInfo: 3 * time.Second, pause: 3 * time.Second},
		"past RetryInfo":    {retryInfo: -time.Second},
		"longer pushback":   {pushback: []string{"4000"}, retryInfo: time.Second, pause: 4 * time.Second},
		"longer RetryInfo":  {pushback: []string{"1000"}, retryInfo: 4 * time.Second, pause: 4 * time.Second},
		"above the ceiling": {retryInfo: time.Hour, stop: brace.ErrPauseTooLong},
		"overflowing":       {pushback: []string{"99999999999999999999"}, stop: brace.ErrPauseTooLong},
		"negative":          {pushback: []string{"-1"}, retryInfo: time.Second, forbidden: true},
		"junk":              {pushback: []string{"1.5s"}, forbidden: true},
		"empty":             {pushback: []string{""}, forbidden: true},
		"given twice":       {pushback: []string{"1", "2"}, forbidden: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				failure := errUnavailable
				if tt.retryInfo != 0 {
					failure = withRetryInfo(t, codes.Unavailable, tt.retryInfo)
				}
				svc := &service{unary: func(ctx context.Context, run int) (*reply, error) {
					if run > 1 {
						return &reply{}, nil
					}
					_ = grpc.SetTrailer(ctx, metadata.MD{pushback: tt.pushback})
					return nil, failure
				}}
				start := time.Now()
				_, err := serveInBubble(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent).UnaryCall(t.Context(), &request{})

				assert.GreaterOrEqual(t, time.Since(start), tt.pause)
				assert.LessOrEqual(t, time.Since(start), tt.pause*5/4+time.Millisecond)
				assert.Equal(t, tt.forbidden, brace.VerdictOf(err).Retry == brace.NotRetryable)
				if !tt.forbidden {
					assert.ErrorIs(t, err, tt.stop)
				}
			})
		})
	}
}

func TestPauseDoesNotMakeAWriteRepeatable(t *testing.T) {
	svc := failing(withRetryInfo(t, codes.ResourceExhausted, time.Millisecond))
	_, err := serve(t, svc).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{}).UnaryCall(t.Context(), &request{})
	assert.Equal(t, 1, svc.count())
	assert.Equal(t, time.Millisecond, brace.VerdictOf(err).RetryAfter)
}

func TestReplayedErrorIsNotRetried(t *testing.T) {
	svc := &service{unary: func(ctx context.Context, _ int) (*reply, error) {
		_ = grpc.SetHeader(ctx, metadata.Pairs("idempotent-replayed", "true"))
		return nil, errUnavailable
	}}
	_, _ = serve(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent).UnaryCall(t.Context(), &request{})
	assert.Equal(t, 1, svc.count())
}

const nativeRetries = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3,
	"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`

func TestNativeRetriesMultiplyUnlessDisabled(t *testing.T) {
	for runs, option := range map[int]grpc.DialOption{9: grpc.EmptyDialOption{}, 3: grpc.WithDisableRetry()} {
		svc := failing(errUnavailable)
		conn := serve(t, svc).dial(t, option, grpc.WithDefaultServiceConfig(nativeRetries),
			grpc.WithUnaryInterceptor(bracegrpc.UnaryClientInterceptor(dependency(t, brace.Config{}), allIdempotent)))
		_, err := pb.NewTestServiceClient(conn).UnaryCall(t.Context(), &request{})
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.Equal(t, runs, svc.count())
	}
}
