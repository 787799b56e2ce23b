package braceredis_test

import (
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

func TestExactlyTheCommandsThatRedisFlagsReadOnlyAreRetried(t *testing.T) {
	commands, err := redistest.Start(t).Client().Command(t.Context()).Result()
	require.NoError(t, err)
	require.Greater(t, len(commands), 200)
	unflagged := []string{"echo", "info", "object", "ping", "time", "xinfo"} // They have no keys, or only subcommands that read.
	synctest.Test(t, func(t *testing.T) {
		for name, info := range commands {
			sent := 0
			process := braceredis.NewHook(brace.NewRetry(brace.RetryConfig{})).ProcessHook(func(context.Context, redis.Cmder) error {
				sent++
				return io.EOF
			})
			require.ErrorIs(t, process(t.Context(), redis.NewCmd(t.Context(), name)), io.EOF)
			assert.Equal(t, info.ReadOnly || slices.Contains(unflagged, name), sent > 1, name)
		}
	})
}

// deadlineHook ends each command, and notes the time that it had.
type deadlineHook struct {
	redis.Hook
	left time.Duration // 0 if there was no limit
}

func (h *deadlineHook) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, _ redis.Cmder) error { return h.note(ctx, nil) }
}

func (h *deadlineHook) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return h.note
}

func (h *deadlineHook) note(ctx context.Context, _ []redis.Cmder) error {
	h.left = 0
	if deadline, ok := ctx.Deadline(); ok {
		h.left = time.Until(deadline)
	}
	return nil
}

func TestABlockingCommandGetsItsOwnTimeOnTopOfTheAttempts(t *testing.T) {
	const timeout, block = time.Second, time.Minute
	client := redistest.Start(t).Client()
	hook := braceredis.NewHook(brace.NewTimeout(timeout))
	seen := &deadlineHook{Hook: hook}
	client.AddHook(hook)
	client.AddHook(seen)
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		twoPops := func(pipe redis.Pipeliner) error {
			pipe.BLPop(ctx, block/2, "a")
			return pipe.BLPop(ctx, block/2, "b").Err()
		}
		for want, commands := range map[time.Duration][]func(){
			timeout + block: {
				func() { client.BLPop(ctx, block, "a", "b") },
				func() { client.BRPop(ctx, block, "a") },
				func() { client.BRPopLPush(ctx, "a", "b", block) }, //nolint:staticcheck // Programs still send it.
				func() { client.BLMove(ctx, "a", "b", "LEFT", "RIGHT", block) },
				func() { client.BLMoveM(ctx, "a", "b", "LEFT", "RIGHT", block, redis.LMoveMArgs{Count: 2}) },
				func() { client.BLMPop(ctx, block, "LEFT", 1, "a") },
				func() { client.BZPopMin(ctx, block, "a") },
				func() { client.BZPopMax(ctx, block, "a") },
				func() { client.BZMPop(ctx, block, "MIN", 1, "a") },
				func() { client.Wait(ctx, 1, block) },
				func() { client.WaitAOF(ctx, 1, 1, block) },
				func() { client.XRead(ctx, &redis.XReadArgs{Streams: []string{"a", "$"}, Count: 1, Block: block}) },
				func() {
					client.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "block", Consumer: "0", Streams: []string{"a", ">"}, Block: block})
				},
				func() { client.TSReadWithArgs(ctx, "block", 0, &redis.TSReadOptions{Block: true, Timeout: block}) },
				func() { client.Do(ctx, "BLPOP", "a", []byte("60.0")) },
				func() { _, _ = client.Pipelined(ctx, twoPops) },
			},
			0: {
				func() { client.BLPop(ctx, 0, "a") },
				func() { client.Do(ctx, "blpop", "a", 1e300) },
			},
			timeout: {
				func() { client.Get(ctx, "a") },
				func() { client.XRead(ctx, &redis.XReadArgs{Streams: []string{"block", "0"}, Block: -1}) },
				func() { client.Do(ctx, "blpop") },
				func() { client.Do(ctx, "blpop", "a", "soon") },
				func() { _, _ = client.TxPipelined(ctx, twoPops) },
			},
		} {
			for i, command := range commands {
				command()
				assert.Equal(t, want, seen.left, "command %d", i)
			}
		}
	})
}
