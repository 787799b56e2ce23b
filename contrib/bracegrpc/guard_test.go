package bracegrpc_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

var guards = []grpc.ServerOption{
	grpc.ChainUnaryInterceptor(bracegrpc.UnaryRetryGuard),
	grpc.ChainStreamInterceptor(bracegrpc.StreamRetryGuard),
}

// doing returns a service whose every method runs work.
func doing(work func(context.Context) error) *service {
	return &service{
		unary:  func(ctx context.Context, _ int) (*reply, error) { return &reply{}, work(ctx) },
		stream: func(s serverStream, _ int) error { return work(s.Context()) },
	}
}

func TestFiveHopsRetryInOneLayer(t *testing.T) {
	unary := func(ctx context.Context, client pb.TestServiceClient) error {
		_, err := client.UnaryCall(ctx, &request{})
		return err
	}
	stream := func(ctx context.Context, client pb.TestServiceClient) error {
		_, err := download(ctx, client)
		return err
	}
	requestsAtTheEnd := func(call func(context.Context, pb.TestServiceClient) error, opts ...grpc.ServerOption) int {
		onlyRetry := func() brace.Policy {
			return brace.NewRetry(brace.RetryConfig{BaseDelay: 1, Budget: brace.NewBudget(brace.BudgetConfig{Unlimited: true})})
		}
		last := failing(errUnavailable)
		client := serve(t, last).client(t, onlyRetry(), allIdempotent)
		for range 4 {
			next := client
			hop := doing(func(ctx context.Context) error {
				_ = call(ctx, next)
				return errUnavailable // a fresh error, which says nothing of retries
			})
			client = serve(t, hop, opts...).client(t, onlyRetry(), allIdempotent)
		}
		assert.Equal(t, codes.Unavailable, status.Code(call(t.Context(), client)))
		return last.count()
	}

	assert.Equal(t, 3, requestsAtTheEnd(unary, guards...))
	assert.Equal(t, 3, requestsAtTheEnd(stream, guards...))
	assert.Equal(t, 243, requestsAtTheEnd(unary))
}

func TestGuardsAnswer(t *testing.T) {
	errPlain := errors.New("plain")
	through := func(p brace.Policy, errs ...error) func(context.Context) error {
		return func(ctx context.Context) error {
			return p.Do(ctx, func(ctx context.Context) error { return errs[min(brace.Attempt(ctx), len(errs))-1] })
		}
	}
	retry := func() brace.Policy { return dependency(t, brace.Config{}) }
	gaveUpDownstream := brace.Mark(errPlain, brace.Verdict{GaveUp: true, Retry: brace.NotRetryable})

	for name, tt := range map[string]struct {
		work    func(context.Context) error
		code    codes.Code
		forbids bool
	}{
		"handler's own status":   {through(brace.Chain(), errUnavailable), codes.Unavailable, false},
		"handler's own error":    {through(brace.Chain(), errPlain), codes.Unknown, false},
		"recovered by a retry":   {through(retry(), errPlain, nil), codes.OK, false},
		"gave up":                {through(retry(), errPlain), codes.Unavailable, true},
		"gave up downstream":     {through(retry(), gaveUpDownstream), codes.Unavailable, true},
		"gave up on timeouts":    {through(retry(), context.DeadlineExceeded), codes.DeadlineExceeded, true},
		"unsafe to repeat":       {through(retry(), brace.NoRetry(errUnavailable)), codes.Unavailable, true},
		"retried, then told no":  {through(retry(), errPlain, brace.Permanent(errPlain)), codes.Unknown, true},
		"refused by a breaker":   {through(openBreaker(t), nil), codes.Unavailable, true},
		"refused by a bulkhead":  {through(fullBulkhead(t), nil), codes.ResourceExhausted, true},
		"gave up, but recovered": {func(ctx context.Context) error { _ = through(retry(), errPlain)(ctx); return nil }, codes.OK, false},
	} {
		t.Run(name, func(t *testing.T) {
			client := serve(t, doing(tt.work), guards...).plainClient(t)
			var trailers [2]metadata.MD
			_, unaryErr := client.UnaryCall(t.Context(), &request{}, grpc.Trailer(&trailers[0]))
			_, streamErr := download(t.Context(), client, grpc.Trailer(&trailers[1]))

			for i, err := range []error{unaryErr, streamErr} {
				assert.Equal(t, tt.code, status.Code(err), "%v", err)
				if tt.forbids {
					assert.Equal(t, []string{"-1"}, trailers[i].Get(pushback))
				} else {
					assert.Empty(t, trailers[i].Get(pushback))
				}
			}
		})
	}
}

func TestNativeRetriesObeyTheGuard(t *testing.T) {
	d := dependency(t, brace.Config{})
	svc := doing(func(ctx context.Context) error {
		return d.Do(ctx, func(context.Context) error { return errUnavailable })
	})
	conn := serve(t, svc, guards...).dial(t, grpc.WithDefaultServiceConfig(nativeRetries))

	_, err := pb.NewTestServiceClient(conn).UnaryCall(t.Context(), &request{})
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.Equal(t, 1, svc.count())
}
