package brace

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/circuit"
)

// A scope is the context that carries all of brace's values, so that a call looks
// them up once. It is copied to be changed.
type scope struct {
	context.Context

	// Calls nested in fn inherit these.
	atMostOnce bool
	patient    bool
	priority   Priority
	tenant     string
	key        callKey
	watch      *retryWatch
	probe      *circuit.Probe

	own
}

// own is the part of a scope that belongs to one call. A call nested in fn starts
// without it, and a call through a user's wrapper goes on with it.
type own struct {
	retries int  // attempts before this one, by the nearest Retry
	repeat  bool // Some layer has sent this request before.
	hedge   bool
	probing bool // A breaker refuses every other call until this one ends.

	waited    time.Duration // in queues, over all attempts
	giveUpAt  time.Time     // for a patient call that has no deadline
	sharedKey *sharedKey    // where attempts find the key that was generated for an earlier one

	itinerary *itinerary // set if the dependency has endpoints
	visit     *visit     // set in its attempts

	hold     *hold     // set under Open
	wrapped  *wrapped  // set while a user's policy has the call
	reporter *reporter // for the layers inside that policy that have none

	// A hedge and a wrapper carry the call on inside fn, so they ask for the gates
	// that the attempt has passed to be left here.
	wantsRoute bool
	route      *route
}

type scopeKey struct{}

var emptyScope scope

func scopeOf(ctx context.Context) *scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s
	}
	return &emptyScope
}

func (s *scope) Value(key any) any {
	if _, ok := key.(scopeKey); ok {
		return s
	}
	return s.Context.Value(key)
}

// String keeps the key and the tenant out of a printed context.
func (s *scope) String() string { return fmt.Sprintf("%v.WithValue(brace)", s.Context) }

// under returns a copy of s, to change, that is a child of ctx.
func (s *scope) under(ctx context.Context) *scope {
	child := *s
	child.Context = ctx
	return &child
}

// rescope is under for the scope that ctx has.
func rescope(ctx context.Context) *scope { return scopeOf(ctx).under(ctx) }

// Attempt returns, inside fn, the number of the running attempt, from 1.
func Attempt(ctx context.Context) int { return scopeOf(ctx).retries + 1 }

// AtMostOnce marks the calls made with the returned context, nested ones too,
// as unsafe to repeat. They are never hedged, and are retried only after an
// attempt that is known not to have been sent.
func AtMostOnce(ctx context.Context) context.Context {
	s := rescope(ctx)
	s.atMostOnce = true
	return s
}

// IsAtMostOnce reports whether ctx is under [AtMostOnce]. It is for an adapter that
// can resend a request by itself.
func IsAtMostOnce(ctx context.Context) bool { return scopeOf(ctx).atMostOnce }

// WatchRetries is for server adapters. The returned function reports whether a
// call made with the returned context has given up retrying, here or further
// downstream. If so, the server should tell its own caller not to retry.
func WatchRetries(ctx context.Context) (_ context.Context, gaveUp func() bool) {
	s := rescope(ctx)
	s.watch = &retryWatch{outer: s.watch}
	return s, s.watch.gaveUp.Load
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
