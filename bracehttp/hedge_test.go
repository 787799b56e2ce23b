package bracehttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func (t *wire) hedgedClient(p brace.Policy, hedges int, base http.RoundTripper) *http.Client {
	hedger := brace.NewHedger(brace.HedgerConfig{Delay: time.Millisecond, MaxHedges: hedges})
	return t.clientWith(p, bracehttp.TransportConfig{Base: base, Hedger: hedger})
}

func TestHedgeWinnerStaysReadableWhenTheLoserIsCancelled(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		cancelled := make(chan struct{})
		o := t.serve(
			func(w http.ResponseWriter, r *http.Request) { hang(w, r); close(cancelled) },
			beginThen(200, sendWhen(cancelled, 512<<10)),
		)
		dep := dependency(t, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 2}})

		got := t.get(t.hedgedClient(dep, 1, t.base), o.URL)
		t.wantStatus(200, got)
		assert.Equal(t, len("start")+512<<10, len(got.body)) //nolint:testifylint // Len would print the body
		assert.Zero(t, dep.Stats().Bulkhead.InUse)
	})
}

func TestHedgeThatFailsFastDoesNotFailTheCall(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		failed := make(chan struct{})
		dep := dependency(t, brace.Config{})
		cfg := bracehttp.TransportConfig{
			Hedger: brace.NewHedger(brace.HedgerConfig{Delay: time.Millisecond}),
			Classify: func(a bracehttp.Attempt) brace.Verdict {
				if a.Verdict.Outcome == brace.Failure {
					close(failed)
				}
				return a.Verdict
			},
		}
		t.wantStatus(200, t.get(t.clientWith(dep, cfg), t.serve(sendWhen(failed, 1), answer(500)).URL))
	})
}

func TestHedgesThatAllFailGiveOneReadableResponse(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		var both sync.WaitGroup
		both.Add(2)
		o := t.serve(func(w http.ResponseWriter, r *http.Request) { both.Done(); both.Wait(); answer(500)(w, r) })
		got := t.get(t.hedgedClient(dependency(t, brace.Config{}), 1, t.base), o.URL)
		assert.Equal(t, "Internal Server Error", got.body)
		assert.Error(t, got.failure)
	})
}

func TestHedgesThatAllSucceedAreAllClosed(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		var answered sync.WaitGroup
		answered.Add(3)
		var closes atomic.Int32
		photoFinish := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := t.base.RoundTrip(req)
			if assert.NoError(t, err) {
				resp.Body = onClose{resp.Body, func() { closes.Add(1) }}
			}
			answered.Done()
			answered.Wait()
			return resp, err
		})
		req := newRequest(t.Context(), http.MethodGet, t.serve(echo).URL, strings.NewReader("query"))
		assert.Equal(t, "query", fetch(t.hedgedClient(dependency(t, brace.Config{}), 2, photoFinish), req).body)
		assert.EqualValues(t, 3, closes.Load())
	})
}

type onClose struct {
	io.ReadCloser
	note func()
}

func (c onClose) Close() error {
	c.note()
	return c.ReadCloser.Close()
}

func TestOnlyPlainReadsAreHedged(t *testing.T) {
	background := context.Background()
	for name, c := range map[string]struct {
		req    *http.Request
		copies int32
	}{
		"GET":            {newRequest(background, http.MethodGet, "http://origin.test", nil), 2},
		"HEAD":           {newRequest(background, http.MethodHead, "http://origin.test", nil), 2},
		"DELETE":         {newRequest(background, http.MethodDelete, "http://origin.test", nil), 1},
		"keyed POST":     {newRequest(background, http.MethodPost, "http://origin.test", nil, keyHeader, "order-1"), 1},
		"read-once body": {newRequest(background, http.MethodGet, "http://origin.test", readOnce("query")), 1},
		"upgrade":        {newRequest(background, http.MethodGet, "http://origin.test", nil, "Upgrade", "websocket"), 1},
		"streaming":      {newRequest(bracehttp.Streaming(background, 0), http.MethodGet, "http://origin.test", nil), 1},
		"at most once":   {newRequest(brace.AtMostOnce(background), http.MethodGet, "http://origin.test", nil), 1},
	} {
		synctest.Test(t, func(test *testing.T) {
			t, copies := newWire(test, 1), new(atomic.Int32)
			slow := handlerAsBase(func(http.ResponseWriter, *http.Request) {
				copies.Add(1)
				time.Sleep(time.Second)
			})
			t.wantStatus(200, fetch(t.hedgedClient(dependency(t, brace.Config{}), 1, slow), c.req))
			assert.Equal(t, c.copies, copies.Load(), name)
		})
	}
}
