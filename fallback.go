package brace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/lru"
	"github.com/brace-go/brace/internal/validate"
)

// fallbackGrace is the time that a fallback gets once the caller's deadline has
// passed. On a dead context it could not even queue the work.
const fallbackGrace = time.Second

// Fallback handles a failed call some other way, such as by queueing the work.
// It belongs outermost, so that the other policies see the failure. For a call
// with a result, use [GetOr].
//
// The fallback runs once, for any error, unless the caller has cancelled. It
// declines an error by returning it. If the caller's deadline has passed, it
// gets a fresh context of one second; [Deadline.WithReserve] avoids that.
type Fallback struct {
	fallback func(context.Context, error) error
}

// NewFallback returns a policy that hands errors to fallback. It panics if
// fallback is nil.
func NewFallback(fallback func(context.Context, error) error) *Fallback {
	validate.Must(check.Want(fallback != nil, "NewFallback's function", "nil", "a function"))
	return &Fallback{fallback}
}

// Do runs fn and, if that fails, the fallback. If both fail, the error matches
// both.
func (f *Fallback) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, f, fn)
}

func (f *Fallback) self() (Policy, *reporter) { return f, nil }

func (f *Fallback) run(ctx context.Context, c *call) *result {
	r := c.next(ctx)
	if r.err == nil {
		return r
	}
	err := fallBack(ctx, c.reporter, r.err, f.fallback)
	if err == nil {
		c.swallowed = r.err
		return c.ends(&succeeded)
	}
	if r.passOnAs(err) {
		return r
	}
	return c.assess(ctx, err)
}

// fallBack returns nil, or an error that is or wraps cause.
func fallBack(ctx context.Context, to *reporter, cause error, fallback func(context.Context, error) error) error {
	if err := ended(ctx); errors.Is(err, context.Canceled) {
		return cause
	} else if err != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), fallbackGrace)
		defer cancel()
	}

	err := fallback(withoutOffer(ctx), cause)
	event := Event{Kind: EventFallback, Reason: label(cause), Err: cause}
	if err == nil {
		event.Outcome = Success
	}
	to.emit(ctx, event)
	if err == nil || errors.Is(err, cause) {
		return err
	}
	return explain(to, fmt.Errorf("fallback failed (%w)", err), cause)
}

// GetOr is [Get] with a fallback for the result, under the rules of [Fallback].
func GetOr[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error),
	fallback func(context.Context, error) (T, error),
) (T, error) {
	v, err := Get(ctx, p, fn)
	if err == nil {
		return v, nil
	}
	err = fallBack(ctx, stepOf(p).reporter, err, func(ctx context.Context, cause error) error {
		substitute, err := fallback(ctx, cause)
		if err == nil {
			v = substitute
		}
		return err
	})
	return v, err
}

// Value returns a fallback for [GetOr] that answers with v.
func Value[T any](v T) func(context.Context, error) (T, error) {
	return func(context.Context, error) (T, error) { return v, nil }
}

// LastGoodConfig configures a [LastGood].
type LastGoodConfig struct {
	// MaxEntries is how many keys are kept; the least recently used goes first.
	// Default 1,000.
	MaxEntries int `json:"max_entries" yaml:"max_entries"`
	// MaxAge is the age past which a result is no longer served. Default 5 min.
	MaxAge time.Duration `json:"max_age" yaml:"max_age"`
}

// Validate reports each field that is out of range.
func (c LastGoodConfig) Validate() error {
	return errors.Join(
		check.Count("LastGoodConfig.MaxEntries", c.MaxEntries),
		check.Duration("LastGoodConfig.MaxAge", c.MaxAge),
	)
}

// LastGood is a fallback that remembers the last good result for each key.
// Callers share the results that it serves, and must not change them.
type LastGood[K comparable, V any] struct {
	cfg     LastGoodConfig
	mu      sync.Mutex
	results lru.List[K, dated[V]]
}

type dated[V any] struct {
	value V
	at    time.Time
}

// NewLastGood returns an empty cache. It panics if cfg is not valid.
func NewLastGood[K comparable, V any](cfg LastGoodConfig) *LastGood[K, V] {
	validate.Must(cfg.Validate())
	cfg.MaxEntries = cmp.Or(cfg.MaxEntries, 1000)
	cfg.MaxAge = cmp.Or(cfg.MaxAge, 5*time.Minute)
	return &LastGood[K, V]{cfg: cfg}
}

// Get always calls fn through p. If that fails, it returns the last good result
// for key, with stale set, or else the error. A [Permanent] error is the
// dependency's real answer: it is returned, and the old result is forgotten.
func (l *LastGood[K, V]) Get(ctx context.Context, p Policy, key K, fn func(context.Context) (V, error)) (v V, stale bool, err error) {
	v, err = GetOr(ctx, p, fn, func(_ context.Context, cause error) (V, error) {
		old, ok := l.recall(key, cause)
		if !ok {
			return old, cause
		}
		stale = true
		return old, nil
	})
	if err == nil && !stale {
		l.remember(key, v)
	}
	return v, stale, err
}

func (l *LastGood[K, V]) remember(key K, v V) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.results.Put(key, dated[V]{v, time.Now()})
	if l.results.Len() > l.cfg.MaxEntries {
		oldest, _ := l.results.Oldest()
		l.results.Delete(oldest)
	}
}

func (l *LastGood[K, V]) recall(key K, cause error) (v V, ok bool) {
	answered := VerdictOf(cause).Outcome == Success
	l.mu.Lock()
	defer l.mu.Unlock()
	result, ok := l.results.Get(key)
	if !ok || answered || time.Since(result.at) > l.cfg.MaxAge {
		l.results.Delete(key)
		return v, false
	}
	return result.value, true
}
