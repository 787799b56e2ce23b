package bracegrpc

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/brace-go/brace"
)

// lastMoment is how long before the deadline a wait for a connection is left to gRPC, whose
// error says why there is none.
const lastMoment = 10 * time.Millisecond

// whenReady has run take the call through p. One that is to wait for a connection does so
// first, so that the wait uses up no attempt and holds no permit.
func (c *call) whenReady(ctx context.Context, p brace.Policy, run func(context.Context) error) error {
	began := time.Now()
	c.mayWait = true
	if !c.awaitsConnection() {
		if err := run(ctx); !c.resumesWaiting(ctx, err) {
			return err
		}
	}

	limit, reserve := brace.DeadlineOf(p)
	if limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, began.Add(limit).Add(reserve)) // p takes the reserve off again.
		defer cancel()
	}
	for {
		c.mayWait = c.waitForConnection(ctx, reserve+lastMoment)
		if err := run(ctx); !c.resumesWaiting(ctx, err) {
			return err
		}
	}
}

// awaitsConnection reports whether gRPC would hold the call back until it has a connection.
func (c *call) awaitsConnection() bool {
	if c.conn == nil || settled(c.conn.GetState()) {
		return false
	}
	for _, opt := range slices.Backward(c.inputs) {
		if opt, ok := opt.(grpc.FailFastCallOption); ok {
			return !opt.FailFast
		}
	}
	wait := c.conn.GetMethodConfig(c.method).WaitForReady
	return wait != nil && *wait
}

func settled(state connectivity.State) bool {
	return state == connectivity.Ready || state == connectivity.Shutdown
}

// waitForConnection gives up when ctx has only margin left.
func (c *call) waitForConnection(ctx context.Context, margin time.Duration) (inTime bool) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-margin))
		defer cancel()
	}
	for state := c.conn.GetState(); !settled(state); state = c.conn.GetState() {
		if !c.leaves(ctx, state) {
			return ctx.Err() == nil
		}
	}
	return true
}

// leaves waits for the connection to leave state. It soon gives up on an idle one, since some
// balancers connect only for a call.
func (c *call) leaves(ctx context.Context, state connectivity.State) bool {
	if state == connectivity.Idle {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		c.conn.Connect()
	}
	return c.conn.WaitForStateChange(ctx, state)
}

// timedOutWaiting reports whether the last attempt, which ended with code, spent its time on
// a wait that belongs outside the policy. The connection may have been lost since the call
// began, or the service config may not have been known then.
func (c *call) timedOutWaiting(code codes.Code) bool {
	return c.mayWait && !c.sent && code == codes.DeadlineExceeded && c.awaitsConnection()
}

// resumesWaiting reports whether the call goes back to wait, now that the policy has returned err.
func (c *call) resumesWaiting(ctx context.Context, err error) bool {
	timedOut := c.failed.timedOutWaiting
	c.failed.timedOutWaiting = false // The policy may refuse the next call before any attempt.
	return err != nil && timedOut && !callerLeft(ctx) && !errors.Is(err, brace.ErrNoTimeLeft)
}
