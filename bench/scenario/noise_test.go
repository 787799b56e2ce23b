package scenario_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// BenchmarkBusyCPU runs in real time. It calls a healthy server of 1 ms on loopback,
// 500 times a second for 12 s. In every other two seconds, some goroutines for each
// core make garbage as fast as they can. It reports the calls that were refused,
// that failed in any way and that waited at the limit, and the p99.
//
//	go test ./scenario -run '^$' -bench BusyCPU -benchtime 1x
func BenchmarkBusyCPU(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(ms) }))
	defer server.Close()
	for _, hogs := range []int{1, 4} {
		b.Run(strconv.Itoa(hogs)+" a core", func(b *testing.B) {
			for b.Loop() {
				callBesideHogs(b, server.URL, hogs*runtime.GOMAXPROCS(0))
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func callBesideHogs(b *testing.B, url string, hogs int) {
	const gap, spell, length = 2 * ms, 2 * time.Second, 12 * time.Second
	var mu sync.Mutex
	var took []time.Duration
	var queued, failed float64
	d, err := brace.New(brace.Config{Name: "quick", Timeout: time.Second, Observers: []brace.Observer{func(_ context.Context, e brace.Event) {
		if e.Kind == brace.EventQueued {
			mu.Lock()
			defer mu.Unlock()
			queued++
		}
	}}})
	require.NoError(b, err)
	client := bracehttp.NewClient(d)
	defer client.CloseIdleConnections()

	var all sync.WaitGroup
	began := time.Now()
	for range hogs {
		all.Go(func() {
			for from := spell; from < length; from += 2 * spell {
				time.Sleep(from - time.Since(began))
				makeGarbage(began.Add(from + spell))
			}
		})
	}
	for due := time.Duration(0); due < length; due += gap {
		time.Sleep(due - time.Since(began))
		all.Go(func() {
			start := time.Now()
			resp, err := client.Get(url)
			if err == nil {
				_, err = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
			mu.Lock()
			defer mu.Unlock()
			if took = append(took, time.Since(start)); err != nil {
				failed++
			}
		})
	}
	all.Wait()

	slices.Sort(took)
	b.ReportMetric(float64(d.Stats().Refusals), "refused")
	b.ReportMetric(failed, "failed")
	b.ReportMetric(queued, "waited")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
}

func makeGarbage(until time.Time) {
	kept := make([][]*int, 10_000)
	for i := 0; time.Now().Before(until); i++ {
		kept[i%len(kept)] = make([]*int, 128)
	}
}
