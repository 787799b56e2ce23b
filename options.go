package brace

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
)

// A scope is the context that carries all of brace's values, so that a call looks
// them up once. It is copied to be changed.
type scope struct {
	context.Context
	options
	key     callKey
	offer   offer
	running running // what fn may ask about the attempt that it is
	frame   *frame  // set inside a user's policy
}

// options are the caller's wishes that nested calls inherit.
type options struct {
	priority   Priority
	patient    bool
	atMostOnce bool
	tenant     string
	watch      *retryWatch
}

// An offer is the caller's wishes for the next call alone.
type offer struct {
	idempotent bool
	quota      quotaKey
}

type quotaKey struct {
	chosen    string
	otherwise fmt.Stringer
}

func (k quotaKey) String() string {
	if k.chosen != "" || k.otherwise == nil {
		return k.chosen
	}
	return k.otherwise.String()
}

func (k quotaKey) isSet() bool { return k.chosen != "" || k.otherwise != nil }

// A callKey is an idempotency key, and whose it is.
type callKey struct {
	value     string
	state     keyState
	generated bool
}

type keyState uint8

const (
	keyNone      keyState = iota
	keyOffered            // The next call that wants a key may take it.
	keyBound              // It is this call's own.
	keyInherited          // It belongs to a call that this one is nested in.
)

// own reports whether there is a key, and it is not that of an enclosing call.
func (k callKey) own() bool { return k.value != "" && k.state != keyInherited }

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

// rescope returns a child of ctx with a copy of its scope, to change.
func rescope(ctx context.Context) *scope {
	child := *scopeOf(ctx)
	child.Context = ctx
	return &child
}

// withoutOffer hides from other calls what was meant for the call made with ctx.
func withoutOffer(ctx context.Context) context.Context {
	if o := scopeOf(ctx).offer; !o.idempotent && !o.quota.isSet() {
		return ctx
	}
	s := rescope(ctx)
	s.offer = offer{}
	return s
}

// Attempt returns, inside fn, the number of the running attempt, from 1.
func Attempt(ctx context.Context) int { return scopeOf(ctx).running.retries + 1 }

// Idempotent marks the call made with the returned context as safe to repeat, even
// after a timeout or a broken connection has left it unknown whether it took effect.
// Calls nested in it do not inherit the mark. Through an adapter, it lets a POST or an
// RPC be retried without a key. [AtMostOnce] overrules it.
func Idempotent(ctx context.Context) context.Context {
	s := rescope(ctx)
	s.offer.idempotent = true
	return s
}

// IsIdempotent reports, inside fn, whether the call is [Idempotent], by its context or
// by [Config.Idempotent]. It is for an adapter that decides what may be repeated.
func IsIdempotent(ctx context.Context) bool {
	s := scopeOf(ctx)
	return (s.running.idempotent || s.offer.idempotent) && !s.atMostOnce
}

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

// Patient marks the calls made with the returned context, nested ones too, as
// ones that would rather be late than fail: jobs, consumers and start-up.
//
// A patient call waits where another would be refused: at an open breaker, a full
// bulkhead or adaptive limit, a rate limit and an empty retry budget. Throttled
// attempts cost it nothing, and it keeps trying through an outage. A request that
// keeps failing while others succeed still ends after [RetryConfig.MaxAttempts];
// with no other calls beside it, it looks like an outage, and is tried until its
// time is up.
// It never repeats a write that is unsafe to repeat, and a breaker that is forced
// open refuses it.
//
// Its context's deadline or a [Deadline] bounds the waiting, or else 15 minutes.
// At most 20,000 patient calls wait at one gate, and more are refused. After an
// outage they come back gradually: the first 100 in a second, 10,000 in ten.
func Patient(ctx context.Context) context.Context {
	s := rescope(ctx)
	s.patient = true
	return s
}

// WithQuota says which of the dependency's quotas the call made with the returned context
// uses, such as a model's name. A pace or a pause that is learned from its throttled answers
// then binds only the calls with the same key. Calls nested in it do not inherit the key.
// Only a hash of it is kept, and it is in no event.
func WithQuota(ctx context.Context, key string) context.Context {
	s := rescope(ctx)
	s.offer.quota.chosen = key
	return s
}

// WithDefaultQuota is for adapters. It is [WithQuota] for a call whose caller gives no key.
// key is asked for its text only while the dependency is throttling some calls.
func WithDefaultQuota(ctx context.Context, key fmt.Stringer) context.Context {
	s := rescope(ctx)
	s.offer.quota.otherwise = key
	return s
}

// A Priority says which calls matter most. Wherever calls wait, a higher priority
// goes first and is shed last; while nobody waits it changes nothing. Any value
// may be used, and the named ones leave room between them.
type Priority int8

// The named priorities.
const (
	PriorityBackground Priority = -8 // work that nobody is waiting for
	PriorityLow        Priority = -4
	PriorityNormal     Priority = 0 // the default
	PriorityCritical   Priority = 8
)

// String returns the name of p, or its number if it has none.
func (p Priority) String() string {
	switch p {
	case PriorityBackground:
		return "background"
	case PriorityLow:
		return "low"
	case PriorityNormal:
		return "normal"
	case PriorityCritical:
		return "critical"
	default:
		return strconv.Itoa(int(p))
	}
}

// WithPriority gives p to the calls made with the returned context, nested ones too.
func WithPriority(ctx context.Context, p Priority) context.Context {
	s := rescope(ctx)
	s.priority = p
	return s
}

// PriorityOf returns the priority of the calls made with ctx.
func PriorityOf(ctx context.Context) Priority { return scopeOf(ctx).priority }

// WithTenant says on whose behalf the calls made with the returned context are
// made, nested ones too. Wherever calls of one priority wait, their tenants take
// turns, so a busy tenant gets only what the others leave. The tenant is never
// sent to a dependency, and is in no event.
func WithTenant(ctx context.Context, tenant string) context.Context {
	s := rescope(ctx)
	s.tenant = tenant
	return s
}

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
