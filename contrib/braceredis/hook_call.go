package braceredis

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace"
)

// A call is a command or a pipeline on its way through the policy.
type call struct {
	hook     *hook
	caller   context.Context
	send     redis.ProcessPipelineHook
	cmds     []redis.Cmder
	one      [1]redis.Cmder // room for cmds
	pipeline bool

	attempts int
	// These describe the last attempt.
	cause    error // as go-redis returned it
	marked   error // the same, for the policies
	final    bool  // It must not be repeated.
	answered bool  // Redis has given its answer.
	unknown  bool  // It failed, and may have taken effect.
	inTime   bool  // It blocked, and ended before its own time was up.
}

// An attempt is the context in which go-redis gets a call's commands.
type attempt struct {
	context.Context
	hook            *hook
	handshakeFailed atomic.Bool
}

func (a *attempt) Value(key any) any {
	if key == a.hook {
		return a
	}
	return a.Context.Value(key)
}

// noteHandshake returns err, that of a command which go-redis has sent within the attempt.
func (a *attempt) noteHandshake(cmd redis.Cmder, err error) error {
	if err != nil && cmd.Name() == "hello" && !isReply(err) {
		a.handshakeFailed.Store(true)
	}
	return err
}

func (c *call) run() error {
	_, err := brace.Get(c.caller, c.hook.policy, c.attempt) // Unlike Do, it fails if a fallback hides the error.
	return c.report(err)
}

func (c *call) attempt(ctx context.Context) (struct{}, error) {
	// A mark is not enough to stop a second run: Classify can replace it, and a user's policy can ignore it.
	if c.final {
		return struct{}{}, c.marked
	}
	if c.attempts++; c.attempts > 1 {
		for _, cmd := range c.cmds {
			cmd.SetErr(nil)
		}
	}
	a := &attempt{Context: ctx, hook: c.hook}
	block, blocks := blockingTime(c.cmds)
	if blocks {
		var cancel context.CancelFunc
		a.Context, cancel = extended(c.caller, ctx, block)
		defer cancel()
	}
	cmds, once := withoutResending(c.cmds, c.pipeline)
	c.cause = c.send(a, cmds)
	c.marked, c.final, c.inTime = nil, true, blocks && !expired(a)
	if c.cause != nil {
		c.judge(a, once, brace.IsIdempotent(ctx), blocks)
	}
	return struct{}{}, c.marked
}

// extended returns a context that ends block later than the attempt's, or with the caller's.
func extended(caller, attempt context.Context, block time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := attempt.Deadline(); ok && block != forever {
		return context.WithDeadline(caller, deadline.Add(block))
	}
	return caller, func() {}
}

// expired does not wait for the context's timer, since a socket with the same deadline often fails first.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || (ok && !time.Now().Before(deadline))
}

// judge decides what a failed attempt says of Redis, and whether it may be repeated.
func (c *call) judge(a *attempt, once, idempotent, blocks bool) {
	err := c.gravest()
	v := brace.VerdictOf(err)
	unsent := c.unsent(a)
	safe := unsent || (!slices.ContainsFunc(c.cmds, neverRepeats) && (idempotent || !slices.ContainsFunc(c.cmds, writes)))

	c.answered = v.Outcome == brace.Success
	c.final = !safe || c.answered || v.Retry == brace.NotRetryable
	c.unknown = !safe && v.Outcome == brace.Failure && !isReply(err)
	v.NotSent = unsent && once && v.Outcome == brace.Failure
	if blocks && v.Outcome == brace.Failure && expired(c.caller) {
		v.Outcome, v.NotSent, c.inTime = brace.Neutral, false, true // Silence is what the caller asked for.
	}
	if c.final {
		v.Retry = brace.NotRetryable
	}
	c.marked = brace.Mark(c.cause, v)
}

// gravest returns the error to judge the attempt by. go-redis returns the first of a
// pipeline's, so a miss may hide a failure, and EXECABORT hides its cause.
func (c *call) gravest() (worst error) {
	if !c.pipeline {
		return c.cause
	}
	for _, cmd := range c.cmds {
		switch err := cmd.Err(); {
		case err == nil, redis.IsExecAbortError(err):
		case !isReply(err) && !neverSent(err):
			return err
		case worst == nil, brace.VerdictOf(err).Outcome == brace.Failure:
			worst = err
		}
	}
	return cmp.Or(worst, c.cause)
}

// unsent reports whether the attempt ended before it had a connection.
func (c *call) unsent(a *attempt) bool {
	if c.pipeline { // A cluster or a ring sends its parts apart, and a context's error may be set on all.
		return !slices.ContainsFunc(c.cmds, func(cmd redis.Cmder) bool { return !isBracket(cmd) && !neverSent(cmd.Err()) })
	}
	// go-redis returns a context's own error only while it waits. A socket's deadline gives another.
	return neverSent(c.cause) || a.handshakeFailed.Load() || c.cause == a.Err() //nolint:errorlint // A wrapped one is not its own.
}

// neverSent reports whether err came of waiting for a connection, or of making one.
func neverSent(err error) bool {
	var op *net.OpError
	return (errors.As(err, &op) && op.Op == "dial") || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted) ||
		(err != nil && strings.HasPrefix(err.Error(), noSentinel))
}

const noSentinel = "redis: all sentinels specified in configuration are unreachable"

// isReply reports whether Redis sent err. The sentinels' failure only wraps a reply.
func isReply(err error) bool { return errors.As(err, new(redis.Error)) && !neverSent(err) }

// report returns the error for the caller, given the one from the policy.
//
//nolint:errorlint // Errors are compared to see whether a policy has added to one.
func (c *call) report(err error) error {
	if err == nil {
		return nil
	}
	stopped, _ := err.(*brace.Error)
	untouched := err == c.marked
	onlyStopped := untouched || (stopped != nil && c.marked != nil && stopped.Err == c.marked)
	switch {
	case c.attempts == 0 && errors.Is(err, c.caller.Err()):
		return c.caller.Err()
	case onlyStopped && (c.answered || (c.attempts == 1 && expired(c.caller))):
		return c.cause
	case c.unknown:
		if c.inTime { // The policy takes it for a timeout, since it does not know that the command blocks.
			err = c.marked
		}
		v := brace.VerdictOf(err) // A policy may have replaced the mark, and a Retry further out must still stop.
		v.Retry, v.NotSent = brace.NotRetryable, false
		return brace.Mark(&brace.Error{Reason: brace.ErrOutcomeUnknown, Err: err}, v)
	case untouched:
		return c.cause
	default:
		return err
	}
}

// spread gives a pipeline's error to each command that has no reply, so that none reads as a zero value.
func (c *call) spread(err error) {
	if err == nil {
		return
	}
	noneFailed := !slices.ContainsFunc(c.cmds, func(cmd redis.Cmder) bool { return cmd.Err() != nil })
	for _, cmd := range c.cmds {
		if own := cmd.Err(); c.attempts == 0 || noneFailed || (own != nil && !isReply(own) && errors.Is(err, own)) {
			cmd.SetErr(err)
		}
	}
}
