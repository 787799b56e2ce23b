package bracegrpc_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

var (
	waitForReady         = grpc.WaitForReady(true)
	waitForReadyByConfig = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "waitForReady": true}]}`)
)

func TestWaitForReadyWaitsForAServerThatStartsLate(t *testing.T) {
	for name, option := range map[string]grpc.DialOption{
		"call option": grpc.WithDefaultCallOptions(waitForReady), "service config": waitForReadyByConfig,
	} {
		for _, delay := range []time.Duration{20 * time.Second, time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				svc, d := failing(nil), dependency(t, brace.Config{})
				client := serveAfter(t, delay, svc).client(t, d, bracegrpc.ClientConfig{}, option)
				var calls sync.WaitGroup
				for range 20 {
					calls.Go(func() {
						_, err := client.UnaryCall(t.Context(), &request{})
						assert.NoError(t, err, name)
					})
					calls.Go(func() {
						_, err := download(t.Context(), client)
						assert.NoError(t, err, name)
					})
					calls.Go(func() {
						s, err := client.StreamingInputCall(t.Context())
						if assert.NoError(t, err, name) {
							_, err = s.CloseAndRecv()
							assert.NoError(t, err, name)
						}
					})
				}
				calls.Wait()
				assert.Equal(t, 60, svc.count(), name)
				assert.Zero(t, d.Stats().Failures, name)
			})
		}
	}
}

func TestWaitForReadyHoldsNoPermitAndEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dependency(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, func() {
			assert.Zero(t, d.Stats().Bulkhead.InUse)
			cancel()
		})
		_, err := unreachable().client(t, d, allIdempotent).UnaryCall(ctx, &request{}, waitForReady)
		assert.Equal(t, codes.Canceled, status.Code(err))
		assert.Zero(t, d.Stats().Attempts)
	})
}

func TestWaitForReadyKeepsToTheCallsDeadlineAndSaysWhyItWaited(t *testing.T) {
	for name, c := range map[string]struct {
		cfg    brace.Config
		option grpc.DialOption
		took   time.Duration
	}{
		"the caller's":        {brace.Config{}, grpc.WithDefaultCallOptions(waitForReady), time.Minute},
		"less a reserve":      {brace.Config{Reserve: time.Second}, grpc.WithDefaultCallOptions(waitForReady), 59 * time.Second},
		"Config.Deadline":     {brace.Config{Deadline: 30 * time.Second, Reserve: time.Second}, grpc.WithDefaultCallOptions(waitForReady), 30 * time.Second},
		"by a service config": {brace.Config{Deadline: 30 * time.Second}, waitForReadyByConfig, 30 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			start := time.Now()
			_, err := unreachable().client(t, dependency(t, c.cfg), allIdempotent, c.option).UnaryCall(ctx, &request{})

			assert.Equal(t, c.took, time.Since(start), name)
			assert.Equal(t, codes.DeadlineExceeded, status.Code(err), name)
			assert.ErrorContains(t, err, "use of closed network connection", name)
			assert.True(t, brace.NotSent(err), name)
		})
	}
}

func TestWaitForReadyIsStillRefusedByAnOpenBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dependency(t, brace.Config{})
		time.AfterFunc(10*time.Second, d.Breaker().ForceOpen)
		_, err := serveAfter(t, time.Minute, failing(nil)).client(t, d, allIdempotent, waitForReadyByConfig).UnaryCall(t.Context(), &request{})
		assert.ErrorIs(t, err, brace.ErrBreakerOpen)
	})
}

func TestCallOptionOverrulesTheServiceConfigsWaitForReady(t *testing.T) {
	conn := unreachable().dial(t, append(intercept(dependency(t, brace.Config{}), allIdempotent), waitForReadyByConfig)...)
	for range 2 { // The second call knows the config.
		_, err := pb.NewTestServiceClient(conn).UnaryCall(t.Context(), &request{}, waitForReady, grpc.WaitForReady(false))
		require.Equal(t, codes.Unavailable, status.Code(err))
	}
}

// A lazyBalancer is pick_first that connects only for a call, as gRPC's RLS balancer does.
type lazyBalancer struct{ balancer.Balancer }

func (lazyBalancer) Name() string { return "lazy" }
func (lazyBalancer) ExitIdle()    {}

func (lazyBalancer) Build(conn balancer.ClientConn, opts balancer.BuildOptions) balancer.Balancer {
	return lazyBalancer{balancer.Get("pick_first").Build(conn, opts)}
}

func init() { balancer.Register(lazyBalancer{}) }

func TestWaitForReadyWakesABalancerThatConnectsOnlyForACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveInBubble(t, failing(nil), grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Second}))
		client := s.client(t, dependency(t, brace.Config{}), allIdempotent, grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"lazy": {}}]}`))
		for range 2 { // The second call finds the balancer idle.
			start := time.Now()
			_, err := client.UnaryCall(expiresIn(time.Minute)(t.Context(), t), &request{}, waitForReady)
			assert.NoError(t, err)
			assert.Less(t, time.Since(start), time.Second)
			time.Sleep(time.Minute)
		}
	})
}
