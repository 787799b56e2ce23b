// Package httpbench times a loopback GET through brace's transport and its peers.
//
// The server runs in the same process, so its time and allocations are in every row.
package httpbench

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

const attemptTimeout = 5 * time.Second // brace's default

// Every client sends through a transport with the same settings.
var clients = []struct {
	name string
	over func(tb testing.TB, base http.RoundTripper) *http.Client
}{
	{"plain", func(_ testing.TB, base http.RoundTripper) *http.Client {
		return &http.Client{Transport: base}
	}},
	{"plain+timeout", func(_ testing.TB, base http.RoundTripper) *http.Client {
		return &http.Client{Transport: base, Timeout: attemptTimeout}
	}},
	{"least", func(_ testing.TB, base http.RoundTripper) *http.Client {
		return &http.Client{Transport: least{base}}
	}},
	// Timeout, retry with a budget, breaker and adaptive limit.
	{"brace", braceClient(brace.Config{Name: "origin"})},
	// Retry and breaker.
	{"brace-no-timeout", braceClient(brace.Config{Name: "origin", DisableTimeout: true})},
	// Retry alone: it has no breaker, and by default no timeout.
	{"retryablehttp", func(_ testing.TB, base http.RoundTripper) *http.Client {
		c := retryablehttp.NewClient()
		c.HTTPClient, c.Logger = &http.Client{Transport: base}, nil
		return c.StandardClient()
	}},
	// Timeout, retry and breaker.
	{"failsafehttp", func(_ testing.TB, base http.RoundTripper) *http.Client {
		return &http.Client{Transport: failsafehttp.NewRoundTripper(base,
			failsafehttp.NewRetryPolicyBuilder().Build(),
			circuitbreaker.NewWithDefaults[*http.Response](),
			timeout.New[*http.Response](attemptTimeout),
		)}
	}},
}

func braceClient(cfg brace.Config) func(testing.TB, http.RoundTripper) *http.Client {
	return func(tb testing.TB, base http.RoundTripper) *http.Client {
		dependency, err := brace.New(cfg)
		require.NoError(tb, err)
		return &http.Client{Transport: bracehttp.NewTransport(dependency, bracehttp.TransportConfig{Base: base})}
	}
}

var payload = []byte(strings.Repeat("x", 1<<10))

func startOrigin(tb testing.TB, protocol string) (url string, base http.RoundTripper) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(payload)
	}))
	if server.EnableHTTP2 = protocol == "h2"; protocol == "http" {
		server.Start()
	} else {
		server.StartTLS()
	}
	tb.Cleanup(server.Close)
	transport := server.Client().Transport.(*http.Transport)
	transport.MaxIdleConnsPerHost = 100
	transport.IdleConnTimeout = 90 * time.Second // as in net/http's default, and brace's
	return server.URL, transport
}

// get has a context that can be cancelled, as a handler's can.
func get(tb testing.TB, c *http.Client, url string) {
	req, err := http.NewRequestWithContext(tb.Context(), http.MethodGet, url, nil)
	if err != nil {
		tb.Error(err)
		return
	}
	resp, err := c.Do(req)
	if err != nil {
		tb.Error(err)
		return
	}
	defer resp.Body.Close()
	if n, err := io.Copy(io.Discard, resp.Body); err != nil || n != int64(len(payload)) {
		tb.Errorf("read %d bytes: %v", n, err)
	}
}

func BenchmarkGet(b *testing.B) {
	for _, client := range clients {
		b.Run("client="+client.name, func(b *testing.B) {
			url, base := startOrigin(b, "http")
			c := client.over(b, base)
			get(b, c, url) // opens the connection
			b.ReportAllocs()
			for b.Loop() {
				get(b, c, url)
			}
		})
	}
}

// The clients take turns in a random order, so that a drift in the machine's speed
// reaches all of them. Each gets the median of its ratios to plain. A turn is long
// enough to pay for its own garbage.
func BenchmarkGetInTurns(b *testing.B) {
	for _, protocol := range []string{"http", "https", "h2"} {
		b.Run("protocol="+protocol, func(b *testing.B) {
			url, base := startOrigin(b, protocol)
			var all []*http.Client
			for _, client := range clients {
				all = append(all, client.over(b, base))
			}
			var plain []float64
			ratios := make([][]float64, len(all))
			for b.Loop() {
				took := make([]float64, len(all))
				for _, i := range rand.Perm(len(all)) {
					took[i] = turn(b, all[i], url)
				}
				for i := range all {
					ratios[i] = append(ratios[i], took[i]/took[0])
				}
				plain = append(plain, took[0])
			}
			b.ReportMetric(median(plain), "ns/op")
			for i, client := range clients[1:] {
				b.ReportMetric(median(ratios[i+1]), client.name+"/plain")
			}
		})
	}
}

// turn returns the nanoseconds for each request.
func turn(b *testing.B, c *http.Client, url string) float64 {
	const requests = 1000
	start := time.Now()
	for range requests {
		get(b, c, url)
	}
	return float64(time.Since(start)) / requests
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func BenchmarkGetParallel(b *testing.B) {
	for _, client := range clients {
		b.Run("client="+client.name, func(b *testing.B) {
			url, base := startOrigin(b, "http")
			c := client.over(b, base)
			b.SetParallelism(8)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					get(b, c, url)
				}
			})
		})
	}
}

func TestBraceAllocatesLessThanFailsafe(t *testing.T) {
	allocs := make(map[string]float64)
	for _, client := range clients {
		url, base := startOrigin(t, "http")
		c := client.over(t, base)
		allocs[client.name] = testing.AllocsPerRun(200, func() { get(t, c, url) })
		t.Logf("%-14s %.0f allocations", client.name, allocs[client.name])
	}
	assert.Less(t, allocs["brace"], allocs["failsafehttp"])
}
