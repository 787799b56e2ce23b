package pace

import (
	"context"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

// Known holds calls to a quota that the user has set. It is safe for concurrent use.
//
// Invariant: while calls wait, a timer is set for when the next one may go.
type Known struct {
	born time.Time

	mu      sync.Mutex
	bucket  bucket
	waiters queue.Queue[struct{}]
}

// NewKnown returns a quota that lets every call go until it is Set.
func NewKnown() *Known { return &Known{born: time.Now()} }

// Set changes the quota, for the calls that wait too. A rate of 0 is none.
func (k *Known) Set(perSecond, burst float64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.bucket.perSecond, k.bucket.size = perSecond, burst
	k.serve()
}

// TryAcquire lets an attempt go, or returns the least that it would have to wait.
func (k *Known) TryAcquire() (delay time.Duration, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.serve()
	if delay = k.bucket.delay(now); delay == 0 {
		k.bucket.take(now)
	}
	return delay, delay == 0
}

// Wait queues an attempt until it may go, it is pushed out or ctx ends. Only as many
// ordinary calls wait as can go within maxWait.
func (k *Known) Wait(ctx context.Context, c queue.Class, maxWait time.Duration) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	inTime := k.bucket.perSecond * max(maxWait-k.bucket.delay(time.Since(k.born)), 0).Seconds()
	w, _ := k.waiters.Join(c, int(min(1+inTime, queue.MaxOrdinary)))
	k.serve()
	defer k.serve()
	_, err := k.waiters.Wait(ctx, &k.mu, w)
	return err
}

// RetryAfter returns how long it would be until another call could go.
func (k *Known) RetryAfter() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.bucket.delayBehind(k.serve(), k.waiters.Len())
}

// Status returns the present state.
func (k *Known) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return Status{PerSecond: k.bucket.perSecond, Waiting: k.waiters.Len()}
}

// Serve implements [queue.Owner].
func (k *Known) Serve() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.serve()
}

func (k *Known) serve() (now time.Duration) {
	now = time.Since(k.born)
	for k.waiters.Len() > 0 && k.bucket.delay(now) == 0 {
		k.bucket.take(now)
		k.waiters.Grant(struct{}{})
	}
	k.waiters.ServeAfter(k.bucket.delay(now), k)
	return now
}
