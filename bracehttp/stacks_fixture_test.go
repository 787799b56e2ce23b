package bracehttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// A stack is a random policy, and what must hold of it.
type stack struct {
	brace.Policy
	name string // says how it was built, for a failure's message
	cap  int    // the least of its caps on concurrent attempts
}

const noCap = math.MaxInt

// A stackMaker remembers every limit that it has put in a stack.
type stackMaker struct {
	t      *testing.T
	rand   *rand.Rand
	limits []func() brace.Usage
}

// stack returns policies that are chained or wrapped, up to depth levels deep.
func (m *stackMaker) stack(depth int) stack {
	if depth == 0 {
		return m.single()
	}
	s := m.stack(depth - 1)
	wrap := func(how string, p brace.Policy) stack { return stack{p, how + "(" + s.name + ")", s.cap} }
	switch m.rand.IntN(9) {
	case 0:
		return s
	case 1:
		return wrap("PolicyFunc", brace.PolicyFunc(s.Do))
	case 2:
		return wrap("Closure", brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
			return s.Do(ctx, func(ctx context.Context) error { return fn(ctx) })
		}))
	case 3:
		return wrap("Observe", brace.Observe("observed", s.Policy))
	case 4:
		inner := m.stack(depth - 1)
		return stack{brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
			return s.Do(ctx, func(ctx context.Context) error { return inner.Do(ctx, fn) })
		}), "Nest(" + s.name + ", " + inner.name + ")", min(s.cap, inner.cap)}
	default:
		inner := m.stack(depth - 1)
		return stack{brace.Chain(s.Policy, inner.Policy), "Chain(" + s.name + ", " + inner.name + ")", min(s.cap, inner.cap)}
	}
}

func (m *stackMaker) single() stack {
	switch m.rand.IntN(14) {
	case 0, 1:
		return stack{brace.NewRetry(brace.RetryConfig{}), "Retry", noCap}
	case 2:
		return stack{brace.NewRetry(brace.RetryConfig{Persistent: true}), "Persistent", noCap}
	case 3:
		return stack{retryByHand, "RetryByHand", noCap}
	case 4:
		return stack{brace.NewIdempotency(brace.IdempotencyConfig{}), "Idempotency", noCap}
	case 5:
		return stack{brace.NewBreaker(brace.BreakerConfig{OpenFor: 200 * time.Millisecond, MinCalls: 4}), "Breaker", noCap}
	case 6:
		cfg := m.bulkhead()
		b := brace.NewBulkhead(cfg)
		m.limits = append(m.limits, b.Usage)
		return stack{b, fmt.Sprintf("Bulkhead{%d, queue %d}", cfg.MaxConcurrent, cfg.MaxQueue), cfg.MaxConcurrent}
	case 7:
		l := brace.NewAdaptiveLimit(brace.AdaptiveLimitConfig{Timeout: time.Second})
		m.limits = append(m.limits, l.Usage)
		return stack{l, "AdaptiveLimit", noCap}
	case 8:
		return stack{brace.NewTimeout(500 * time.Millisecond), "Timeout", noCap}
	case 9:
		cfg, name, limit := m.config()
		overall := oneOf(m.rand, 2, 100)
		g := brace.NewGroup(brace.GroupConfig{Member: cfg, MaxConcurrent: overall})
		m.limits = append(m.limits, func() brace.Usage { return g.Stats().Bulkhead })
		return stack{g.For("host"), fmt.Sprintf("Group{%s cap %d}", name, overall), min(limit, overall)}
	default:
		cfg, name, limit := m.config()
		d, err := brace.New(cfg)
		require.NoError(m.t, err)
		m.limits = append(m.limits,
			func() brace.Usage { return d.Stats().Bulkhead }, func() brace.Usage { return d.Stats().AdaptiveLimit })
		return stack{d, "New{" + name + "}", limit}
	}
}

func (m *stackMaker) bulkhead() brace.BulkheadConfig {
	return brace.BulkheadConfig{MaxConcurrent: 1 + m.rand.IntN(3), MaxQueue: oneOf(m.rand, 0, 20)}
}

func (m *stackMaker) config() (cfg brace.Config, name string, limit int) {
	cfg = brace.Config{
		Name: "origin", Timeout: 500 * time.Millisecond, Deadline: oneOf(m.rand, 0, 3*time.Second),
		SendKeys: oneOf(m.rand, true, true, false), Retry: brace.RetryConfig{Disabled: oneOf(m.rand, true, false)},
	}
	limit = noCap
	if m.rand.IntN(3) == 0 {
		cfg.Bulkhead = m.bulkhead()
		limit = cfg.Bulkhead.MaxConcurrent
	}
	return cfg, fmt.Sprintf("keys %t retry %t bulkhead %d", cfg.SendKeys, !cfg.Retry.Disabled, cfg.Bulkhead.MaxConcurrent), limit
}

// retryByHand is a user's own retry, which obeys verdicts.
var retryByHand = brace.PolicyFunc(func(ctx context.Context, fn func(context.Context) error) error {
	err := fn(ctx)
	if brace.VerdictOf(err).Retry == brace.Retryable && ctx.Err() == nil {
		return fn(ctx)
	}
	return err
})

// A lossyServer is a RoundTripper that fails in every way that a network and a
// server can, and records what reached it.
type lossyServer struct {
	mu       sync.Mutex
	rand     *rand.Rand
	arrivals map[string][]arrival // by the header Operation
	open     map[*lossyBody]bool  // requests being served, and bodies not yet closed
	peak     int                  // the most requests to /capped in flight at once
}

type arrival struct {
	key  string
	fate fate
}

// A fate is what becomes of a request.
type fate string

const (
	dialFails     fate = "dial fails"
	succeeds      fate = "200"
	succeedsLate  fate = "slow 200"
	bodyStalls    fate = "200, then silence"
	replyIsLost   fate = "reply lost"
	unavailable   fate = "503"
	asksForRepeat fate = "503 with X-Should-Retry: true"
	throttles     fate = "429"
)

func (s *lossyServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	ctx := req.Context()
	trace := httptrace.ContextClientTrace(ctx)
	trace.GetConn(req.Host)
	body := &lossyBody{server: s, ctx: ctx, capped: req.URL.Path == "/capped"}
	f, latency := s.accept(req, body)
	if f == dialFails {
		return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	}
	trace.GotConn(httptrace.GotConnInfo{})
	body.stalls = f == bodyStalls
	err := sleepOrCause(ctx, latency)
	if err == nil && f == replyIsLost {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: body, ContentLength: -1, Request: req}
	switch f {
	case throttles:
		resp.StatusCode = http.StatusTooManyRequests
	case asksForRepeat:
		resp.Header.Set("X-Should-Retry", "true")
		fallthrough
	case unavailable:
		resp.StatusCode = http.StatusServiceUnavailable
	}
	return resp, nil
}

func (s *lossyServer) accept(req *http.Request, body *lossyBody) (f fate, latency time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f = oneOf(s.rand, succeeds, succeeds, succeeds, succeeds, succeedsLate, bodyStalls,
		replyIsLost, replyIsLost, unavailable, asksForRepeat, throttles, dialFails)
	if f == dialFails {
		return f, 0
	}
	operation := req.Header.Get("Operation")
	s.arrivals[operation] = append(s.arrivals[operation], arrival{req.Header.Get("Idempotency-Key"), f})
	s.open[body] = true
	time.AfterFunc(time.Microsecond, s.countInFlight)
	if f == succeedsLate {
		return f, time.Second
	}
	return f, time.Duration(1+s.rand.IntN(100)) * time.Millisecond
}

// countInFlight runs a moment after each arrival. At the very instant that a
// hedge wins, its permit is free before the copy that lost has been cancelled.
func (s *lossyServer) countInFlight() {
	s.mu.Lock()
	defer s.mu.Unlock()
	inFlight := 0
	for b := range s.open {
		if b.capped && !b.read && b.ctx.Err() == nil {
			inFlight++
		}
	}
	s.peak = max(s.peak, inFlight)
}

func (s *lossyServer) reachedBy(operation string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.arrivals[operation]) > 0
}

// sleepOrCause fails as net/http does, with the context's cause.
func sleepOrCause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type lossyBody struct {
	server         *lossyServer
	ctx            context.Context
	capped, stalls bool
	read           bool // guarded by server.mu
}

func (b *lossyBody) Read([]byte) (int, error) {
	err := io.EOF
	if b.stalls {
		if err = sleepOrCause(b.ctx, time.Second); err == nil {
			err = io.ErrUnexpectedEOF
		}
	}
	b.server.mu.Lock()
	defer b.server.mu.Unlock()
	b.read = true
	return 0, err
}

func (b *lossyBody) Close() error {
	b.server.mu.Lock()
	defer b.server.mu.Unlock()
	delete(b.server.open, b)
	return nil
}

func describeArrivals(arrivals []arrival) string {
	var b strings.Builder
	for _, a := range arrivals {
		fmt.Fprintf(&b, "\n\tkey %q: %s", a.key, a.fate)
	}
	return b.String()
}
