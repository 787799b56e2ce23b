package pace

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/queue"
)

// MaxWaiting bounds the calls that wait and are not patient, whatever the pace.
const MaxWaiting = 10_000

// Settings are what the user says of a quota.
type Settings struct {
	PerSecond, Burst float64 // a known quota, unless PerSecond is 0
	Learn            bool
	MaxWait          time.Duration // no more calls wait than can go in this time
}

// A Limiter hands out permits as a known quota and a [Learner] allow.
//
// Invariant: while calls wait, a timer is set for when the next one may go.
type Limiter struct {
	mu       sync.Mutex
	settings Settings
	known    Bucket
	learner  Learner
	ramp     ramp
	waiters  queue.Queue[*waiter]
	timer    *time.Timer
	latency  time.Duration // the moving mean for accepted attempts
	missed   float64       // calls that lately got no permit, less a tenth for each that did
	reported bool          // whether the last Status told of a learned pace

	// onIdle is told, under the lock, whether attempts may skip the Limiter.
	onIdle func(idle bool)
}

type waiter struct {
	retry, patient bool
	permit         chan Permit // closed if the call is pushed out
}

// NewLimiter returns a Limiter that keeps onIdle told whether it is idle, as
// [Learner.Idle] means it. answered says that answers without a [Quota] have come.
func NewLimiter(s Settings, answered bool, onIdle func(bool)) *Limiter {
	l := &Limiter{settings: s, onIdle: onIdle}
	l.learner.countdown.absent = answered
	return l
}

// Update replaces the settings, for the calls that wait too.
func (l *Limiter) Update(s Settings) {
	l.change(func(time.Time) {
		l.settings = s
		l.known.Shrink(s.Burst)
		if !s.Learn {
			l.learner.episode, l.learner.countdown = episode{}, countdown{absent: true}
		}
	})
}

// TryAcquire takes a permit if one is free and nobody waits. If not, it returns
// the least that a call would wait, and how long it would then need for its attempt.
func (l *Limiter) TryAcquire(retry bool) (p Permit, ok bool, delay, latency time.Duration) {
	l.change(func(now time.Time) {
		l.serve(now)
		delay, latency = l.delay(now), l.latency
		if ok = delay == 0; ok {
			p = l.send(now, retry)
		}
	})
	return p, ok, delay, latency
}

// Acquire waits for a permit until ctx ends or the call is pushed out.
func (l *Limiter) Acquire(ctx context.Context, c queue.Class, retry bool) (p Permit, ok bool) {
	var w *queue.Waiter[*waiter]
	l.change(func(now time.Time) {
		var pushedOut *queue.Waiter[*waiter]
		if w, pushedOut = l.waiters.Push(c, &waiter{retry, c.Patient, make(chan Permit, 1)}, l.room(now)); pushedOut != nil {
			close(pushedOut.Value.permit)
			l.miss()
		}
	})
	select {
	case p, ok = <-w.Value.permit:
	case <-ctx.Done():
		l.change(func(time.Time) {
			if l.waiters.Remove(w) {
				l.miss()
			} else {
				p, ok = <-w.Value.permit // It was answered as ctx ended.
			}
		})
	}
	return p, ok
}

// Insist is for a first attempt that can wait no longer. It takes a permit unless a
// known quota, or what the Learner has proved, forbids it.
func (l *Limiter) Insist() (p Permit, ok bool) {
	l.change(func(now time.Time) {
		if ok = l.knownDelay(now) == 0 && l.learner.Yield(now) || l.delay(now) == 0; ok {
			p = l.send(now, false)
		}
	})
	return p, ok
}

// Unsent is [Learner.Unsent].
func (l *Limiter) Unsent(p Permit) { l.learn(p, func(time.Time) { l.learner.Unsent(p) }) }

// Unanswered is [Learner.Unanswered].
func (l *Limiter) Unanswered(p Permit) { l.change(func(time.Time) { l.learner.Unanswered(p) }) }

// Throttled is [Learner.Throttled].
func (l *Limiter) Throttled(p Permit, asked time.Duration) {
	l.learn(p, func(now time.Time) { l.learner.Throttled(now, p, asked) })
}

// Accepted is [Learner.Accepted].
func (l *Limiter) Accepted(p Permit, q Quota) {
	l.change(func(now time.Time) {
		if p != (Permit{}) {
			l.latency += (now.Sub(p.sentAt) - l.latency) / time.Duration(min(p.serial, 8))
		}
		if l.settings.Learn {
			l.learner.Accepted(now, p, q)
		} else {
			l.learner.Unanswered(p)
		}
	})
}

// A Status is a snapshot of a [Limiter].
type Status struct {
	PerSecond   float64 // the lower of the known and the learned pace; 0 for neither
	Waiting     int
	RetryAfter  time.Duration // the pause that the dependency stated, or else the time to serve the waiters
	InCharge    bool          // as for [Learner.InCharge]
	RetriesHelp bool          // as for [Learner.RetriesHelp]
	Tentative   bool          // as for [Learner.Tentative]
}

// Status returns the present state.
func (l *Limiter) Status() (s Status) {
	l.change(func(now time.Time) {
		s = Status{PerSecond: l.perSecond(now), Waiting: l.waiters.Len(), RetryAfter: l.delay(now)}
		s.InCharge = l.settings.Learn && l.learner.InCharge()
		s.RetriesHelp = l.settings.Learn && l.learner.RetriesHelp()
		s.Tentative = l.learner.Tentative(now)
		if s.PerSecond > 0 {
			s.RetryAfter += seconds(float64(s.Waiting) / s.PerSecond)
		}
		s.RetryAfter = max(s.RetryAfter, l.learner.Asked(now))
	})
	return s
}

// News reports, once, that a learned pace has started or ended. perSecond is 0 if
// it has ended.
func (l *Limiter) News() (perSecond float64, changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	perSecond = l.learner.keptPace()
	changed, l.reported = l.reported != (perSecond > 0), perSecond > 0
	return perSecond, changed
}

func (l *Limiter) learn(p Permit, f func(now time.Time)) {
	l.change(func(now time.Time) {
		if l.settings.Learn {
			f(now)
		} else {
			l.learner.Unanswered(p)
		}
	})
}

// change runs f under the lock, and then restores the invariant.
func (l *Limiter) change(f func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	f(now)
	l.serve(now)
	l.onIdle(l.settings.PerSecond == 0 && l.learner.Idle() && !l.reported)
}

// serve lets the calls go whose time has come, and sets the timer for the next.
func (l *Limiter) serve(now time.Time) {
	for l.waiters.Len() > 0 {
		delay := l.delay(now)
		if delay == 0 {
			w := l.waiters.Pop().Value
			if w.patient && l.waiters.Len() > rampStart && l.perSecond(now) == 0 {
				l.ramp.begin(now)
			}
			w.permit <- l.send(now, w.retry)
			continue
		}
		if delay > l.settings.MaxWait && !l.learner.Tentative(now) {
			if w := l.waiters.Shed(); w != nil {
				close(w.Value.permit) // A pause has begun that it cannot wait out.
				continue
			}
		}
		if l.timer == nil {
			l.timer = time.AfterFunc(delay, func() { l.change(func(time.Time) {}) })
		} else {
			l.timer.Reset(delay)
		}
		return
	}
	l.ramp = ramp{}
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

func (l *Limiter) delay(now time.Time) time.Duration {
	return max(l.learner.Delay(now), l.ramp.delay(now), l.knownDelay(now))
}

func (l *Limiter) knownDelay(now time.Time) time.Duration {
	if s := l.settings; s.PerSecond > 0 {
		return l.known.Delay(now, s.PerSecond, s.Burst)
	}
	return 0
}

func (l *Limiter) send(now time.Time, retry bool) Permit {
	if l.settings.PerSecond > 0 {
		l.known.Take(now, l.settings.PerSecond)
	}
	l.ramp.sent++
	l.missed = max(l.missed-0.1, 0)
	return l.learner.Send(now, retry)
}

func (l *Limiter) perSecond(now time.Time) float64 {
	known, learned := l.settings.PerSecond, l.learner.PerSecond(now)
	if known == 0 || learned == 0 {
		return known + learned
	}
	return min(known, learned)
}

// manyMissed is how many calls wait in vain before a learned pace refuses any at once.
const manyMissed = 32

func (l *Limiter) miss() { l.missed = min(l.missed+1, 2*manyMissed) }

// room returns how many calls that are not patient can be served in time. A learned
// pace counts only once many have waited in vain. It may be too low for a moment,
// and a worker that is refused at once would fail all its jobs in that moment.
func (l *Limiter) room(now time.Time) int {
	perSecond := l.settings.PerSecond
	if l.missed >= manyMissed && !l.learner.Tentative(now) {
		perSecond = l.perSecond(now)
	}
	if perSecond == 0 {
		return MaxWaiting
	}
	return 1 + int(min(perSecond*max(l.settings.MaxWait-l.delay(now), 0).Seconds(), MaxWaiting-1))
}

// rampStart is how many patient calls may go at once when a pause ends.
const rampStart = 100

// A ramp lets a crowd go gradually where no pace would: the number that have gone
// doubles each second, as in TCP's slow start. It ends when nobody waits.
type ramp struct {
	began time.Time // zero if there is none
	sent  float64
}

func (r *ramp) begin(now time.Time) {
	if r.began.IsZero() {
		*r = ramp{began: now}
	}
}

func (r *ramp) delay(now time.Time) time.Duration {
	if r.began.IsZero() || r.sent < rampStart {
		return 0
	}
	return until(r.began.Add(seconds(math.Log2(r.sent/rampStart))), now)
}
