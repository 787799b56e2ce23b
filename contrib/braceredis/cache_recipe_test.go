package braceredis_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

func ExampleNewHook() {
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Fatal(err)
	}
	addr := server.Addr()
	fromDatabase := func(context.Context, string) (string, error) { return "from the database", nil }

	cache, err := brace.New(brace.Config{Name: "cache", Timeout: 250 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{
		Addr:                  addr,
		ContextTimeoutEnabled: true, // or go-redis ignores the timeout
		MaxRetries:            -1,   // 0 means 3
		DialerRetries:         1,    // 0 means 5 dials
	})
	client.AddHook(braceredis.NewHook(cache))
	defer client.Close()

	lookUp := func(ctx context.Context, key string) (string, error) {
		value, err := client.Get(ctx, key).Result()
		if err != nil { // a miss, or Redis is in trouble
			return fromDatabase(ctx, key)
		}
		return value, nil
	}

	ctx := context.Background()
	client.Set(ctx, "user:1", "from the cache", 0)
	fmt.Println(lookUp(ctx, "user:1"))
	fmt.Println(lookUp(ctx, "user:2"))
	server.Close()
	fmt.Println(lookUp(ctx, "user:1"))
	fmt.Println(cache.Stats().Failures, "failure")
	// Output:
	// from the cache <nil>
	// from the database <nil>
	// from the database <nil>
	// 1 failure
}

// The tests below hold go-redis to the reasons that the example gives for its options.

func TestAFrozenRedisOutlastsTheTimeoutUnlessContextTimeoutsAreEnabled(t *testing.T) {
	const readTimeout = 2 * time.Second
	for _, enabled := range []bool{true, false} {
		server := redistest.Start(t)
		client := redis.NewClient(&redis.Options{Addr: server.Addr, MaxRetries: -1, ReadTimeout: readTimeout, ContextTimeoutEnabled: enabled})
		t.Cleanup(func() { _ = client.Close() })
		ping := func(ctx context.Context) error { return client.Ping(ctx).Err() }
		require.NoError(t, ping(t.Context()))
		server.Freeze()

		start := time.Now()
		require.ErrorIs(t, brace.NewTimeout(100*time.Millisecond).Do(t.Context(), ping), brace.ErrTimeout)
		assert.Equal(t, enabled, time.Since(start) < readTimeout)
	}
}

func TestGoRedisDialsAgainUnlessBothKindsOfRetryAreOff(t *testing.T) {
	for _, c := range []struct{ maxRetries, dialerRetries, dials int }{{-1, 1, 1}, {-1, 0, 5}, {0, 1, 4}} {
		var dials atomic.Int32
		client := redis.NewClient(&redis.Options{
			MaxRetries:    c.maxRetries,
			DialerRetries: c.dialerRetries,
			Dialer: func(context.Context, string, string) (net.Conn, error) {
				dials.Add(1)
				return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
			},
		})
		require.Error(t, client.Ping(t.Context()).Err())
		require.NoError(t, client.Close())
		assert.EqualValues(t, c.dials, dials.Load(), "%+v", c)
	}
}
