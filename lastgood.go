package brace

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/lru"
)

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
		notNegative("LastGoodConfig.MaxEntries", c.MaxEntries),
		notNegative("LastGoodConfig.MaxAge", c.MaxAge),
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
	must(cfg.Validate())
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
