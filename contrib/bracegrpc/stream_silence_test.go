package bracegrpc_test

import (
	"context"
	"errors"
	"slices"
	"sync"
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

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/bracegrpc"
)

func TestSilentStreamOpensAtOnceAndWaits(t *testing.T) {
	for _, silence := range []time.Duration{6 * time.Second, time.Hour} {
		for _, cfg := range []bracegrpc.ClientConfig{{}, allIdempotent, {QuietStreams: []string{"*"}}} {
			synctest.Test(t, func(t *testing.T) {
				svc := &service{stream: func(s serverStream, _ int) error {
					time.Sleep(silence)
					return send(s, 1)
				}}
				d := dependency(t, brace.Config{Deadline: 5 * time.Second, Bulkhead: brace.BulkheadConfig{MaxConcurrent: 1}})
				start := time.Now()
				s, err := serveInBubble(t, svc).client(t, d, cfg).StreamingOutputCall(t.Context(), &pb.StreamingOutputCallRequest{})
				require.NoError(t, err)
				assert.Zero(t, time.Since(start))
				time.Sleep(silence - time.Second)
				assert.Equal(t, 1, d.Stats().Bulkhead.InUse)

				got, err := receive(s)
				assert.NoError(t, err)
				assert.Equal(t, []byte{1}, got)
				assert.Equal(t, 1, svc.count())
				assert.Zero(t, d.Stats().Failures+d.Stats().Timeouts)
				assert.Zero(t, d.Stats().Bulkhead.InUse)
			})
		}
	}
}

func TestSilenceOfAQuietStreamIsNoSlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dependency(t, brace.Config{Breaker: brace.BreakerConfig{SlowCall: 100 * time.Millisecond, MinCalls: 1}})
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err := download(ctx, serveInBubble(t, &service{stream: hang}).client(t, d, bracegrpc.ClientConfig{QuietStreams: []string{"*"}}))
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		assert.Equal(t, brace.StateClosed, d.Stats().State)
	})
}

// beforeAnyMessage are ways for a stream to begin, after which it can still be retried.
var beforeAnyMessage = map[string]func(serverStream){
	"at once":        func(serverStream) {},
	"after silence":  func(serverStream) { time.Sleep(6 * time.Second) },
	"after an hour":  func(serverStream) { time.Sleep(time.Hour) },
	"after headers":  func(s serverStream) { _ = s.SendHeader(nil) },
	"after them all": func(s serverStream) { _ = s.SendHeader(nil); time.Sleep(time.Minute) },
}

func TestStreamIsRetriedUntilItsFirstMessage(t *testing.T) {
	for name, begin := range beforeAnyMessage {
		for what, c := range map[string]struct {
			policy   brace.Config
			cfg      bracegrpc.ClientConfig
			mark     func(context.Context) context.Context
			failures int
			runs     int
		}{
			"two failures":    {cfg: allIdempotent, failures: 2, runs: 3},
			"quiet":           {cfg: bracegrpc.ClientConfig{Idempotent: []string{"*"}, QuietStreams: []string{"*"}}, failures: 2, runs: 3},
			"marked as safe":  {mark: brace.Idempotent, policy: brace.Config{SendKeys: true}, failures: 1, runs: 2},
			"it always fails": {cfg: allIdempotent, failures: 100, runs: 3},
			"not safe":        {failures: 1, runs: 1},
			"at most once":    {cfg: allIdempotent, mark: brace.AtMostOnce, failures: 1, runs: 1},
			"no retries":      {cfg: allIdempotent, policy: brace.Config{Retry: brace.RetryConfig{Disabled: true}}, failures: 1, runs: 1},
			"a breaker opens": {cfg: allIdempotent, policy: brace.Config{Breaker: brace.BreakerConfig{FailureCount: 1, OpenFor: time.Minute}}, failures: 1, runs: 1},
		} {
			t.Run(name+", "+what, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					svc := &service{stream: func(s serverStream, run int) error {
						s.SetTrailer(metadata.Pairs("run", string(rune('0'+run))))
						if begin(s); run <= c.failures {
							return errUnavailable
						}
						return send(s, 1, 2)
					}}
					c.policy.Bulkhead.MaxConcurrent = 1
					ctx, d := t.Context(), dependency(t, c.policy)
					if c.mark != nil {
						ctx = c.mark(ctx)
					}
					var trailer metadata.MD
					var finishes []error
					got, err := download(ctx, serveInBubble(t, svc).client(t, d, c.cfg),
						grpc.Trailer(&trailer), grpc.OnFinish(func(err error) { finishes = append(finishes, err) }))

					if c.runs > c.failures {
						assert.NoError(t, err)
						assert.Equal(t, []byte{1, 2}, got)
					} else {
						assert.ErrorIs(t, err, errUnavailable)
						assert.Equal(t, c.runs == 3, errors.Is(err, brace.ErrRetriesExhausted), err)
						assert.False(t, brace.NotSent(err))
					}
					assert.Equal(t, c.runs, svc.count())
					assert.Equal(t, []error{err}, finishes)
					assert.Equal(t, []string{string(rune('0' + c.runs))}, trailer.Get("run"))
					assert.LessOrEqual(t, len(slices.Compact(svc.keys())), 1)
					assert.Zero(t, d.Stats().Bulkhead.InUse)
				})
			})
		}
	}
}

func TestHeadersThatTheCallerHasSeenCommitAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := &service{stream: func(s serverStream, run int) error {
			if time.Sleep(time.Minute); run == 2 {
				_ = s.SendHeader(metadata.Pairs("from", "second"))
				time.Sleep(time.Minute)
			}
			return errUnavailable
		}}
		s, err := serveInBubble(t, svc).client(t, dependency(t, brace.Config{}), allIdempotent).
			StreamingOutputCall(t.Context(), &pb.StreamingOutputCallRequest{})
		require.NoError(t, err)

		var reader sync.WaitGroup
		reader.Go(func() {
			header, err := s.Header()
			assert.NoError(t, err)
			assert.Equal(t, []string{"second"}, header.Get("from"))
			assert.NoError(t, s.Context().Err(), "it has outlasted the first attempt")
		})
		_, err = receive(s)
		reader.Wait()
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.Equal(t, 2, svc.count())
	})
}

// echoing answers the second run of a stream with its request's payload.
type echoing struct{ *service }

func (e echoing) StreamingOutputCall(req *pb.StreamingOutputCallRequest, s serverStream) error {
	if e.record(s.Context()) == 1 {
		time.Sleep(time.Millisecond)
		return errUnavailable
	}
	return send(s, req.GetPayload().GetBody()...)
}

func TestRetrySendsTheRequestAsItWasWhenTheStreamOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		req := &pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte{1}}}
		s, err := serveInBubble(t, echoing{new(service)}).client(t, dependency(t, brace.Config{}), allIdempotent).StreamingOutputCall(t.Context(), req)
		require.NoError(t, err)
		req.Payload.Body[0] = 2

		got, err := receive(s)
		assert.NoError(t, err)
		assert.Equal(t, []byte{1}, got)
	})
}
