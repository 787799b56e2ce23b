package braceredis_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

// BenchmarkFleetThroughput runs 8 instances of the standard chain against a
// healthy dependency, alone and as a fleet by turns, so that a drift in the
// machine's speed reaches both. It reports the median ratio of their throughputs.
// The dependency that does nothing is the worst case for sharing.
func BenchmarkFleetThroughput(b *testing.B) {
	addr := redistest.Addr(b)
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	defer client.CloseIdleConnections()
	get := func(context.Context) error {
		resp, err := client.Get(server.URL)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
		return err
	}

	for name, fn := range map[string]func(context.Context) error{"http": get, "nothing": healthy} {
		b.Run("dependency="+name, func(b *testing.B) {
			var ratios []float64
			for b.Loop() {
				unshared := throughput(b, "", fn)
				ratios = append(ratios, throughput(b, addr, fn)/unshared)
			}
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "shared/unshared")
		})
	}
}

// throughput returns the calls a second in one turn, which outlasts a poll.
func throughput(b *testing.B, redisAddr string, fn func(context.Context) error) float64 {
	var instances [8]*brace.Dependency
	for i := range instances {
		cfg := brace.Config{Name: "payments"}
		if redisAddr != "" {
			client := redis.NewClient(&redis.Options{Addr: redisAddr})
			defer client.Close()
			fleet := braceredis.NewFleet(client, braceredis.FleetConfig{Name: "payments"})
			defer fleet.Close()
			cfg.Breaker.Fleet = fleet
		}
		var err error
		instances[i], err = brace.New(cfg)
		require.NoError(b, err)
	}

	var over atomic.Bool
	var callers sync.WaitGroup
	start := time.Now()
	time.AfterFunc(300*time.Millisecond, func() { over.Store(true) })
	for _, instance := range instances {
		callers.Go(func() {
			for !over.Load() {
				_ = instance.Do(context.Background(), fn) // Stats has the failures
			}
		})
	}
	callers.Wait()
	took := time.Since(start)

	var calls uint64
	for _, instance := range instances {
		s := instance.Stats()
		assert.Zero(b, s.Failures+s.Refusals)
		assert.False(b, s.FleetLost)
		calls += s.Calls
	}
	return float64(calls) / took.Seconds()
}
