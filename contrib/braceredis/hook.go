package braceredis

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace"
)

// NewHook returns a hook that runs each command and each pipeline of a client under p.
// Give it to AddHook, after any hook that looks at the types of commands. It panics if p is nil.
//
// A command that only reads is retried. Any other is retried only if it was not sent, or if
// it is [brace.Idempotent], and the hook keeps go-redis from sending it again by itself.
// After a timeout or a broken connection, its error matches [brace.ErrOutcomeUnknown].
// A pipeline is retried whole, if all its commands may be, and a MULTI only if it was not sent.
// An answer, such as redis.Nil, comes back as it was.
//
// A pipeline that is refused sets the error on all its commands. A blocking command gets
// the time for which it blocks on top of an attempt's. A subscription passes through p only to
// connect, and a cluster's or a ring's Watch not at all. go-redis may still send a command for
// the server itself again, such as CONFIG or FLUSHDB.
//
// Set ContextTimeoutEnabled in the client's options, or go-redis ignores p's timeout.
// Set MaxRetries to -1 and DialerRetries to 1, so that p alone retries.
func NewHook(p brace.Policy) redis.Hook {
	if p == nil {
		panic(errors.New("braceredis: NewHook's policy is nil; want a Policy"))
	}
	return &hook{p}
}

type hook struct{ policy brace.Policy }

func (*hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	send := func(ctx context.Context, cmds []redis.Cmder) error { return next(ctx, cmds[0]) }
	return func(ctx context.Context, cmd redis.Cmder) error {
		if within := h.attemptOf(ctx); within != nil {
			return within.noteHandshake(cmd, next(ctx, cmd))
		}
		if endsSessionState(cmd) { // A refusal would return the connection to the pool with that state.
			return next(ctx, cmd)
		}
		c := &call{hook: h, caller: ctx, send: send, one: [1]redis.Cmder{cmd}}
		c.cmds = c.one[:]
		err := c.run()
		if err != nil { // A cluster's DBSize and its commands for scripts drop what a hook returns.
			cmd.SetErr(err)
		}
		return err
	}
}

func (h *hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if h.attemptOf(ctx) != nil || len(cmds) == 0 {
			return next(ctx, cmds)
		}
		c := &call{hook: h, caller: ctx, send: next, cmds: cmds, pipeline: true}
		err := c.run()
		c.spread(err)
		return err
	}
}

// attemptOf returns the attempt that ctx belongs to, or nil. go-redis sets up a new connection
// with commands that pass through the hooks, and those must not wait for their own caller's permit.
func (h *hook) attemptOf(ctx context.Context) *attempt {
	a, _ := ctx.Value(h).(*attempt)
	return a
}
