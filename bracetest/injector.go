package bracetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/brace-go/brace"
)

var (
	// ErrInjected is the default error of an attempt that is made to fail.
	ErrInjected = errors.New("bracetest: injected failure")
	// ErrReplyLost is the error of an attempt whose work was done. As a broken
	// connection would, it also matches [io.ErrUnexpectedEOF].
	ErrReplyLost = fmt.Errorf("bracetest: reply lost: %w", io.ErrUnexpectedEOF)
)

// maxRecorded bounds the memory of an injector in a long load test.
const maxRecorded = 100_000

// An Attempt is the record of one attempt, and of the faults drawn for it.
type Attempt struct {
	At        time.Time
	Key       string // its idempotency key, if it had one
	Delayed   bool
	Failed    bool // the work was not done
	ReplyLost bool // the work was done
}

// An Injector causes faults, and records attempts. It is a [brace.Policy].
type Injector struct {
	mu       sync.Mutex
	cfg      Config
	random   *rand.Rand
	attempts []Attempt
}

// NewInjector returns an injector. It panics if cfg is not valid.
func NewInjector(cfg Config) *Injector {
	in := new(Injector)
	in.Set(cfg)
	return in
}

// Set changes the faults for the attempts to come, as when an outage begins or
// ends. It keeps the record, and panics if cfg is not valid.
func (in *Injector) Set(cfg Config) {
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.cfg, in.random = cfg, rand.New(rand.NewPCG(cfg.Seed, 0))
}

// Attempts returns the attempts so far, oldest first; at most the first 100,000.
func (in *Injector) Attempts() []Attempt {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.attempts)
}

// Keys returns the distinct idempotency keys of those attempts, oldest first.
func (in *Injector) Keys() []string {
	var keys []string
	seen := map[string]bool{"": true}
	for _, a := range in.Attempts() {
		if !seen[a.Key] {
			seen[a.Key] = true
			keys = append(keys, a.Key)
		}
	}
	return keys
}

// Do runs fn, subject to the faults. Put the injector last in a chain.
func (in *Injector) Do(ctx context.Context, fn func(context.Context) error) error {
	key, _ := brace.IdempotencyKey(ctx)
	attempt, cfg, err := in.begin(ctx, key)
	switch {
	case err != nil:
		return err
	case attempt.Failed:
		return cmp.Or(cfg.Err, ErrInjected)
	}
	if err = fn(ctx); attempt.ReplyLost {
		return ErrReplyLost
	}
	return err
}

// begin draws an attempt's faults, and waits out its latency.
func (in *Injector) begin(ctx context.Context, key string) (Attempt, Config, error) {
	attempt, cfg := in.draw(key)
	if attempt.Delayed {
		select {
		case <-time.After(cfg.Latency):
		case <-ctx.Done():
			return attempt, cfg, ctx.Err()
		}
	}
	return attempt, cfg, nil
}

func (in *Injector) draw(key string) (Attempt, Config) {
	in.mu.Lock()
	defer in.mu.Unlock()
	cfg, fate, delay := in.cfg, in.random.Float64(), in.random.Float64()
	attempt := Attempt{
		At:        time.Now(),
		Key:       key,
		Delayed:   cfg.Latency > 0 && delay < cmp.Or(cfg.LatencyRate, 1),
		Failed:    fate < cfg.ErrorRate,
		ReplyLost: fate >= cfg.ErrorRate && fate < cfg.ErrorRate+cfg.LostReplyRate,
	}
	if len(in.attempts) < maxRecorded {
		in.attempts = append(in.attempts, attempt)
	}
	return attempt, cfg
}
