package queue

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	lookEvery = 100 * time.Millisecond
	firstGap  = 50 * time.Millisecond // With gaps of firstGap/√n, 100·t² calls leave in t seconds.
)

// A Room holds patient calls through an outage. Only the call at its head looks
// whether it can go on, so the others cost nothing and no goroutine is needed. They
// then leave at a rate that grows steadily, like a slow start. The zero value is empty.
type Room struct {
	once sync.Once
	head *Semaphore
	size atomic.Int32
	left int // since a call last had to stay; head guards it
}

// Len returns how many calls wait.
func (r *Room) Len() int { return int(r.size.Load()) }

// Wait returns nil as soon as ready has reported true in the call's turn.
func (r *Room) Wait(ctx context.Context, c Class, ready func() bool) error {
	r.once.Do(func() { r.head = NewSemaphore(1) })
	r.size.Add(1)
	defer r.size.Add(-1)
	if err := r.head.Acquire(ctx, c, 0); err != nil {
		return err
	}
	defer r.head.Release()
	look := time.NewTimer(time.Duration(float64(firstGap) / math.Sqrt(float64(r.left+1))))
	defer look.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-look.C:
		}
		if ready() {
			r.left++
			return nil
		}
		r.left = 0
		look.Reset(lookEvery)
	}
}
