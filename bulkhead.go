package brace

import (
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/semaphore"
)

// BulkheadConfig configures a [Bulkhead].
type BulkheadConfig struct {
	// MaxConcurrent is how many calls may run at once. Required, except in
	// [New], where the default is no fixed cap.
	MaxConcurrent int `json:"max_concurrent" yaml:"max_concurrent"`
	// MaxQueue is how many more may wait, first in, first out. Default none.
	MaxQueue int `json:"max_queue" yaml:"max_queue"`
	// MaxWait is how long one may wait. Default: until its context ends.
	MaxWait time.Duration `json:"max_wait" yaml:"max_wait"`
}

// Validate reports each field that is out of range.
func (c BulkheadConfig) Validate() error {
	return errors.Join(
		want(c.MaxConcurrent > 0, "BulkheadConfig.MaxConcurrent", c.MaxConcurrent, "1 or more"),
		notNegative("BulkheadConfig.MaxQueue", c.MaxQueue),
		notNegative("BulkheadConfig.MaxWait", c.MaxWait),
		want(c.MaxWait <= 0 || c.MaxQueue != 0, "BulkheadConfig.MaxQueue", c.MaxQueue, "1 or more when MaxWait is set"),
	)
}

// Bulkhead caps the calls in flight to one dependency, so that a slow one
// cannot hold all of a service's goroutines and connections.
type Bulkhead struct {
	cfg     BulkheadConfig
	permits *semaphore.Semaphore
	release func() // permits.Release, bound once so that a call need not allocate it
}

// NewBulkhead returns a bulkhead. It panics if cfg is not valid.
func NewBulkhead(cfg BulkheadConfig) *Bulkhead {
	must(cfg.Validate())
	permits := semaphore.New(cfg.MaxConcurrent, cfg.MaxQueue)
	return &Bulkhead{cfg: cfg, permits: permits, release: permits.Release}
}

// Do runs fn while holding a permit, or fails with [ErrBulkheadFull]. If the
// context ended in the queue, the error matches the context's too.
func (b *Bulkhead) Do(ctx context.Context, fn func(context.Context) error) error {
	return b.run(ctx, call{fn: fn, scope: scopeOf(ctx)}) // begin, which is not inlined
}

func (b *Bulkhead) run(ctx context.Context, c call) error {
	switch {
	case !b.permits.TryAcquire():
		return b.runQueued(ctx, c)
	case c.scope.hold == nil:
		defer b.permits.Release() // what returnPermit would do, two calls sooner
	default:
		defer c.returnPermit(b.release)
	}
	return c.next(ctx)
}

func (b *Bulkhead) runQueued(ctx context.Context, c call) error {
	if b.cfg.MaxQueue == 0 {
		return c.refuse(ctx, &Error{Reason: ErrBulkheadFull})
	}
	start := time.Now()
	if !b.wait(ctx) {
		return c.refuse(ctx, &Error{Reason: ErrBulkheadFull, Err: ctx.Err()})
	}
	defer c.returnPermit(b.release)
	c.reporter().emit(ctx, Event{Kind: EventQueued, Duration: time.Since(start)})
	return c.nextAfterWait(ctx)
}

func (b *Bulkhead) wait(ctx context.Context) bool {
	if b.cfg.MaxWait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.cfg.MaxWait)
		defer cancel()
	}
	return b.permits.Acquire(ctx)
}

// Usage is how full a [Bulkhead] or an [AdaptiveLimit] is.
type Usage struct {
	InUse   int `json:"in_use"`  // calls holding a permit
	Waiting int `json:"waiting"` // calls in the queue
	Limit   int `json:"limit"`   // 0 if nothing is being limited
}

// Usage returns how full the bulkhead is now.
func (b *Bulkhead) Usage() Usage {
	held, waiting := b.permits.Usage()
	return Usage{InUse: held, Waiting: waiting, Limit: b.cfg.MaxConcurrent}
}
