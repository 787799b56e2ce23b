package brace_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

var lostReplies = map[string]callee{
	"a timeout":                  hang,
	"a timeout in other words":   func(ctx context.Context) error { return flat(hang(ctx)) },
	"the client's own timeout":   returning(fmt.Errorf("query: %w", context.DeadlineExceeded)),
	"a step that fn cancelled":   returning(fmt.Errorf("post: %w", context.Canceled)),
	"a reset":                    returning(&net.OpError{Op: "read", Err: syscall.ECONNRESET}),
	"a closed connection":        returning(io.EOF),
	"a connection that was shut": returning(fmt.Errorf("read: %w", net.ErrClosed)),
	"an aborted connection":      returning(syscall.ECONNABORTED),
	"half a reply":               returning(fmt.Errorf("decode: %w", io.ErrUnexpectedEOF)),
	"a bad database connection":  returning(driver.ErrBadConn),
	"a timeout with a cause":     returning(&url.Error{Op: "Post", URL: "/", Err: errors.New("too slow")}),
	"a failed reconnection":      returning(errors.Join(io.ErrUnexpectedEOF, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED})),
	"one step of two":            returning(errors.Join(brace.Throttled(errBoom, 0), context.DeadlineExceeded)),
}

type caller func(ctx context.Context, p brace.Policy, fn callee) error

func byDo(ctx context.Context, p brace.Policy, fn callee) error { return brace.Chain(p).Do(ctx, fn) }

func byGet(ctx context.Context, p brace.Policy, fn callee) error {
	_, err := brace.Get(ctx, p, yielding(0, fn))
	return err
}

func byOpen(ctx context.Context, p brace.Policy, fn callee) error {
	_, release, err := brace.Open(ctx, p, yielding(0, fn))
	release()
	return err
}

func byHedge(ctx context.Context, p brace.Policy, fn callee) error {
	_, err := racing(fn).winner(ctx, p, hedgeAfter(time.Hour))
	return err
}

func TestWhatIsRepeatedAfterAnUnknownOutcome(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		plain := t.Context()
		for name, tc := range map[string]struct {
			ctx  context.Context
			call caller
			cfg  brace.Config
			runs int
		}{
			"Do":                    {plain, byDo, brace.Config{}, 1},
			"a patient Do":          {brace.Patient(plain), byDo, brace.Config{}, 1},
			"Get":                   {plain, byGet, brace.Config{}, 3},
			"Open":                  {plain, byOpen, brace.Config{}, 3},
			"Hedge":                 {plain, byHedge, brace.Config{}, 3},
			"a key":                 {brace.WithIdempotencyKey(plain, "k"), byDo, brace.Config{}, 3},
			"a blank key":           {brace.WithIdempotencyKey(plain, " "), byDo, brace.Config{}, 1},
			"SendKeys":              {plain, byDo, brace.Config{SendKeys: true}, 3},
			"Idempotent":            {brace.Idempotent(plain), byDo, brace.Config{}, 3},
			"Config.Idempotent":     {plain, byDo, brace.Config{Idempotent: true}, 3},
			"AtMostOnce overrules":  {brace.AtMostOnce(brace.Idempotent(plain)), byGet, brace.Config{}, 1},
			"RetryIf still decides": {plain, byDo, brace.Config{Retry: brace.RetryConfig{RetryIf: func(error) bool { return true }}}, 3},
			"so does a mark":        {plain, byDo, brace.Config{Classify: func(err error) error { return brace.RetryAfter(err, 0) }}, 3},
		} {
			for how, lost := range lostReplies {
				fn := scripted(lost)
				assert.Error(t, tc.call(tc.ctx, wrap(newDependency(t, tc.cfg)), fn.run))
				assert.Equal(t, tc.runs, fn.runs, "%s, after %s", name, how)
			}
		}
	})
}

func TestAnUnknownOutcomeSaysWhatToSetAndStopsOuterRetries(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		fn := scripted(fail, hang)
		err := brace.Chain(brace.NewRetry(brace.RetryConfig{Persistent: true}), wrap(newDependency(t, brace.Config{}))).Do(t.Context(), fn.run)
		assert.Equal(t, 2, fn.runs, "an error is retried, and a timeout is not")
		require.ErrorIs(t, err, brace.ErrOutcomeUnknown)
		require.ErrorIs(t, err, brace.ErrTimeout)
		assert.ErrorContains(t, err, "mark the call Idempotent, or send an idempotency key")
		assert.False(t, brace.NotSent(err))
	})
}

func TestRewordingAnErrorLeavesItsOutcomeUnknown(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		rewording := brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error { return flat(fn(ctx)) })
		neutral := func(err error) error { return brace.Mark(err, brace.Verdict{Outcome: brace.Neutral}) }
		for how, lost := range lostReplies {
			for name, p := range map[string]brace.Policy{
				"Classify":       wrap(newDependency(t, brace.Config{Classify: flat})),
				"a neutral mark": wrap(newDependency(t, brace.Config{Classify: neutral})),
				"a policy":       brace.Chain(wrap(newDependency(t, brace.Config{})), rewording),
			} {
				fn := scripted(lost)
				assert.ErrorIs(t, p.Do(t.Context(), fn.run), brace.ErrOutcomeUnknown, "%s, after %s", name, how)
				assert.Equal(t, 1, fn.runs, "%s, after %s", name, how)
			}
		}
	})
}

func TestAConnectionThatWasNeverMadeLeavesNoDoubt(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		dialHangs := func(ctx context.Context) error { return &net.OpError{Op: "dial", Err: hang(ctx)} }
		assert.NoError(t, wrap(newDependency(t, brace.Config{})).Do(t.Context(), scripted(returning(refused), dialHangs, succeed).run))
	})
}

func TestARetryByItselfTakesItsUsersWord(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		p := brace.Chain(wrap(brace.NewRetry(brace.RetryConfig{})), brace.NewTimeout(time.Second))
		assert.NoError(t, p.Do(t.Context(), scripted(hang, succeed).run))
	})
}

func TestNestedCallsDoNotInheritWhatMakesACallSafeToRepeat(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		for _, ctx := range []context.Context{t.Context(), brace.Idempotent(t.Context()), brace.WithIdempotencyKey(t.Context(), "k")} {
			for _, call := range []caller{byDo, byGet, byOpen} {
				write, inner := scripted(returning(io.EOF)), newDependency(t, brace.Config{Name: "ledger"})
				outer := newDependency(t, brace.Config{Idempotent: true})
				err := call(ctx, wrap(outer), func(ctx context.Context) error { return inner.Do(ctx, write.run) })
				assert.ErrorIs(t, err, brace.ErrOutcomeUnknown)
				assert.Equal(t, 1, write.runs)
			}
		}
	})
}

func TestAFallbacksOwnCallIsNotIdempotent(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		write, queue := scripted(hang), newDependency(t, brace.Config{Name: "queue"})
		enqueue := brace.NewFallback(func(ctx context.Context, _ error) error { return queue.Do(ctx, write.run) })
		assert.ErrorIs(t, wrap(enqueue).Do(brace.Idempotent(t.Context()), fail), brace.ErrOutcomeUnknown)
		assert.Equal(t, 1, write.runs)
	})
}

func TestCallsThatARetryOrAHedgeSavedAreCounted(t *testing.T) {
	howeverWrapped(t, func(t *testing.T, wrap func(brace.Policy) brace.Policy) {
		var log eventLog
		d := newDependency(t, brace.Config{Observers: log.observers()})
		errs := []error{byDo(t.Context(), wrap(d), succeed), byDo(t.Context(), wrap(d), scripted(fail, succeed).run)}
		for _, fn := range []*copies{racing(taking(2*ms, nil), hang), racing(hang, succeed)} {
			_, err := fn.winner(t.Context(), wrap(d), hedgeAfter(ms))
			errs = append(errs, err)
		}
		require.NoError(t, errors.Join(errs...))
		require.Error(t, byDo(t.Context(), wrap(d), fail))

		var saved []bool
		for _, e := range log.of(brace.EventCall) {
			saved = append(saved, e.Saved)
		}
		assert.Equal(t, []bool{false, true, false, true, false}, saved)
		assert.EqualValues(t, 2, d.Stats().Saved)
	})
}
