package braceredis_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

// BenchmarkFleetThroughput runs 8 instances of the standard chain against a
// healthy dependency, each alone and then as a fleet. The dependency that does
// nothing is the worst case for sharing.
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

	b.Run("dependency=http/breaker=unshared", func(b *testing.B) { benchmarkInstances(b, "", get) })
	b.Run("dependency=http/breaker=shared", func(b *testing.B) { benchmarkInstances(b, addr, get) })
	b.Run("dependency=nothing/breaker=unshared", func(b *testing.B) { benchmarkInstances(b, "", healthy) })
	b.Run("dependency=nothing/breaker=shared", func(b *testing.B) { benchmarkInstances(b, addr, healthy) })
}

func benchmarkInstances(b *testing.B, redisAddr string, fn func(context.Context) error) {
	var instances [8]*brace.Dependency
	for i := range instances {
		cfg := brace.Config{Name: "payments"}
		if redisAddr != "" {
			client := redis.NewClient(&redis.Options{Addr: redisAddr})
			b.Cleanup(func() { _ = client.Close() })
			fleet := braceredis.NewFleet(client, braceredis.FleetConfig{Name: "payments"})
			b.Cleanup(fleet.Close)
			cfg.Breaker.Fleet = fleet
		}
		var err error
		if instances[i], err = brace.New(cfg); err != nil {
			b.Fatal(err)
		}
	}

	var callers atomic.Int32
	b.SetParallelism(len(instances))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		instance := instances[int(callers.Add(1))%len(instances)]
		for pb.Next() {
			if err := instance.Do(context.Background(), fn); err != nil {
				b.Error(err)
				return
			}
		}
	})
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
	if instances[0].Stats().FleetLost {
		b.Error("the fleet was lost, so nothing was shared")
	}
}
