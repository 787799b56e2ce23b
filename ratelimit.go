package brace

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/pace"
	"github.com/brace-go/brace/internal/validate"
)

// A RateLimiter hands out permits at some rate. *rate.Limiter, of golang.org/x/time/rate, is one.
type RateLimiter interface {
	// Allow takes a permit if one is free now.
	Allow() bool
	// Wait blocks for a permit. It should fail at once if none can come before
	// ctx's deadline.
	Wait(ctx context.Context) error
}

// RateLimitConfig configures a [RateLimit].
type RateLimitConfig struct {
	// PerSecond is a known quota, in attempts a second, which a token bucket keeps
	// to. It may be a fraction. Default: none.
	PerSecond float64 `json:"per_second" yaml:"per_second"`
	// Burst is the size of that bucket: how many attempts may go at once after a
	// quiet time. Default 1, and one more for each 100 of PerSecond.
	Burst int `json:"burst" yaml:"burst"`
	// DisableLearning keeps throttled answers from holding other calls back.
	// A call still waits for the pause that it was asked for itself.
	DisableLearning bool `json:"disable_learning" yaml:"disable_learning"`
	// Limiter is a further limit of your own, such as one that instances share. It
	// knows nothing of priorities or tenants. Default: none.
	Limiter RateLimiter `json:"-" yaml:"-"`
	// MaxWait is how long an attempt that is not [Patient] may wait for a permit.
	// By default it does not wait for Limiter at all. For PerSecond, a call waits for
	// one [Config.Timeout] over all its attempts (5 s outside [New]), and for a learned
	// pace each attempt waits that long; but never so long that it could no longer
	// finish by its deadline.
	MaxWait time.Duration `json:"max_wait" yaml:"max_wait"`
}

// Validate reports each field that is out of range.
func (c RateLimitConfig) Validate() error {
	return errors.Join(
		check.Want(c.PerSecond >= 0 && !math.IsInf(c.PerSecond, 1), "RateLimitConfig.PerSecond", c.PerSecond, "0 (the default) or a finite number above it"),
		check.Count("RateLimitConfig.Burst", c.Burst),
		check.Want(c.Burst <= 0 || c.PerSecond != 0, "RateLimitConfig.PerSecond", c.PerSecond, "more than 0 when Burst is set"),
		check.Duration("RateLimitConfig.MaxWait", c.MaxWait),
		check.Want(c.MaxWait <= 0 || !c.off(), "RateLimitConfig.MaxWait", c.MaxWait, "0 when there is no PerSecond, Limiter or learning to wait for"),
	)
}

func (c RateLimitConfig) off() bool { return c.DisableLearning && c.PerSecond == 0 && c.Limiter == nil }

// RateLimit keeps attempts within a dependency's quotas, whether those are known or
// not. It belongs inside [Retry], so that retries count too.
//
// It learns from answers that are [Throttled], for each quota apart: see [WithQuota].
// Until the first of them it costs next to nothing. When over 30% of a quota's attempts
// are throttled, it slows them to a little more than is being accepted. That pace ends if
// less gets through than did without it, and is measured afresh from time to time. While no
// attempt at all is accepted, only a sample goes, and the rest wait for the pause that was
// asked for, up to a day. It keeps 4,096 quotas, each until a minute after it was throttled.
//
// Calls wait by [Priority], then by tenant in turn, then in order. If they keep coming
// faster than a learned pace, the newest go first, except among [Patient] calls. At most
// 10,000 wait beside the patient ones, and for PerSecond only as many as can go in time.
type RateLimit struct {
	cfg     RateLimitConfig
	timeout time.Duration // what a call waits for, unless MaxWait is set
	*quotas
}

// quotas are what a RateLimit keeps when its settings change. Each part is made when it
// is first needed, since most dependencies never need it.
type quotas struct {
	known   atomic.Pointer[pace.Known]
	learned atomic.Pointer[pace.Table]
	latency atomic.Int64 // a moving mean, of the attempts that were held to a quota
}

// NewRateLimit returns a rate limit. It panics if cfg is not valid.
func NewRateLimit(cfg RateLimitConfig) *RateLimit {
	validate.Must(cfg.Validate())
	return new(quotas).limit(cfg, defaultTimeout)
}

// limit returns a rate limit of new settings around q.
func (q *quotas) limit(cfg RateLimitConfig, timeout time.Duration) *RateLimit {
	if cfg.PerSecond > 0 && q.known.Load() == nil {
		q.known.Store(pace.NewKnown())
	}
	if known := q.known.Load(); known != nil {
		// Timers are late by up to some milliseconds, and the default burst makes up for that.
		known.Set(cfg.PerSecond, cmp.Or(float64(cfg.Burst), 1+math.Floor(cfg.PerSecond/100)))
	}
	if learned := q.learned.Load(); learned != nil && cfg.DisableLearning {
		learned.Clear()
	}
	return &RateLimit{cfg, timeout, q}
}

// Do runs fn once it has a permit, or fails with [ErrRateLimited].
func (l *RateLimit) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, l, fn)
}

func (l *RateLimit) self() (Policy, *reporter) { return l, nil }

func (l *RateLimit) run(ctx context.Context, c *call) *result {
	if c.needsRunner() || l.cfg.PerSecond > 0 || l.cfg.Limiter != nil || !l.learned.Load().Idle() {
		return pass(ctx, c, l)
	}
	r := c.inner().run(ctx, c)
	if r.Throttled || !l.learned.Load().Idle() {
		l.settle(ctx, c, ratePermit{}, r)
	}
	return r
}

type ratePermit struct {
	key    string    // of the call's quota, if admit has worked it out
	sentAt time.Time // zero if there was no quota to keep to
}

func (c *call) paceAttempt() pace.Attempt {
	return pace.Attempt{Patient: c.caller.patient, Repeat: c.repeat}
}

func (l *RateLimit) admit(ctx context.Context, c *call) (p ratePermit, _ *admission) {
	var quota *pace.Quota
	if table := l.learned.Load(); !table.Idle() {
		p.key = c.quota.String()
		quota = table.Arrive(p.key, c.paceAttempt())
	}
	if quota == nil && l.cfg.PerSecond == 0 && l.cfg.Limiter == nil {
		return p, nil
	}
	if err := ctx.Err(); err != nil {
		return p, c.admit(admission{refusal: &Error{Reason: err}}) // It must not cost a permit.
	}
	before := c.waited
	refusal := l.admitLearned(ctx, c, quota)
	if refusal == nil {
		refusal = l.admitKnown(ctx, c, c.waited-before)
	}
	if refusal == nil && l.cfg.Limiter != nil && !l.cfg.Limiter.Allow() {
		refusal = c.wait(ctx, ErrRateLimited, l.cfg.MaxWait-(c.waited-before), l.cfg.Limiter.Wait)
	}
	p.sentAt = time.Now()
	if refusal == nil && c.waited == before {
		return p, nil
	}
	return p, c.admit(admission{refusal: refusal, queue: ErrRateLimited})
}

func (l *RateLimit) admitLearned(ctx context.Context, c *call, q *pace.Quota) *Error {
	if q == nil {
		return nil
	}
	delay, ok := q.TryAcquire(c.paceAttempt())
	if ok {
		return nil
	}
	refusal := c.wait(ctx, ErrRateLimited, l.mayWait(ctx, delay, 0, 0), func(ctx context.Context) error {
		return q.Wait(ctx, c.class())
	})
	if refusal != nil {
		refusal.RetryAfter = q.RetryAfter()
	}
	return refusal
}

func (l *RateLimit) admitKnown(ctx context.Context, c *call, waited time.Duration) *Error {
	if l.cfg.PerSecond == 0 {
		return nil
	}
	known := l.known.Load()
	delay, ok := known.TryAcquire()
	if ok {
		return nil
	}
	refusal := c.wait(ctx, ErrRateLimited, l.mayWait(ctx, delay, waited, c.waited), func(ctx context.Context) error {
		return known.Wait(ctx, c.class(), cmp.Or(l.cfg.MaxWait, l.timeout))
	})
	if refusal != nil {
		refusal.RetryAfter = known.RetryAfter()
	}
	return refusal
}

// mayWait returns how long an ordinary attempt may wait, or 0 if that is less than delay.
// What it has waited here counts against MaxWait, and what the call has against the default.
func (l *RateLimit) mayWait(ctx context.Context, delay, attemptWaited, callWaited time.Duration) time.Duration {
	limit := l.cfg.MaxWait - attemptWaited
	if l.cfg.MaxWait == 0 {
		limit = min(l.timeout-callWaited, timeLeft(ctx)-2*time.Duration(l.latency.Load()))
	}
	if limit < delay {
		return 0
	}
	return limit
}

func (l *RateLimit) settle(ctx context.Context, c *call, p ratePermit, r *result) lease {
	if r.Outcome == Success && !p.sentAt.IsZero() {
		took, mean := int64(time.Since(p.sentAt)-r.waited), l.latency.Load()
		l.latency.Store(cmp.Or(mean, took) + (took-cmp.Or(mean, took))/8)
	}
	if throttled := r.Throttled && !r.isolated && !l.cfg.DisableLearning; throttled || !l.learned.Load().Idle() {
		l.learn(ctx, c, p, r, throttled)
	}
	return lease{}
}

// learn tells the attempt's quota how it ended, and adds the quota's advice to r.
func (l *RateLimit) learn(ctx context.Context, c *call, p ratePermit, r *result, throttled bool) {
	if l.learned.Load() == nil {
		l.learned.CompareAndSwap(nil, pace.NewTable())
	}
	if p.key == "" {
		p.key = c.quota.String()
	}
	table := l.learned.Load()
	if throttled {
		advice := table.Throttled(p.key, c.paceAttempt(), r.RetryAfter)
		r.freeRetry, r.contended, r.wastedRetry = advice.Free, advice.Persists, advice.Wasted
	} else {
		table.Answered(p.key, c.paceAttempt(), p.sentAt, r.Outcome == Success)
	}
	if table.News() {
		c.reporter.emit(ctx, Event{Kind: EventPaceChange, Pace: table.Status().PerSecond})
	}
}

// status returns the slowest rate, the longest pause, and how many calls wait.
func (q *quotas) status() pace.Status {
	s := q.learned.Load().Status()
	if known := q.known.Load(); known != nil {
		k := known.Status()
		s.PerSecond, s.Waiting = pace.Slower(s.PerSecond, k.PerSecond), s.Waiting+k.Waiting
	}
	return s
}
