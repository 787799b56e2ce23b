package brace

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

// A call is the record of one call on its way through a chain. One goroutine owns it,
// and it is reused afterwards, so whatever must outlast the call or run beside it takes
// a fork.
type call struct {
	callState
	// These are cleared one by one, which is quicker during a collection than a larger callState.
	rest     path
	reporter *reporter
	classify func(error) error

	// These are written before they are read, so a record is reused without clearing them.
	caller    *scope // of the context that the call was made with
	body      body
	result    result      // of the latest attempt
	admission admission   // of the latest gate that had one
	route     []passage   // what a copy of the attempt must pass too
	revocable []revocable // the permits that can lapse while the attempt waits
}

type callState struct {
	quota     quotaKey
	key       callKey
	generated *sharedKey // where attempts find the key that was made for an earlier one

	running
	retrying    bool // A layer numbers the attempts.
	repeat      bool // Some layer has sent this request before.
	hedge       bool
	mayBeCopied bool // It came by Hedge, or may turn out to be such a call.
	probe       bool // Every other call is refused until this attempt ends.
	carried     bool // It was made inside a user's policy, and has turned out to be that policy's call.

	waited    time.Duration // in queues, over all attempts
	giveUpAt  time.Time     // for a patient call that has no deadline
	swallowed error         // what a layer has turned into a success

	within, frame *frame // inside a user's policy: the frame around the call, and that of its attempt
	spare         *scope // room for the first scope that fn needs
}

// running is the part of the record that fn can ask about.
type running struct {
	retries    int
	idempotent bool
	hold       *hold       // set under Open
	endpoint   destination // of the latest attempt; nil if there are no endpoints
	read       bool        // It came by Get, Open or Hedge. This alone is not worth a scope.
}

// A destination is where an attempt goes.
type destination interface {
	// address returns it as events may show it, or "" if it has not been chosen.
	address() string
	// reportsTo tells a dependency's own endpoint from that of another in the same chain.
	reportsTo(*reporter) bool
}

func (r *running) nothingToTell() bool {
	return r.retries == 0 && !r.idempotent && r.hold == nil && r.endpoint == nil
}

// A body is what a call runs once it has passed every layer.
type body interface {
	attempt(ctx context.Context, c *call) *result
}

type plainFunc func(context.Context) error

func (fn plainFunc) attempt(ctx context.Context, c *call) *result {
	ctx = c.inside(ctx)
	return c.judge(ctx, fn(ctx))
}

// A path is the layers that an attempt has still to pass.
type path struct {
	steps []step
	at    int // the next of them
	then  *path
}

func (p *path) ended() bool { return p.at == len(p.steps) && p.then == nil }

// A passage is a layer that an attempt has passed.
type passage struct {
	step
	admits bool // It gave a permit, which the first copy of a hedged attempt shares.
}

const maxPatience = 15 * time.Minute

var records = sync.Pool{New: func() any { return new(call) }}

// do is Do for every built-in policy.
func do(ctx context.Context, l layer, fn func(context.Context) error) error {
	c := begin(ctx, plainFunc(fn))
	err := c.finish(l.run(ctx, c))
	c.recycle()
	return err
}

// doSteps is do for a chain.
func doSteps(ctx context.Context, steps []step, fn func(context.Context) error) error {
	c := begin(ctx, plainFunc(fn))
	c.rest.steps = steps
	if len(steps) > 0 && c.within == nil {
		c.reporter = steps[0].reporter // Or next would need two more frames to change it.
	}
	err := c.finish(c.inner().run(ctx, c))
	c.recycle()
	return err
}

// needsNoRecord reports whether a call with ctx has no options. A policy that is used alone
// may then run fn without a record.
func needsNoRecord(ctx context.Context) bool { return scopeOf(ctx) == &emptyScope }

// begin returns the record of a new call.
func begin(ctx context.Context, b body) *call {
	c, s := records.Get().(*call), scopeOf(ctx)
	c.caller, c.body = s, b
	if s == &emptyScope {
		return c
	}
	c.key, c.idempotent, c.quota = s.key, s.offer.idempotent, s.offer.quota
	if c.key.state == keyBound {
		c.key.state = keyInherited
	}
	if s.frame.underWay() {
		c.beginWithin(s.frame)
	}
	if s.patient && c.giveUpAt.IsZero() {
		c.giveUpAt = time.Now().Add(maxPatience)
	}
	return c
}

// finish returns the error of a call that has ended with r.
func (c *call) finish(r *result) error {
	if c.caller.atMostOnce {
		r.forbidRepeat() // A retry around this call cannot see its options.
	}
	if c.carried {
		c.within.handBack(c)
	}
	return r.err
}

func (c *call) recycle() {
	c.callState = callState{}
	c.rest.steps, c.rest.at, c.rest.then, c.reporter, c.classify = nil, 0, nil, nil, nil
	c.route, c.revocable = c.route[:0], c.revocable[:0]
	records.Put(c)
}

// fork returns a copy of the record for another goroutine.
func (c *call) fork() *call {
	f := *c
	f.route, f.revocable, f.spare = slices.Clone(c.route), slices.Clone(c.revocable), nil
	return &f
}

// next runs the layers inside the running one, and then the body.
func (c *call) next(ctx context.Context) *result {
	at := c.rest.at
	if at == len(c.rest.steps) {
		if c.rest.then == nil && ctx.Err() == nil {
			return c.body.attempt(ctx, c)
		}
		return c.pastSteps(ctx)
	}
	s := &c.rest.steps[at]
	if s.reporter != c.reporter && s.reporter != nil {
		return c.nextReportingTo(ctx, s.reporter)
	}
	c.rest.at++
	r := s.layer.run(ctx, c)
	c.rest.at = at
	return r
}

// inner returns what next would run, and does not step back afterwards, so it suits only a
// layer that runs it once. It spares the hot path a frame for each layer.
func (c *call) inner() layer {
	if at := c.rest.at; at < len(c.rest.steps) && c.rest.steps[at].reporter == c.reporter {
		c.rest.at++
		return c.rest.steps[at].layer
	}
	return nextLayer{}
}

type nextLayer struct{}

func (nextLayer) run(ctx context.Context, c *call) *result { return c.next(ctx) }

func (c *call) nextReportingTo(ctx context.Context, to *reporter) *result {
	outer := c.reporter
	c.reporter = to
	r := c.next(ctx)
	c.reporter = outer
	return r
}

// pastSteps goes on with the chain around the one that has ended, or else refuses
// an attempt whose context has ended.
func (c *call) pastSteps(ctx context.Context) *result {
	if c.rest.then != nil {
		rest := c.rest
		c.rest = *rest.then
		r := c.next(ctx)
		c.rest = rest
		return r
	}
	return c.refuse(ctx, &Error{Reason: ctx.Err()})
}

// enter is next, after some more layers.
func (c *call) enter(ctx context.Context, steps []step) *result {
	rest := c.rest
	if rest.at < len(rest.steps) {
		then := rest
		c.rest.then = &then
	}
	c.rest.steps, c.rest.at = steps, 0
	r := c.inner().run(ctx, c)
	c.rest = rest
	return r
}

// nextPast is next for a layer that a copy of the attempt must pass too.
func (c *call) nextPast(ctx context.Context, l layer, admits bool) *result {
	if !c.mayBeCopied {
		return c.next(ctx)
	}
	c.route = append(c.route, passage{step{l, c.reporter}, admits})
	r := c.next(ctx)
	c.route = c.route[:len(c.route)-1]
	return r
}

// inside returns the context for fn. That is ctx itself if there is nothing to tell fn,
// and nothing to hide from the calls nested in it.
func (c *call) inside(ctx context.Context) context.Context {
	if c.nothingToTell() && c.caller.hidesNothing(c.key) {
		return ctx
	}
	inner := c.scope(ctx)
	if c.within != nil {
		c.frame = c.within.inner(c)
		inner.frame = c.frame
	}
	return inner
}

// hidesNothing reports whether s will do as it is inside a call that has the given key.
func (s *scope) hidesNothing(key callKey) bool {
	if s == &emptyScope {
		return key.state == keyNone
	}
	return s.running.nothingToTell() && !s.running.read && s.frame == nil && !s.offer.idempotent && !s.offer.quota.isSet() && key == s.key
}

func (c *call) scope(ctx context.Context) *scope {
	s := c.spare
	c.spare = nil
	if s == nil {
		s = new(scope)
	}
	*s = scope{Context: ctx, options: c.caller.options, key: c.key, running: c.running}
	return s
}

// patience returns how much longer a patient call may wait.
func (c *call) patience(ctx context.Context) time.Duration {
	if left := timeLeft(ctx); left != forever {
		return left
	}
	return time.Until(c.giveUpAt)
}

// A sharedKey is the one generated key of a call, whichever attempt first needs it.
type sharedKey struct {
	once  sync.Once
	value string
}

func (k *sharedKey) get(generate func() string) string {
	k.once.Do(func() { k.value = generate() })
	return k.value
}

// shareKey returns where the call keeps its generated key.
func (c *call) shareKey() *sharedKey {
	if c.generated == nil {
		c.generated = new(sharedKey)
	}
	return c.generated
}

const forever time.Duration = math.MaxInt64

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
