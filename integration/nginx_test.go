package integration_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/integration/internal/servers"
)

const (
	nginxQuota = 20 // requests a second, for each API key
	nginxRun   = 15 * time.Second
)

// A keyRun is what became of the calls with one API key.
type keyRun struct {
	calls  int
	held   atomic.Int64 // waits and refusals
	mu     sync.Mutex
	took   []time.Duration // of the successes
	inTime int             // successes before the run ended
}

type keyRunKey struct{}

// callNginx calls with one key at twice its quota, and with another at half of it.
func callNginx(t testing.TB) (over, within *keyRun, pace float64) {
	origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer origin.Close()
	url := servers.Nginx(t, "limit_req_zone $http_x_api_key zone=keys:1m rate=20r/s;",
		"location / { limit_req zone=keys burst=5 nodelay; limit_req_status 429; proxy_pass "+origin.URL+"; }")
	d, err := brace.New(brace.Config{Name: "api", Observers: []brace.Observer{func(ctx context.Context, e brace.Event) {
		if e.Kind == brace.EventQueued || e.Kind == brace.EventRefusal {
			ctx.Value(keyRunKey{}).(*keyRun).held.Add(1)
		}
	}}})
	require.NoError(t, err)
	client := bracehttp.NewClient(d)
	defer client.CloseIdleConnections()

	over, within = new(keyRun), new(keyRun)
	var calls sync.WaitGroup
	began := time.Now()
	offer := func(run *keyRun, key string, perSecond time.Duration) {
		for due := time.Duration(0); due < nginxRun; due += time.Second / perSecond {
			time.Sleep(due - time.Since(began))
			run.calls++
			calls.Go(func() { run.call(client, url, key, began.Add(nginxRun)) })
		}
	}
	calls.Go(func() { offer(within, "within", nginxQuota/2) })
	offer(over, "over", 2*nginxQuota)
	pace = d.Stats().Pace
	calls.Wait()
	return over, within, pace
}

func (r *keyRun) call(client *http.Client, url, key string, end time.Time) {
	req, _ := http.NewRequestWithContext(context.WithValue(context.Background(), keyRunKey{}, r), http.MethodGet, url, nil)
	req.Header.Set("X-Api-Key", key)
	start := time.Now()
	resp, err := client.Do(req)
	if err != nil {
		return
	}
	defer resp.Body.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	if resp.StatusCode == http.StatusOK {
		r.took = append(r.took, time.Since(start))
		if time.Now().Before(end) {
			r.inTime++
		}
	}
}

func (r *keyRun) quotaUsed() float64 { return float64(r.inTime) / nginxQuota / nginxRun.Seconds() }

// medianGaps returns the median success in gaps between two permits.
func (r *keyRun) medianGaps() float64 {
	slices.Sort(r.took)
	return r.took[len(r.took)/2].Seconds() * nginxQuota
}

func TestAKeyOverItsQuotaAtNginxKeepsItAndLeavesAnotherAlone(t *testing.T) {
	over, within, pace := callNginx(t)
	assert.InDelta(t, nginxQuota, pace, nginxQuota/4)
	assert.GreaterOrEqual(t, over.quotaUsed(), 0.95)
	assert.Len(t, within.took, within.calls)
	assert.Zero(t, within.held.Load())
}

// BenchmarkNginxQuota reports on the key that is over its quota.
//
//	go test ./integration -run '^$' -bench NginxQuota -benchtime 1x
func BenchmarkNginxQuota(b *testing.B) {
	for b.Loop() {
		over, _, _ := callNginx(b)
		b.ReportMetric(100*over.quotaUsed(), "%quota")
		b.ReportMetric(over.medianGaps(), "median/gap")
	}
	b.ReportMetric(0, "ns/op")
}
