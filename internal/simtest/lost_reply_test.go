package simtest_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

// randomStack returns policies that are chained or wrapped, up to depth levels deep. A bare
// Retry is left out, since to use one is to say that fn may be repeated.
func randomStack(t *testing.T, r *rand.Rand, depth int) (p brace.Policy, name string) {
	if depth == 0 {
		return randomPolicy(t, r)
	}
	outer, name := randomStack(t, r, depth-1)
	inner, innerName := randomStack(t, r, r.IntN(depth))
	switch r.IntN(6) {
	case 0:
		return brace.PolicyFunc(outer.Do), "PolicyFunc(" + name + ")"
	case 1:
		return brace.Observe("observed", outer), "Observe(" + name + ")"
	case 2:
		return brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			return outer.Do(ctx, func(ctx context.Context) error {
				if err := inner.Do(ctx, fn); err != nil {
					return fmt.Errorf("nested: %w", err)
				}
				return nil
			})
		}), "Nest(" + name + ", " + innerName + ")"
	default:
		return brace.Chain(outer, inner), "Chain(" + name + ", " + innerName + ")"
	}
}

func randomPolicy(t *testing.T, r *rand.Rand) (p brace.Policy, name string) {
	switch r.IntN(10) {
	case 0:
		return brace.NewTimeout(300 * ms), "Timeout"
	case 1:
		return brace.NewDeadline(400 * ms), "Deadline"
	case 2:
		return brace.NewBreaker(brace.BreakerConfig{OpenFor: 200 * ms}), "Breaker"
	case 3:
		return brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 2, MaxQueue: 5}), "Bulkhead"
	case 4:
		return brace.NewFallback(func(_ context.Context, err error) error { return fmt.Errorf("no fallback: %w", err) }), "Fallback"
	case 5:
		return brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts", Timeout: 500 * ms}}).For("a"), "Group"
	case 6:
		return newDependency(t, brace.Config{Timeout: 500 * ms, Endpoints: []string{"a", "b", "c"}, Standby: []string{"d"}}), "Endpoints"
	default:
		cfg := brace.Config{Timeout: 500 * ms, Retry: brace.RetryConfig{Disabled: r.IntN(4) == 0, Persistent: r.IntN(4) == 0}}
		return newDependency(t, cfg), fmt.Sprintf("New{retry %t, persistent %t}", !cfg.Retry.Disabled, cfg.Retry.Persistent)
	}
}

func TestADoWhoseReplyIsLostNeverRunsTwiceUnderAnyStack(t *testing.T) {
	losses := []callee{hang, returning(io.ErrUnexpectedEOF), returning(&net.OpError{Op: "read", Err: syscall.ECONNRESET})}
	answers := []callee{succeed, fail, fail, returning(brace.Throttled(errTooMany, 0))}
	retriedErrors := 0
	for seed := range uint64(1000) {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 1))
			p, name := randomStack(t, r, r.IntN(4))
			for range 10 {
				ctx, runs, lost := within(t, time.Minute), 0, false
				if r.IntN(4) == 0 {
					ctx = brace.Patient(ctx)
				}
				err := p.Do(ctx, func(ctx context.Context) error {
					assert.False(t, lost, "seed %d: %s", seed, name)
					brace.Endpoint(ctx)
					runs++
					lost = r.IntN(3) == 0
					if lost {
						return losses[r.IntN(len(losses))](ctx)
					}
					return answers[r.IntN(len(answers))](ctx)
				})
				assert.False(t, lost && (err == nil || brace.NotSent(err)), "seed %d: %s: %v", seed, name, err)
				retriedErrors += max(runs-1, 0)
			}
		})
	}
	assert.Positive(t, retriedErrors, "nothing was retried, so the test proved nothing")
}
