package bracegrpc_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func TestResourceExhaustedIsThrottlingUnlessItIsAboutSize(t *testing.T) {
	exhausted := status.Error(codes.ResourceExhausted, "quota")
	for name, c := range map[string]struct {
		err       error
		pushback  []string
		throttled bool
	}{
		"RetryInfo":    {withRetryInfo(t, codes.ResourceExhausted, time.Second), nil, true},
		"pushback":     {exhausted, []string{"1000"}, true},
		"no pause":     {exhausted, nil, true},
		"too large":    {status.Error(codes.ResourceExhausted, "grpc: received message larger than max (9 vs. 4)"), nil, false},
		"another code": {errUnavailable, []string{"1000"}, false},
	} {
		d := fragile(t)
		_, err := serve(t, doing(func(ctx context.Context) error {
			_ = grpc.SetTrailer(ctx, metadata.MD{pushback: c.pushback})
			return c.err
		})).client(t, d, bracegrpc.ClientConfig{}).UnaryCall(t.Context(), &request{})

		assert.Equal(t, c.throttled, brace.VerdictOf(err).Throttled, name)
		assert.Equal(t, c.throttled || name == "too large", d.Stats().State == brace.StateClosed, name)
	}
}

func TestASpentQuotaBindsOnlyItsCredentialAndMethod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spent := withRetryInfo(t, codes.ResourceExhausted, time.Hour)
		d := dependency(t, brace.Config{})
		client := serveInBubble(t, doing(func(ctx context.Context) error {
			if method, _ := grpc.Method(ctx); strings.HasSuffix(method, "/UnaryCall") && metadata.ValueFromIncomingContext(ctx, "authorization")[0] == "a" {
				return spent
			}
			return nil
		})).client(t, d, bracegrpc.ClientConfig{})
		as := func(token string) context.Context {
			return metadata.AppendToOutgoingContext(t.Context(), "authorization", token)
		}
		for range 100 {
			_, err := client.UnaryCall(as("a"), &request{})
			require.Error(t, err)
			_, err = client.UnaryCall(as("b"), &request{})
			require.NoError(t, err)
			_, err = client.EmptyCall(as("a"), &pb.Empty{})
			require.NotErrorIs(t, err, brace.ErrRateLimited)
			time.Sleep(50 * time.Millisecond)
		}
		assert.Less(t, d.Stats().Throttled, uint64(50))
	})
}

func TestPatientCallNeverRepeatsAThrottledWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := failing(withRetryInfo(t, codes.ResourceExhausted, time.Second))
		client := serveInBubble(t, svc).client(t, dependency(t, brace.Config{}), bracegrpc.ClientConfig{})
		_, err := client.UnaryCall(brace.Patient(t.Context()), &request{})
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.Equal(t, 1, svc.count())
	})
}

func TestPatientJobsFinishUnderAQuotaAtItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var used atomic.Int32
		refill := time.NewTicker(time.Second)
		defer refill.Stop()
		overQuota := withRetryInfo(t, codes.ResourceExhausted, time.Second)
		svc := doing(func(context.Context) error {
			select {
			case <-refill.C:
				used.Store(0)
			default:
			}
			if used.Add(1) > 5 {
				return overQuota
			}
			return nil
		})
		client := serveInBubble(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent)

		var jobs sync.WaitGroup
		for range 100 {
			jobs.Go(func() {
				_, err := client.UnaryCall(brace.Patient(t.Context()), &request{})
				assert.NoError(t, err)
			})
		}
		jobs.Wait()
		assert.Less(t, svc.count(), 400, "the calls were not paced")
	})
}

func TestPatientCallWaitsForAServerThatStartsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc, ready := failing(nil), time.Now().Add(2*time.Minute)
		d, err := brace.New(brace.Config{Name: "backend", Timeout: time.Second})
		require.NoError(t, err)
		client := serveAfter(t, 2*time.Minute, svc).client(t, d, bracegrpc.ClientConfig{}) // a write, since nothing is sent before then

		_, err = client.UnaryCall(t.Context(), &request{})
		require.True(t, brace.NotSent(err), err)

		_, err = client.UnaryCall(brace.Patient(t.Context()), &request{})
		require.NoError(t, err)
		assert.Equal(t, 1, svc.count())
		// Most of the delay is gRPC's own backoff between dials.
		assert.WithinRange(t, time.Now(), ready, ready.Add(3*time.Minute))
	})
}
