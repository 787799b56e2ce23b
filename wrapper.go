package brace

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A user's policy may pass the call through policies of ours, and may make calls of
// its own, and the two look alike as they begin. So each starts with a fresh record,
// and leaves a frame in the context that it gives to its fn. Only the first kind
// arrives at the fn that the policy was given. There the frames show which records were
// really this call's, and they are merged into it. The result goes back frame by frame.

// leastReportedWait keeps the time that a user's policy spends computing from
// being reported as a wait.
const leastReportedWait = time.Millisecond

// A wrapper runs a user's policy as a layer.
type wrapper struct{ policy Policy }

// A frame is a call's record as it was when control passed to a user's code.
type frame struct {
	*call
	wrapping *wrapping
	outer    *frame // nil for that of the wrapper itself

	handed atomic.Pointer[call] // the record with which the rest of the chain last ended
}

// A wrapping is one call while a user's policy has it.
type wrapping struct {
	frame
	start           time.Time
	returned        atomic.Bool
	carriedOuter    atomic.Bool // A resume has reached the fn of a policy around this one.
	refusalReported atomic.Bool // by a wrapper inside this one

	mu           sync.Mutex // The policy may call resume from other goroutines.
	begun, ended int        // resumes
	unsent       int        // the resumes that have ended with NotSent
	inside       time.Duration
}

func (l wrapper) run(ctx context.Context, c *call) *result {
	c.shareKey()
	w := &wrapping{start: time.Now()}
	w.call, w.wrapping = c.fork(), w
	s := c.scope(ctx)
	s.frame, s.offer.quota = &w.frame, c.quota

	err := l.policy.Do(s, w.resume)
	w.returned.Store(true)
	if err != nil {
		c.hold.drop()
	}
	c.carried = c.carried || w.carriedOuter.Load()
	r := &c.result
	if !w.takeBack(c, err) {
		unknown := w.resumed() && r.unknown
		c.assess(ctx, err)
		if unknown {
			r.keepUnknown()
		}
	}
	r.cancelled = r.cancelled && ctx.Err() != nil
	r.ranOut(ctx)
	w.finish(ctx, r)
	return r
}

// finish corrects a result by what all the resumes have shown. One that panicked, or
// that the policy has left running, may have been sent.
func (w *wrapping) finish(ctx context.Context, r *result) {
	w.mu.Lock()
	resumed, sent, allEnded, inside := w.begun > 0, w.begun > w.unsent, w.ended == w.begun, w.inside
	w.mu.Unlock()
	if sent && allEnded {
		r.waited = max(time.Since(w.start)-inside, 0)
	}
	switch {
	case r.NotSent && sent: // The last error speaks only of the last time that fn ran.
		r.mark(r.maybeSent())
	case r.Refused() && !resumed:
		if !reported(r.err) && !w.refusalReported.Load() {
			w.reporter.emit(ctx, Event{Kind: EventRefusal, Reason: label(r.err), Priority: w.caller.priority, Err: r.err})
		}
		if w.within != nil {
			w.within.wrapping.refusalReported.Store(true)
		}
	}
}

// reported tells whether one of our policies has reported the refusal err.
func reported(err error) bool {
	e, ok := as[*Error](err)
	return ok && e.judged && e.Dependency != ""
}

// resume is the fn that the policy gets: the rest of the chain.
func (w *wrapping) resume(ctx context.Context) error {
	start := time.Now()
	w.hold.drop() // The policy has turned down any result before this one.
	c, innermost := w.merged(ctx)

	w.mu.Lock()
	first := w.begun == 0
	c.repeat = c.repeat || w.begun > w.unsent
	w.begun++
	w.mu.Unlock()

	// Gates of ours have reported their share of the wait.
	if waited := start.Sub(w.start) - (c.waited - w.waited); first && waited >= leastReportedWait {
		c.waited += waited
		c.reportWait(ctx, "policy", waited)
	}
	var r *result
	if refusal := c.revoked(ctx); refusal != nil {
		r = c.refuse(ctx, refusal)
	} else {
		r = c.next(ctx)
	}
	if c.caller.atMostOnce {
		r.forbidRepeat() // Neither the policy nor a retry around it can see the options.
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.inside += time.Since(start) - r.waited
	w.ended++
	if r.NotSent {
		w.unsent++
	}
	if c.carried {
		w.carriedOuter.Store(true)
	}
	innermost.handBack(c)
	return r.err
}

// merged returns the record with which the call goes on in ctx, and the innermost frame there.
func (w *wrapping) merged(ctx context.Context) (c *call, innermost *frame) {
	c, s := w.fork(), scopeOf(ctx)
	if s.frame == nil || s.frame.wrapping != w {
		s = w.restored(s)
	}
	var frames []*frame
	for f := s.frame; f.outer != nil; f = f.outer {
		frames = append(frames, f)
	}
	for _, f := range slices.Backward(frames) {
		c.absorb(f.call)
	}

	c.caller, c.idempotent = s, c.idempotent || s.offer.idempotent
	if s.offer.quota.isSet() {
		c.quota = s.offer.quota
	}
	if s.key.state == keyOffered {
		c.key = s.key
	}
	if s.patient && c.giveUpAt.IsZero() { // The policy has made it patient.
		c.giveUpAt = w.start.Add(maxPatience)
	}
	return c, s.frame
}

// restored is for a policy whose context is not derived from the one that it got.
func (w *wrapping) restored(s *scope) *scope {
	both, was := *s, w.caller
	both.atMostOnce, both.patient = s.atMostOnce || was.atMostOnce, s.patient || was.patient
	both.priority, both.tenant, both.watch = cmp.Or(s.priority, was.priority), cmp.Or(s.tenant, was.tenant), cmp.Or(s.watch, was.watch)
	both.frame = &w.frame
	return &both
}

// beginWithin starts a call inside a user's policy. In case it is the policy's call, it takes
// over what decides how that waits and is reported. None of it shows inside fn.
func (c *call) beginWithin(f *frame) {
	c.within, c.reporter, c.mayBeCopied = f, f.reporter, true
	c.repeat, c.waited, c.giveUpAt = f.repeat, f.waited, f.giveUpAt
	c.revocable = append(c.revocable, f.revocable...)
	if !c.quota.isSet() {
		c.quota = f.quota
	}
	if !f.hold.isKeeping() {
		c.hold = f.hold
	}
}

// absorb merges the record of a call that has turned out to be this one.
func (c *call) absorb(inner *call) {
	c.route, c.revocable = append(c.route, inner.route...), slices.Clone(inner.revocable)
	c.repeat, c.waited, c.quota = inner.repeat, inner.waited, inner.quota
	c.probe, c.idempotent = c.probe || inner.probe, c.idempotent || inner.idempotent
	c.endpoint = cmp.Or(inner.endpoint, c.endpoint)
	c.classifyFirst(inner.classify)
	if inner.retrying {
		c.retrying, c.retries = true, inner.retries
	}
	switch {
	case inner.key.state != keyBound:
	case !inner.key.generated: // Somebody chose it.
		c.key = inner.key
	case c.key.state != keyBound:
		c.key = inner.key
		c.key.value = c.generated.get(func() string { return inner.key.value })
	}
}

// classifyFirst has classify see the errors of fn before any classifier further out does.
func (c *call) classifyFirst(classify func(error) error) {
	switch outer := c.classify; {
	case classify == nil:
	case outer == nil:
		c.classify = classify
	default:
		c.classify = func(err error) error {
			err = cmp.Or(classify(err), err)
			return cmp.Or(outer(err), err)
		}
	}
}

// underWay reports whether the policy still has the call. f may be nil.
func (f *frame) underWay() bool { return f != nil && !f.wrapping.returned.Load() }

// keyed reports whether the policy's call has a key of its own. f may be nil.
func (f *frame) keyed() bool {
	return f != nil && (f.key.state == keyBound || f.outer.keyed() || f.within.keyed())
}

// inner returns the frame for an attempt of c, a call that was made inside f.
func (f *frame) inner(c *call) *frame { return &frame{call: c.fork(), wrapping: f.wrapping, outer: f} }

// resumed reports whether the rest of the chain has run inside f. f may be nil.
func (f *frame) resumed() bool { return f != nil && f.handed.Load() != nil }

func (f *frame) handBack(c *call) { f.handed.Store(c.fork()) }

// takeBack gives c the result that was handed back to f, and reports whether err is what that returned.
func (f *frame) takeBack(c *call, err error) bool {
	h := f.handed.Load()
	if h == nil {
		return false
	}
	c.waited, c.swallowed, c.endpoint = h.waited, h.swallowed, h.endpoint
	c.hold = cmp.Or(c.hold, h.hold)
	c.result = h.result
	return c.result.passOnAs(err)
}
