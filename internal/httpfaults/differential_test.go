package httpfaults

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

var requests = map[string]request{
	"GET":                     get,
	"PUT":                     {method: http.MethodPut, body: inMemory},
	"DELETE":                  {method: http.MethodDelete},
	"DELETE at most once":     {method: http.MethodDelete, atMostOnce: true},
	"POST":                    post,
	"empty POST":              {method: http.MethodPost},
	"streamed POST":           {method: http.MethodPost, body: readOnce},
	"keyed POST":              keyedPost,
	"keyed POST, older name":  {method: http.MethodPost, body: inMemory, keyHeader: "X-Idempotency-Key"},
	"keyed empty POST":        {method: http.MethodPost, keyHeader: "Idempotency-Key"},
	"keyed POST at most once": {method: http.MethodPost, body: inMemory, keyHeader: "Idempotency-Key", atMostOnce: true},
}

// A trial is one fault that one request meets.
type trial struct {
	http2, warm bool
	stage       stage
	fault       fault
	request     request
}

func trials(http2 bool) (all []trial) {
	add := func(s stage, faults ...fault) {
		for _, f := range faults {
			for _, r := range requests {
				fresh := trial{http2: http2, stage: s, fault: f, request: r}
				if all = append(all, fresh); s == atHeaders || s == atEnd || s == atResponse {
					fresh.warm = true
					all = append(all, fresh)
				}
			}
		}
	}
	add(atLookup, fails, slow)
	add(atAccept, closes, resets, silence)
	add(atHandshake, closes, resets, silence, fails, slow)
	for _, s := range []stage{atHeaders, atEnd, atResponse} {
		if add(s, closes, resets, silence); http2 {
			add(s, fails, protocol, drains)
		}
		if http2 && s != atResponse {
			add(s, refuses, goesAway, goesAwayIn)
		}
	}
	return all
}

// timeout is short only where no client can do without it.
func (tr trial) timeout() time.Duration {
	if tr.fault == silence {
		return time.Second
	}
	return ample
}

// run returns how the call ended, and how often the origin may have acted on it.
func (tr trial) run(t *testing.T, c *http.Client, limit time.Duration) (taken int32, err error) {
	o := newOrigin(t, tr.http2)
	defer c.CloseIdleConnections()
	if tr.warm {
		fillPool(t, o, c, 1)
		o.taken.Store(0)
	}
	happened := o.failOnce(tr.stage, tr.fault)
	trace := &httptrace.ClientTrace{DNSDone: func(httptrace.DNSDoneInfo) { o.lookupFails.Store(false) }}
	ctx, cancel := context.WithTimeout(httptrace.WithClientTrace(t.Context(), trace), limit)
	defer cancel()
	err = tr.request.send(ctx, c, o.url)
	assert.True(t, happened.Load() || tr.fault == silence, "%+v: no fault, and %v", tr, err)
	return o.taken.Load(), err
}

// mustGiveUp is the one exception: net/http does not say whether it was a GOAWAY
// or PROTOCOL_ERROR that made it resend a request without a body.
func (tr trial) mustGiveUp() bool {
	return tr.request.unsafe() && tr.request.body == noBody && (tr.fault == goesAway || tr.fault == goesAwayIn)
}

func TestBraceCompletesWhatPlainCompletesAndSendsNoUnsafeWriteTwice(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, http2 bool) {
		var wg sync.WaitGroup
		var plainCompleted, braceCompleted, plainRepeated atomic.Int32
		busy := make(chan struct{}, 100)
		for _, tr := range trials(http2) {
			busy <- struct{}{}
			wg.Go(func() {
				defer func() { <-busy }()
				var plainErr error
				var plainTaken int32
				var calls sync.WaitGroup
				plainDone := make(chan struct{})
				for name, client := range braceClients {
					calls.Go(func() {
						taken, err := tr.run(t, client(t, exceptWarming(dependency(t, brace.Config{Timeout: tr.timeout()}))), ample)
						<-plainDone
						what := fmt.Sprintf("%s: %+v", name, tr)
						if err == nil && name == "NewClient" {
							braceCompleted.Add(1)
						}
						if tr.request.unsafe() {
							assert.LessOrEqual(t, taken, int32(1), what)
						}
						if plainErr == nil && (plainTaken == 1 || !tr.request.unsafe()) && !tr.mustGiveUp() && tr.fault != silence {
							assert.NoError(t, err, what)
						}
						assert.False(t, brace.NotSent(err) && taken > 0, "%s: NotSent", what)
					})
				}
				plainTaken, plainErr = tr.run(t, &http.Client{Transport: standardTransport(t)}, tr.timeout())
				close(plainDone)
				calls.Wait()
				if plainErr == nil {
					plainCompleted.Add(1)
				}
				if tr.request.unsafe() && plainTaken > 1 {
					plainRepeated.Add(1)
				}
			})
		}
		wg.Wait()
		t.Logf("of %d trials, plain completed %d and repeated an unsafe write in %d; NewClient completed %d",
			len(trials(http2)), plainCompleted.Load(), plainRepeated.Load(), braceCompleted.Load())
		assert.Positive(t, plainRepeated.Load(), "the faults do provoke net/http's own resends")
		assert.Greater(t, braceCompleted.Load(), plainCompleted.Load())
	})
}

func TestHTTP2FaultsOfPlainNetHTTPAreTransient(t *testing.T) {
	streamed := request{method: http.MethodPost, body: readOnce}
	for _, f := range []fault{fails, protocol, refuses, goesAway, goesAwayIn, closes, resets} {
		_, err := trial{http2: true, stage: atEnd, fault: f, request: streamed}.run(t, &http.Client{Transport: standardTransport(t)}, ample)
		assert.True(t, brace.IsTransient(err), "%s: %v", f, err)
	}

	o := newOrigin(t, true)
	o.follow(func(s stage) fault { return map[stage]fault{atHeaders: drains, atEnd: closes}[s] })
	err := post.send(t.Context(), &http.Client{Transport: standardTransport(t)}, o.url)
	assert.ErrorContains(t, err, "GOAWAY")
	assert.True(t, brace.IsTransient(err), err)
}
