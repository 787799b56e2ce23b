package brace

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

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

const maxPatience = 15 * time.Minute

// patience returns how much longer a patient call may wait.
func (s *scope) patience(ctx context.Context) time.Duration {
	if left := timeLeft(ctx); left != forever {
		return left
	}
	return time.Until(s.giveUpAt)
}

// startPatience starts the clock of a patient call, unless it is running.
func (s *scope) startPatience() {
	if s.patient && s.giveUpAt.IsZero() {
		s.giveUpAt = time.Now().Add(maxPatience)
	}
}

// A prober is a gate that tests a failing dependency with a few attempts.
type prober interface {
	// probing reports whether it lets only those attempts through now.
	probing(ctx context.Context) bool
}

// meetsProbingGate reports whether the next prober in the running chain is probing.
// It cannot see one inside a user's policy or another Dependency.
func (c call) meetsProbingGate(ctx context.Context) bool {
	for l := c.at; l != nil; l = l.inner.Load() {
		if g, ok := l.layer.(prober); ok {
			return g.probing(ctx)
		}
	}
	return false
}

var errTooManyWaiting = fmt.Errorf("%d patient calls are waiting already", queue.MaxPatient)

// A waitingRoom holds patient calls through an outage. Only the call at its door
// looks whether it can go on, so the others cost nothing and no goroutine is
// needed. They then leave at a rate that grows steadily, like a slow start.
type waitingRoom struct {
	open sync.Once
	door *queue.Semaphore
	size atomic.Int32
	left int // since a call last had to stay; the door guards it
}

const (
	lookEvery = 100 * time.Millisecond
	firstGap  = 50 * time.Millisecond // With gaps of firstGap/√n, 100·t² calls leave in t seconds.
)

func (r *waitingRoom) waiting() int { return int(r.size.Load()) }

// wait returns nil as soon as ready has reported true in the call's turn.
func (r *waitingRoom) wait(ctx context.Context, c queue.Class, ready func() bool) error {
	r.open.Do(func() { r.door = queue.NewSemaphore(1) })
	r.size.Add(1)
	defer r.size.Add(-1)
	if !r.door.Acquire(ctx, c, 0) {
		if ctx.Err() == nil {
			return errTooManyWaiting
		}
		return ctx.Err()
	}
	defer r.door.Release()
	for pause := time.Duration(float64(firstGap) / math.Sqrt(float64(r.left+1))); ; pause = lookEvery {
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		if ready() {
			r.left++
			return nil
		}
		r.left = 0
	}
}

// A pulse lets a patient call ask: has any call that began after my failure
// succeeded? It is a logical clock. Each failure of a patient call takes the next
// number, and a success publishes the number that was current as it began. While no
// patient call fails, a success only reads it.
type pulse struct{ failures, answered atomic.Uint64 }

// A reading is the pulse as an attempt began.
type reading struct{ failures, answered uint64 }

func (p *pulse) read() reading { return reading{p.failures.Load(), p.answered.Load()} }

func (p *pulse) fail() (number uint64) { return p.failures.Add(1) }

// succeed takes what failures was as the attempt began.
func (p *pulse) succeed(failures uint64) {
	if failures > p.answered.Load() {
		p.answered.Store(failures)
	}
}

func (p *pulse) answeredSince(failure uint64) bool { return p.answered.Load() >= failure }

// patientAttempts decides when a patient call's failures are its request's fault.
// Those in an outage say nothing of the request, so they are forgiven.
type patientAttempts struct {
	counted     int    // failures since the last outage
	outages     int    // that ended for other calls, but not for this one
	first, last uint64 // the pulse's numbers of the first counted failure, and of the last failure
	inOutage    bool
}

// exhausted takes in a failure. answered is what the pulse had published as that
// attempt began.
func (a *patientAttempts) exhausted(p *pulse, answered uint64, maxAttempts int) bool {
	previous := a.last
	a.last = p.fail()
	if a.inOutage {
		if answered < previous {
			return false
		}
		// In thin traffic, each gap between other calls looks like an outage.
		a.inOutage = false
		a.outages++
	}
	if a.counted++; a.counted == 1 {
		a.first = a.last
	}
	if a.counted >= maxAttempts && answered < a.first {
		a.counted, a.inOutage = 0, true
	}
	return max(a.counted, a.outages) >= maxAttempts
}
