package brace

import (
	"context"
	"errors"
	"time"
)

// A call is one Do on its way in through a chain. It is passed by value, and four
// words keep it in registers.
type call struct {
	at    *link // the running layer; nil if that is used alone
	fn    func(context.Context) error
	scope *scope // always that of the context that goes with the call
	route *route
}

// A trace is what an attempt brings back out, beside its error.
type trace struct {
	waited time.Duration // in queues
	key    *sharedKey    // if one was generated, or may yet be
	hidden *error        // what a Fallback swallowed
}

// do is Do for every built-in policy.
func do(ctx context.Context, l layer, fn func(context.Context) error) error {
	if _, scoped := ctx.Value(scopeKey{}).(*scope); !scoped {
		_, err := l.run(ctx, call{fn: fn, scope: &emptyScope}) // There is nothing to begin or end.
		return err
	}
	ctx, s := begin(ctx)
	_, err := s.start(ctx, l, fn)
	return err
}

// begin returns the scope of a new call, which is most often the caller's own.
func begin(ctx context.Context) (context.Context, *scope) {
	s := scopeOf(ctx)
	if s == &emptyScope || s.own == (own{}) && !s.key.bound() && !s.patient {
		return ctx, s
	}
	s = s.under(ctx)
	s.begin()
	return s, s
}

// begin turns a copy of the caller's scope into that of a new call.
//
// A call that a user's policy makes is taken to be the call that the policy was
// given, since it nearly always is. A key is too dangerous to share on a guess,
// so the new call gets it only on reaching the policy's fn: see [wrapped].
func (s *scope) begin() {
	if s.key.bound() {
		s.key.state = keyInherited
	}
	if s.sharedKey = nil; !s.wrapped.underWay() || s.hold.isKeeping() {
		s.own = own{}
	}
	s.startPatience()
}

// start runs a call that has begun in s.
func (s *scope) start(ctx context.Context, l layer, fn func(context.Context) error) (trace, error) {
	t, err := l.run(ctx, call{fn: fn, scope: s, route: s.route})
	if s.atMostOnce {
		err = unrepeatable(err) // A Retry around this call cannot see its scope.
	}
	return t, err
}

// next runs the layers inside the running one, then fn.
func (c call) next(ctx context.Context) (trace, error) {
	if c.at != nil {
		if inner := c.at.inner.Load(); inner != nil {
			c.at = inner
			return inner.layer.run(ctx, c)
		}
	}
	if err := ctx.Err(); err != nil {
		return trace{}, c.refuse(ctx, &Error{Reason: err})
	}
	if c.scope.wantsRoute {
		return c.carryOn(ctx)
	}
	if err := c.fn(ctx); err != nil {
		return trace{}, c.vet(ctx, err)
	}
	return trace{}, nil
}

// from runs the chain that starts at head, then fn.
func (c call) from(ctx context.Context, head *link) (trace, error) {
	if head == nil {
		return c.next(ctx)
	}
	c.at = head
	return head.layer.run(ctx, c)
}

// enter runs d's chain, then the layers inside the running one.
func (c call) enter(ctx context.Context, d *Dependency) (trace, error) {
	if c.at != nil && c.at.inner.Load() != nil {
		return wrapper{d}.run(ctx, c) // d's own links cannot lead on into this chain.
	}
	return c.from(ctx, d.head)
}

// in moves the call into s, a changed copy of its scope.
func (c call) in(s *scope) (context.Context, call) {
	c.scope = s
	return s, c
}

// carryOn runs an fn that carries the call on: a hedge's race, or the rest of the
// chain around a user's policy.
func (c call) carryOn(ctx context.Context) (t trace, err error) {
	if c.scope.route != c.route {
		ctx, c = c.in(c.scope.under(ctx))
		c.scope.route = c.route
	}
	err = c.fn(ctx)
	if c.scope.wrapped != nil {
		if t, ok := c.scope.wrapped.passedOn(err); ok {
			return t, err // The rest of the chain has vetted it.
		}
	}
	if err != nil {
		err = c.vet(ctx, err)
	}
	return t, err
}

// vet takes in an error from fn, and withdraws what its marks say of other calls.
func (c call) vet(ctx context.Context, err error) error {
	v := VerdictOf(err)
	if v.GaveUp {
		c.scope.watch.noteGiveUp()
	}
	if v == (Verdict{}) {
		return err
	}
	// An errgroup cancels its calls with one's error, and net/http returns that.
	if cause := context.Cause(ctx); cause != nil && errors.Is(err, cause) && !errors.Is(ctx.Err(), cause) {
		if v == VerdictOf(cause) {
			v = Verdict{Retry: v.Retry}
		}
		v.NotSent = false
		return Mark(err, v)
	}
	if !v.NotSent && !v.Throttled && !v.Conflict {
		return err
	}
	nested, ok := as[*Error](err)
	switch {
	case !ok:
		return err
	// That a nested call was not sent says nothing of what fn did before it. The one
	// exception is a.Do(ctx, func { return b.Do(ctx, ...) }) where neither is a
	// Dependency, which is taken for a chain written out by hand. Under AtMostOnce it
	// is not, since a wrong guess would repeat a write.
	case v.NotSent && (nested.Dependency != "" || c.reporter() != nil || c.scope.atMostOnce):
		return maybeSent(err)
	case nested.Dependency != "" && (v.Throttled || v.Conflict): // The quota or the lost race was that dependency's.
		v.Throttled, v.Conflict = false, false
		return Mark(err, v)
	default:
		return err
	}
}

func (c call) reporter() *reporter {
	if c.at != nil && c.at.reporter != nil {
		return c.at.reporter
	}
	return c.scope.reporter
}

// refuse completes and reports e as a refusal: fn did not run.
func (c call) refuse(ctx context.Context, e *Error) error {
	r := c.reporter()
	e.Dependency = r.name()
	e = e.judge(Verdict{Outcome: Neutral, NotSent: true, Retry: e.verdict.Retry, RetryAfter: e.RetryAfter})
	// Hedge reports a copy that was not sent, and a patient call only goes back to wait.
	if r != nil && !c.scope.hedge && (e.revokedBy == nil || !c.scope.patient) {
		r.emit(ctx, Event{Kind: EventRefusal, Reason: label(e.Reason), Priority: c.scope.priority, Err: e})
	}
	return e
}

// explain puts a reason in front of err, and keeps what err says of the call.
func (c call) explain(reason, err error) *Error {
	v := VerdictOf(err)
	e := &Error{Dependency: c.reporter().name(), Reason: reason, Err: err, Attempts: attemptsOf(err), RetryAfter: v.RetryAfter}
	return e.judge(v)
}

// ended is ctx.Err, except that it does not wait for the context's timer: a
// socket with the same deadline often fails first.
func ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if timeLeft(ctx) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return forever
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
