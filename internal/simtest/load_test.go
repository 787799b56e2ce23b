package simtest_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace"
)

// offerLoad counts what becomes of calls made at a steady rate.
type offerLoad struct {
	sync.WaitGroup
	succeeded, refused atomic.Int64
}

func (o *offerLoad) call(p brace.Policy, fn callee) {
	o.Go(func() {
		switch err := p.Do(context.Background(), fn); {
		case err == nil:
			o.succeeded.Add(1)
		case errors.Is(err, brace.ErrOverloaded):
			o.refused.Add(1)
		}
	})
}

func (o *offerLoad) run(p brace.Policy, perSecond, seconds int, next func() callee) {
	for range perSecond * seconds {
		o.call(p, next())
		time.Sleep(time.Second / time.Duration(perSecond))
	}
}

// workers serve calls in order, even those whose caller has left.
func workers(n int, service func() time.Duration) func() callee {
	var mu sync.Mutex
	freeAt := make([]time.Time, n)
	return func() callee {
		return func(ctx context.Context) error {
			mu.Lock()
			slices.SortFunc(freeAt, time.Time.Compare)
			wait := max(time.Until(freeAt[0]), 0) + service()
			freeAt[0] = time.Now().Add(wait)
			mu.Unlock()
			return taking(wait, nil)(ctx)
		}
	}
}

func oneWorker(service time.Duration) func() callee {
	return workers(1, func() time.Duration { return service })
}

func each(fn callee) func() callee { return func() callee { return fn } }

func burst(p brace.Policy, calls int, fn callee) (succeeded int64) {
	var load offerLoad
	for range calls {
		load.call(p, fn)
	}
	load.Wait()
	return load.succeeded.Load()
}

// work shares the jobs among the workers, and returns the errors.
func work(ctx context.Context, p brace.Policy, workers, jobs int, fn callee) error {
	var taken atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, workers)
	for i := range workers {
		wg.Go(func() {
			for taken.Add(1) <= int64(jobs) {
				errs[i] = errors.Join(errs[i], p.Do(ctx, fn))
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// atSteadyRate starts calls evenly, however earlier ones fare, and waits for them.
func atSteadyRate(perSecond int, length time.Duration, call func(i int)) {
	var wg sync.WaitGroup
	for i := range int(length.Seconds() * float64(perSecond)) {
		wg.Go(func() { call(i) })
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	wg.Wait()
}

// read makes a call by Get, which the standard chain takes for a read.
func read(ctx context.Context, p brace.Policy, fn callee) error {
	_, err := brace.Get(ctx, p, yielding(0, fn))
	return err
}

// reading makes every call through p a read.
func reading(p brace.Policy) brace.Policy {
	return brace.PolicyFunc(func(ctx context.Context, fn callee) error { return read(ctx, p, fn) })
}
