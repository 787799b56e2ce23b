package brace

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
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
	// DisableLearning keeps throttled answers and [ReportQuota] from holding other
	// calls back. A call still waits for the pause that it was asked for itself.
	DisableLearning bool `json:"disable_learning" yaml:"disable_learning"`
	// Limiter is a further limit of your own, such as one that instances share. It
	// knows nothing of priorities or tenants. Default: none.
	Limiter RateLimiter `json:"-" yaml:"-"`
	// MaxWait is how long an attempt that is not [Patient] may wait for a permit.
	// By default it does not wait for Limiter at all. For the rest, a call waits for
	// one [Config.Timeout] over all its attempts (5 s outside [New]), but not so long
	// that it could no longer finish by its deadline.
	MaxWait time.Duration `json:"max_wait" yaml:"max_wait"`

	defaultWait time.Duration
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

func (c RateLimitConfig) settings() pace.Settings {
	return pace.Settings{
		PerSecond: c.PerSecond,
		// Timers are late by up to some milliseconds, and the default makes up for that.
		Burst:   cmp.Or(float64(c.Burst), 1+math.Floor(c.PerSecond/100)),
		Learn:   !c.DisableLearning,
		MaxWait: cmp.Or(c.MaxWait, c.defaultWait, defaultTimeout),
	}
}

// RateLimit keeps attempts within a dependency's quota, whether that is known or
// not. It belongs inside [Retry], so that retries count too.
//
// It learns from answers that are [Throttled], and until the first of them it costs
// next to nothing. When more than one in twenty is, it slows all calls to the rate
// that is being accepted, though not below one in two seconds, and then creeps back
// up. If that does not cut the throttled share, the quota is one account's and the
// pace ends. Until it has, or retries are accepted, a first attempt that can wait no
// longer goes anyway. What was learned is forgotten a minute after the last throttling.
//
// A pause that an answer asks for holds other calls back only while no answer is
// being accepted, and then for at most a day. One probe goes every 30 s. It refuses
// first attempts only once the throttled answers in a row have asked for a minute in
// all, each counting for at least a second.
//
// Calls wait by [Priority], then by tenant in turn, then first in, first out. While
// retries get through, one that is not [Patient] counts as one priority higher. Only as
// many calls wait as can go in time, and at most 10,000 beside the patient ones. A
// learned pace refuses a call without a wait only after many have waited in vain.
type RateLimit struct {
	cfg RateLimitConfig
	*pacer
}

// A pacer is what a RateLimit keeps when its settings change.
type pacer struct {
	mode atomic.Uint32

	mu       sync.Mutex
	settings pace.Settings
	limiter  atomic.Pointer[pace.Limiter] // made when it is first needed, since most dependencies never do
}

const (
	paceUnused uint32 = iota // No attempt has been answered yet.
	paceIdle
	paceActive // Attempts need a permit from the limiter.
)

// NewRateLimit returns a rate limit. It panics if cfg is not valid.
func NewRateLimit(cfg RateLimitConfig) *RateLimit {
	validate.Must(cfg.Validate())
	r := &RateLimit{cfg, new(pacer)}
	r.update(cfg)
	return r
}

func (p *pacer) update(cfg RateLimitConfig) {
	p.mu.Lock()
	p.settings = cfg.settings()
	p.mu.Unlock()
	if cfg.PerSecond > 0 || p.limiter.Load() != nil {
		p.need().Update(cfg.settings())
	}
}

// need returns the limiter, and makes it if there is none yet.
func (p *pacer) need() *pace.Limiter {
	if l := p.limiter.Load(); l != nil {
		return l
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limiter.CompareAndSwap(nil, pace.NewLimiter(p.settings, p.mode.Load() == paceIdle, func(idle bool) {
		if idle {
			p.mode.Store(paceIdle)
		} else {
			p.mode.Store(paceActive)
		}
	}))
	return p.limiter.Load()
}

// status may be called on a nil pacer.
func (p *pacer) status() pace.Status {
	if p == nil || p.mode.Load() != paceActive {
		return pace.Status{}
	}
	return p.need().Status()
}

// Do runs fn once it has a permit, or fails with [ErrRateLimited].
func (r *RateLimit) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, r, fn)
}

// run skips the gate while there is nothing to wait for, and only looks at the answer.
func (r *RateLimit) run(ctx context.Context, c call) (trace, error) {
	if r.mode.Load() == paceActive || r.cfg.Limiter != nil || c.scope.wantsRoute {
		t, err := pass(ctx, c, r)
		r.announce(ctx, c)
		return t, err
	}
	t, err := c.next(ctx)
	if err != nil || r.mode.Load() != paceIdle || c.scope.hold.hasQuota() {
		r.learn(ctx, pace.Permit{}, err)
	}
	return t, err
}

// announce reports a learned pace that has started or ended.
func (r *RateLimit) announce(ctx context.Context, c call) {
	if r.mode.Load() != paceActive {
		return
	}
	if perSecond, changed := r.need().News(); changed {
		c.reporter().emit(ctx, Event{Kind: EventPaceChange, Pace: perSecond})
	}
}

func (r *RateLimit) admit(ctx context.Context, a attempt) (permit pace.Permit, result admission) {
	if err := ctx.Err(); err != nil {
		return permit, admission{refusal: &Error{Reason: err}} // It must not cost a permit.
	}
	if r.mode.Load() == paceActive {
		if permit, result = r.admitAtPace(ctx, a); result.refusal != nil {
			return permit, result
		}
	}
	if r.cfg.Limiter == nil || r.cfg.Limiter.Allow() {
		return permit, result
	}
	waited, ok := a.wait(ctx, a.mayWait(ctx, r.cfg.MaxWait-result.waited), func(ctx context.Context) bool {
		return r.cfg.Limiter.Wait(ctx) == nil
	})
	if result.waited += waited; !ok {
		result.refusal = &Error{Reason: ErrRateLimited, Err: ctx.Err()}
		r.learn(ctx, permit, errAbandoned)
	}
	return permit, result
}

func (r *RateLimit) admitAtPace(ctx context.Context, a attempt) (pace.Permit, admission) {
	l := r.need()
	permit, ok, delay, latency := l.TryAcquire(a.repeat)
	if ok {
		return permit, admission{}
	}
	limit, status := r.cfg.MaxWait, l.Status()
	if limit == 0 {
		spare := timeLeft(ctx) - 2*latency
		if status.Tentative {
			spare /= 2 // It will go in any case, and may be slower than the mean.
		}
		limit = min(r.cfg.settings().MaxWait-a.waited, spare)
	}
	// An answer may lift a pause at any time, so a patient call waits in any case.
	if limit = a.mayWait(ctx, limit); limit < delay && !a.patient {
		limit = 0
	}
	class := a.class()
	if a.repeat && !a.patient && class.Priority < math.MaxInt8 && status.RetriesHelp {
		class.Priority++ // It has waited its turn once, and cannot afford to again.
	}
	var detail error
	waited, ok := a.wait(ctx, limit, func(ctx context.Context) bool {
		if permit, ok = l.Acquire(ctx, class, a.repeat); !ok && a.patient && ctx.Err() == nil {
			detail = errTooManyWaiting
		}
		return ok
	})
	if !ok && !a.repeat && !a.hedge && !a.patient && ended(ctx) == nil {
		permit, ok = l.Insist() // With no pace, it might have succeeded.
	}
	if !ok {
		refusal := &Error{Reason: ErrRateLimited, Err: cmp.Or(detail, ended(ctx)), RetryAfter: l.Status().RetryAfter}
		return permit, admission{refusal: refusal, waited: waited}
	}
	return permit, admission{waited: waited}
}

func (r *RateLimit) settle(ctx context.Context, permit pace.Permit, o outcome) lease {
	r.learn(ctx, permit, o.err)
	return nil
}

// learn passes on how an attempt ended. A failure says nothing of the quota. The
// permit is zero if the attempt went while there was nothing to wait for.
func (r *RateLimit) learn(ctx context.Context, permit pace.Permit, err error) {
	v, quota := VerdictOf(err), scopeOf(ctx).hold.takeQuota()
	learning, held := !r.cfg.DisableLearning, permit != pace.Permit{}
	switch {
	case v.Throttled && (held || learning):
		r.need().Throttled(permit, v.RetryAfter)
	case v.Outcome != Success && !held:
		return
	case v.NotSent && held, errors.Is(err, errAbandoned):
		r.need().Unsent(permit)
	case v.Outcome != Success:
		r.need().Unanswered(permit)
	case held, learning && (quota != pace.Quota{} || r.mode.Load() == paceActive):
		r.need().Accepted(permit, quota)
	}
	r.mode.CompareAndSwap(paceUnused, paceIdle)
}

func (*RateLimit) queueName() string  { return label(ErrRateLimited) }
func (*RateLimit) observesOnly() bool { return false }

func (r *RateLimit) describe(s *Stats) {
	status := r.status()
	s.Pace, s.Waiting = cmp.Or(status.PerSecond, s.Pace), s.Waiting+status.Waiting
}

// ReportQuota is for adapters. It passes on what a successful answer says of the
// dependency's quota: that remaining more requests will be accepted until reset has
// passed. ctx is the context that [Open] or [Hedge] gave to fn, which must not have
// returned yet. With any other context, or a reset of 0 or less, it does nothing.
//
// The [RateLimit] then holds calls back once those requests have been sent. It does
// so only while all answers tell of one count that runs down, so report every count
// and not only 0: one account's quota must not stall the rest.
func ReportQuota(ctx context.Context, remaining int, reset time.Duration) {
	if h := scopeOf(ctx).hold; h != nil && reset > 0 {
		h.quota.Store(&pace.Quota{Remaining: int64(remaining), Reset: reset})
	}
}

func (h *hold) hasQuota() bool { return h != nil && h.quota.Load() != nil }

func (h *hold) takeQuota() pace.Quota {
	if h.hasQuota() {
		if q := h.quota.Swap(nil); q != nil {
			return *q
		}
	}
	return pace.Quota{}
}
