package brace

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// leastReportedWait keeps the time that a user's policy spends computing from
// being reported as a wait.
const leastReportedWait = time.Millisecond

// A wrapper runs a user's policy as a layer.
type wrapper struct{ policy Policy }

// wrapped is one call while a user's policy has it.
//
// The policy may pass the call through policies of ours, and may make calls of its
// own, and the two look alike as they begin. Only the first kind arrives at resume.
// So whatever the context has gained by then belongs to this call: its gates, its
// waits and its key.
type wrapped struct {
	call
	start           time.Time
	refusalReported atomic.Bool // by a wrapper inside this one

	mu       sync.Mutex // The policy may call resume from other goroutines.
	resumed  int
	inside   time.Duration // spent in resume
	trace    trace         // of all the resumes
	last     trace
	lastErr  error
	sent     bool
	returned bool
}

func (l wrapper) run(ctx context.Context, c call) (trace, error) {
	w := &wrapped{call: c, start: time.Now()}
	s := c.scope.under(ctx)
	s.wrapped, s.reporter, s.wantsRoute, s.route = w, c.reporter(), true, c.route

	err := l.policy.Do(s, w.resume)
	t, resumed, sent := w.finish()
	if err != nil {
		c.scope.hold.drop()
	}
	switch v := VerdictOf(err); {
	case v.NotSent && sent:
		err = maybeSent(err) // The last error speaks only of the last time that fn ran.
	case v.Refused() && !resumed:
		if !reported(err) && !w.refusalReported.Load() {
			c.reporter().emit(ctx, Event{Kind: EventRefusal, Reason: label(err), Priority: s.priority, Err: err})
		}
		if c.scope.wrapped != nil {
			c.scope.wrapped.refusalReported.Store(true)
		}
	}
	return t, err
}

// reported tells whether one of our policies has reported the refusal err.
func reported(err error) bool {
	e, ok := as[*Error](err)
	return ok && e.judged && e.Dependency != ""
}

// resume is the fn that the policy gets: the rest of the chain.
func (w *wrapped) resume(ctx context.Context) error {
	outer, start := w.scope, time.Now()
	outer.hold.drop() // The policy has turned down any result before this one.
	ctx, c := w.in(rescope(ctx))
	s := c.scope
	if s.wrapped == nil {
		s.own, s.route = outer.own, w.route // The policy's context is not derived from ours.
	}
	c.route = s.route
	c.route.reportTo(s.reporter, w.route)
	s.hold, s.wrapped, s.reporter, s.wantsRoute = outer.hold, outer.wrapped, outer.reporter, outer.wantsRoute

	if first := w.claim(s); first {
		// Gates of ours have reported their share of the wait.
		if waited := start.Sub(w.start) - (s.waited - outer.waited); waited >= leastReportedWait {
			s.waited += waited
			c.reporter().emit(ctx, Event{Kind: EventQueued, Duration: waited, Priority: s.priority})
		}
	}
	var t trace
	var err error
	if refusal := c.route.revoked(ctx, s); refusal != nil {
		err = c.refuse(ctx, refusal)
	} else {
		t, err = c.next(ctx)
	}
	if s.atMostOnce {
		err = unrepeatable(err) // Neither the policy nor a Retry around it can see the scope.
	}
	w.record(t, err, time.Since(start))
	return err
}

// claim gives s the call's one key, and reports whether it is the first to resume.
func (w *wrapped) claim(s *scope) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.resumed++
	s.repeat = s.repeat || w.sent

	s.madeKey = w.scope.madeKey
	if w.trace.keyed != nil {
		s.madeKey = w.trace.keyed.key.value
	}
	if s.key.state == keyInherited && s.key != w.scope.key {
		s.key.state = keyBound // It was bound by a policy that another was nested in by hand.
	}
	switch {
	case s.key.state == keyOffered, s.key.bound() && !s.key.generated: // The policy chose it.
	case w.scope.key.bound():
		s.key = w.scope.key
	case s.key.bound():
		if s.madeKey != "" {
			s.key.value = s.madeKey
		}
		w.trace.keyed = s
	}
	return w.resumed == 1
}

func (w *wrapped) record(t trace, err error, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last, w.lastErr = t, err
	w.sent = w.sent || !NotSent(err)
	w.inside += took - t.waited
	w.trace.hidden = t.hidden
	if w.trace.keyed == nil {
		w.trace.keyed = t.keyed
	}
}

// finish counts all the time that the policy spent around fn as waiting.
func (w *wrapped) finish() (t trace, resumed, sent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.returned = true
	if t = w.trace; w.inside > 0 || w.sent {
		t.waited = max(time.Since(w.start)-w.inside, 0)
	}
	return t, w.resumed > 0, w.sent
}

// passedOn returns the trace of the last resume, if err is what that returned.
func (w *wrapped) passedOn(err error) (_ trace, ok bool) {
	w.mu.Lock()
	t, lastErr, resumed := w.last, w.lastErr, w.resumed > 0
	w.mu.Unlock()
	return t, resumed && errors.Is(err, lastErr)
}

// underWay reports whether the policy still has the call. w may be nil.
func (w *wrapped) underWay() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.returned
}

// hasKey reports whether the call will get a key back when it resumes. w may be nil.
func (w *wrapped) hasKey() bool {
	return w != nil && (w.scope.key.bound() || w.scope.wrapped.hasKey())
}
