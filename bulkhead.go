package brace

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace/internal/queue"
	"github.com/brace-go/brace/internal/validate"
)

// BulkheadConfig configures a [Bulkhead].
type BulkheadConfig struct {
	// MaxConcurrent is how many calls may run at once. Required, except in
	// [New], where the default is no fixed cap.
	MaxConcurrent int `json:"max_concurrent" yaml:"max_concurrent"`
	// MaxQueue is how many more may wait: by [Priority], then by tenant in turn, then
	// first in, first out. In a full queue, a call pushes out one of lower priority or
	// of a busier tenant. Default none.
	MaxQueue int `json:"max_queue" yaml:"max_queue"`
	// MaxWait is how long one may wait. Default: until its context ends. Neither it
	// nor MaxQueue binds a [Patient] call.
	MaxWait time.Duration `json:"max_wait" yaml:"max_wait"`
}

// Validate reports each field that is out of range.
func (c BulkheadConfig) Validate() error {
	return errors.Join(
		check.Want(c.MaxConcurrent > 0, "BulkheadConfig.MaxConcurrent", c.MaxConcurrent, "1 or more"),
		check.Count("BulkheadConfig.MaxQueue", c.MaxQueue),
		check.Duration("BulkheadConfig.MaxWait", c.MaxWait),
		check.Want(c.MaxWait <= 0 || c.MaxQueue != 0, "BulkheadConfig.MaxQueue", c.MaxQueue, "1 or more when MaxWait is set"),
	)
}

// Bulkhead caps the calls in flight to one dependency, so that a slow one
// cannot hold all of a service's goroutines and connections.
type Bulkhead struct {
	cfg     BulkheadConfig
	permits *queue.Semaphore
}

// NewBulkhead returns a bulkhead. It panics if cfg is not valid.
func NewBulkhead(cfg BulkheadConfig) *Bulkhead {
	validate.Must(cfg.Validate())
	return &Bulkhead{cfg, queue.NewSemaphore(cfg.MaxConcurrent)}
}

// with returns a bulkhead of new settings that shares b's permits. b may be nil.
func (b *Bulkhead) with(cfg BulkheadConfig) *Bulkhead {
	if b == nil {
		return NewBulkhead(cfg)
	}
	b.permits.Resize(cfg.MaxConcurrent)
	return &Bulkhead{cfg, b.permits}
}

// Do runs fn while holding a permit, or fails with [ErrBulkheadFull]. If the
// context ended in the queue, the error matches the context's too.
func (b *Bulkhead) Do(ctx context.Context, fn func(context.Context) error) error {
	if !needsNoRecord(ctx) || !b.permits.TryAcquire() {
		return do(ctx, b, fn)
	}
	defer b.permits.Release()
	if ctx.Err() != nil { // Asking before the permit is taken makes two cores contend for it more.
		return do(ctx, nextLayer{}, fn)
	}
	return disown(ctx, fn(ctx))
}

func (b *Bulkhead) self() (Policy, *reporter) { return b, nil }

func (b *Bulkhead) run(ctx context.Context, c *call) *result {
	if c.needsRunner() || !b.permits.TryAcquire() {
		return pass(ctx, c, b)
	}
	defer b.permits.Release()
	return c.next(ctx)
}

func (b *Bulkhead) admit(ctx context.Context, c *call) (struct{}, *admission) {
	if b.permits.TryAcquire() {
		return struct{}{}, nil
	}
	var limit time.Duration
	if b.cfg.MaxQueue > 0 {
		limit = cmp.Or(b.cfg.MaxWait, forever)
	}
	refusal := c.wait(ctx, ErrBulkheadFull, limit, func(ctx context.Context) error {
		return b.permits.Acquire(ctx, c.class(), b.cfg.MaxQueue)
	})
	return struct{}{}, c.admit(admission{refusal: refusal})
}

func (b *Bulkhead) settle(_ context.Context, _ *call, _ struct{}, r *result) lease {
	if r.lasting {
		return lease{permit: heldPermit{b.permits}}
	}
	b.permits.Release()
	return lease{}
}

type heldPermit struct{ permits *queue.Semaphore }

func (p heldPermit) free() { p.permits.Release() }

// Usage returns how full the bulkhead is now.
func (b *Bulkhead) Usage() Usage {
	held, waiting, limit := b.permits.Usage()
	return Usage{InUse: held, Waiting: waiting, Limit: limit}
}
