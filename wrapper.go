package brace

import (
	"cmp"
	"context"
	"errors"
	"reflect"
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
	key             *sharedKey
	refusalReported atomic.Bool // by a wrapper inside this one

	mu             sync.Mutex // The policy may call resume from other goroutines.
	resumed, ended int
	unsent         int           // the resumes that have returned an error that is NotSent
	inside         time.Duration // spent in resume
	last           trace
	lastErr        error
	returned       bool
}

func (l wrapper) run(ctx context.Context, c call) (trace, error) {
	w := &wrapped{call: c, start: time.Now(), key: c.scope.sharedKey}
	if w.key == nil {
		w.key = new(sharedKey)
	}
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
		w.restore(s)
	}
	if s.patient && s.giveUpAt.IsZero() { // The policy has made it patient.
		s.giveUpAt = w.start.Add(maxPatience)
	}
	c.route = s.route
	c.route.reportTo(s.reporter, w.route)
	s.hold, s.wrapped, s.reporter, s.wantsRoute = outer.hold, outer.wrapped, outer.reporter, outer.wantsRoute

	w.rekey(s)

	if first := w.enter(s); first {
		// Gates of ours have reported their share of the wait.
		if waited := start.Sub(w.start) - (s.waited - outer.waited); waited >= leastReportedWait {
			s.waited += waited
			c.reporter().emit(ctx, Event{Kind: EventQueued, Duration: waited, Reason: "policy", Priority: s.priority})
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

// restore is for a policy whose context is not derived from the one that it got.
func (w *wrapped) restore(s *scope) {
	was := w.scope
	s.own, s.route = was.own, w.route
	s.atMostOnce, s.patient = s.atMostOnce || was.atMostOnce, s.patient || was.patient
	s.priority, s.tenant, s.key = cmp.Or(s.priority, was.priority), cmp.Or(s.tenant, was.tenant), cmp.Or(s.key, was.key)
	s.probe, s.watch = cmp.Or(s.probe, was.probe), cmp.Or(s.watch, was.watch)
}

// rekey gives s the call's one key. The policies of ours that the call went through
// could not know that it was theirs, so they hid its key or generated another.
func (w *wrapped) rekey(s *scope) {
	s.sharedKey = w.key
	if s.key.state == keyInherited && s.key != w.scope.key {
		s.key.state = keyBound // One of them bound it, and the next was nested in that by hand.
	}
	switch {
	case s.key.state == keyOffered, s.key.bound() && !s.key.generated: // Somebody chose it.
	case w.scope.key.bound():
		s.key = w.scope.key
	case s.key.bound():
		s.key.value = w.key.get(func() string { return s.key.value })
	}
}

// enter counts a resume, and reports whether it is the first.
func (w *wrapped) enter(s *scope) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s.repeat = s.repeat || w.resumed > w.unsent
	w.resumed++
	return w.resumed == 1
}

func (w *wrapped) record(t trace, err error, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last, w.lastErr = t, err
	w.inside += took - t.waited
	w.ended++
	if NotSent(err) {
		w.unsent++
	}
}

// finish counts all the time that the policy spent around fn as waiting. A resume
// that panicked, or that the policy has left running, may have been sent.
func (w *wrapped) finish() (t trace, resumed, sent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.returned = true
	t, sent = trace{key: w.key, hidden: w.last.hidden}, w.resumed > w.unsent
	if sent && w.ended == w.resumed {
		t.waited = max(time.Since(w.start)-w.inside, 0)
	} else if !sent {
		t.waited = w.last.waited
	}
	return t, w.resumed > 0, sent
}

// passedOn returns the trace of the last resume, if err is what that returned.
func (w *wrapped) passedOn(err error) (_ trace, ok bool) {
	w.mu.Lock()
	t, lastErr, resumed := w.last, w.lastErr, w.ended > 0
	w.mu.Unlock()
	t.key = nil // It is shared through the wrapper, whatever the error.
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

// getsKeyBack reports whether c is known to be a call that has a key, passing through
// a user's policy. It is if that policy has handed on the very fn that it was given.
func (c call) getsKeyBack() bool {
	for w, fn := c.scope.wrapped, c.fn; w != nil && isResume(fn); w, fn = w.scope.wrapped, w.fn {
		if w.scope.key.bound() {
			return true
		}
	}
	return false
}

func isResume(fn func(context.Context) error) bool {
	return reflect.ValueOf(fn).Pointer() == reflect.ValueOf(new(wrapped).resume).Pointer()
}
