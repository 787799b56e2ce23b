// Package httpbench times a loopback GET through brace's transport and its peers.
//
// The server runs in the same process, so its time and allocations are in every row.
package httpbench

import (
	"io"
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
	// Timeout, retry with a budget, breaker and adaptive limit.
	{"brace", braceClient(brace.Config{Name: "origin"})},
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

func startOrigin(tb testing.TB) (url string, base http.RoundTripper) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(payload)
	}))
	transport := &http.Transport{MaxIdleConnsPerHost: 100}
	tb.Cleanup(server.Close)
	tb.Cleanup(transport.CloseIdleConnections)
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
			url, base := startOrigin(b)
			c := client.over(b, base)
			get(b, c, url) // opens the connection
			b.ReportAllocs()
			for b.Loop() {
				get(b, c, url)
			}
		})
	}
}

// The clients take turns, 2,000 requests each, so that a drift in the machine's
// speed reaches all of them. Each gets the median of its ratios to plain.
func BenchmarkGetInTurns(b *testing.B) {
	url, base := startOrigin(b)
	var all []*http.Client
	for _, client := range clients {
		all = append(all, client.over(b, base))
	}
	ratios := make([][]float64, len(all))
	for b.Loop() {
		took := make([]float64, len(all))
		for i, c := range all {
			start := time.Now()
			for range 2000 {
				get(b, c, url)
			}
			took[i] = time.Since(start).Seconds()
			ratios[i] = append(ratios[i], took[i]/took[0])
		}
	}
	for i, client := range clients {
		slices.Sort(ratios[i])
		b.ReportMetric(ratios[i][len(ratios[i])/2], client.name+"/plain")
	}
}

func BenchmarkGetParallel(b *testing.B) {
	for _, client := range clients {
		b.Run("client="+client.name, func(b *testing.B) {
			url, base := startOrigin(b)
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
		url, base := startOrigin(t)
		c := client.over(t, base)
		allocs[client.name] = testing.AllocsPerRun(200, func() { get(t, c, url) })
		t.Logf("%-14s %.0f allocations", client.name, allocs[client.name])
	}
	assert.Less(t, allocs["brace"], allocs["failsafehttp"])
}
