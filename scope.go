package brace

import (
	"context"
	"sync/atomic"
)

// A scope is all that brace carries in a context, so that a call looks it up
// once. It is copied to be changed.
type scope struct {
	retries    int // attempts before this one
	atMostOnce bool
	key        string
	keyBound   bool // key belongs to a call in progress, and is no longer on offer
	hold       *hold
	watch      *retryWatch
}

type scopeKey struct{}

var emptyScope scope

func scopeOf(ctx context.Context) *scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s
	}
	return &emptyScope
}

func withScope(ctx context.Context, change func(*scope)) context.Context {
	s := *scopeOf(ctx)
	change(&s)
	return context.WithValue(ctx, scopeKey{}, &s)
}

// Attempt returns, inside fn, the number of the running attempt, from 1.
func Attempt(ctx context.Context) int { return scopeOf(ctx).retries + 1 }

// AtMostOnce marks the calls made with the returned context, nested ones too,
// as unsafe to repeat. They are never hedged, and are retried only after an
// attempt that is known not to have been sent.
func AtMostOnce(ctx context.Context) context.Context {
	return withScope(ctx, func(s *scope) { s.atMostOnce = true })
}

// WatchRetries is for server adapters. The returned function reports whether a
// call made with the returned context has given up retrying, here or further
// downstream. If so, the server should tell its own caller not to retry.
func WatchRetries(ctx context.Context) (_ context.Context, gaveUp func() bool) {
	w := &retryWatch{outer: scopeOf(ctx).watch}
	return withScope(ctx, func(s *scope) { s.watch = w }), w.gaveUp.Load
}

type retryWatch struct {
	gaveUp atomic.Bool
	outer  *retryWatch
}

func (w *retryWatch) noteGiveUp() {
	for ; w != nil; w = w.outer {
		w.gaveUp.Store(true)
	}
}
