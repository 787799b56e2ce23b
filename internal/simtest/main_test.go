package simtest_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var errBoom = errors.New("boom")

type callee = func(context.Context) error

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errBoom }
func explode(context.Context) error { panic(errBoom) }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func returning(err error) callee { return func(context.Context) error { return err } }

// taking returns err after d, unless the context ends first.
func taking(d time.Duration, err error) callee {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// script runs one step for each attempt, and then repeats the last.
type script struct {
	steps []callee
	runs  int
}

func scripted(steps ...callee) *script { return &script{steps: steps} }

func (s *script) run(ctx context.Context) error {
	s.runs++
	return s.steps[min(s.runs, len(s.steps))-1](ctx)
}

// inFlight starts a call in a bubble. finish makes fn return err, and returns
// what the call then did.
func inFlight(ctx context.Context, p brace.Policy) (finish func(err error) error) {
	answer, result := make(chan error, 1), make(chan error, 1)
	go func() { result <- p.Do(ctx, func(context.Context) error { return <-answer }) }()
	synctest.Wait()
	return func(err error) error {
		answer <- err
		return <-result
	}
}

func repeat(ctx context.Context, n int, p brace.Policy, fn callee) {
	for range n {
		_ = p.Do(ctx, fn)
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func cancelledAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}

func timed(do func() error) (time.Duration, error) {
	start := time.Now()
	err := do()
	return time.Since(start), err
}

func newDependency(t *testing.T, cfg brace.Config) *brace.Dependency {
	t.Helper()
	if cfg.Name == "" {
		cfg.Name = "payments"
	}
	d, err := brace.New(cfg)
	require.NoError(t, err)
	return d
}

func details(t *testing.T, err error) *brace.Error {
	t.Helper()
	var e *brace.Error
	require.ErrorAs(t, err, &e)
	return e
}

func unlimited() *brace.Budget { return brace.NewBudget(brace.BudgetConfig{Unlimited: true}) }

type eventLog struct {
	mu     sync.Mutex
	events []brace.Event
}

func (l *eventLog) observers() []brace.Observer { return []brace.Observer{l.observe} }

func (l *eventLog) observe(_ context.Context, e brace.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
}

func (l *eventLog) of(kind brace.EventKind) (events []brace.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

// yielding gives fn a result.
func yielding[T any](v T, fn callee) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) { return v, fn(ctx) }
}

var passThrough = brace.PolicyFunc(func(ctx context.Context, fn callee) error { return fn(ctx) })

func steady(delay time.Duration) brace.RetryConfig {
	return brace.RetryConfig{BaseDelay: delay, MaxDelay: delay, Jitter: brace.NoJitter, Budget: unlimited()}
}

func ownContext(ctx context.Context) (context.Context, error) { return ctx, nil }

// flat drops what err wraps, as %v does.
func flat(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

func hedgeAfter(d time.Duration) *brace.Hedger { return brace.NewHedger(brace.HedgerConfig{Delay: d}) }
