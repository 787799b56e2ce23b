package scenario

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brace-go/brace/bracehttp"
)

const (
	hops       = 5
	hopTime    = 5 * ms
	hopTimeout = time.Minute // long enough to play no part
)

// A Cascade is what one call did to five hops whose last service always fails.
type Cascade struct {
	Requests int           // that reached the last service
	Late     int           // of those, after the first caller's deadline
	Took     time.Duration // until the first caller knew
}

// FiveHops makes one call with the given deadline. Each hop has a new instance
// of c; [Brace] also has its HTTP transport and middleware.
func FiveHops(t *testing.T, c Client, deadline time.Duration) (result Cascade) {
	synctest.Test(t, func(t *testing.T) {
		var (
			handlers       sync.WaitGroup
			requests, late atomic.Int64
			start          = time.Now()
		)
		call := hopTo(c, wire{&handlers, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			if time.Since(start) > deadline {
				late.Add(1)
			}
			w.WriteHeader(http.StatusServiceUnavailable)
		})})
		for range hops - 1 {
			call = hopTo(c, wire{&handlers, relay(c, call)})
		}

		ctx, cancel := context.WithTimeout(context.Background(), deadline)
		defer cancel()
		if call(ctx) == nil {
			t.Errorf("%s: the call succeeded", c.Name)
		}
		took := time.Since(start)
		handlers.Wait()
		result = Cascade{int(requests.Load()), int(late.Load()), took}
	})
	return result
}

func relay(c Client, call callee) http.Handler {
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if call(r.Context()) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	if c.Name == Brace.Name {
		return bracehttp.Deadline(bracehttp.DeadlineConfig{Max: hopTimeout})(bracehttp.RetryGuard(h))
	}
	return h
}

func hopTo(c Client, next http.RoundTripper) callee {
	policy := c.New(hopTimeout)
	if c.Name == Brace.Name {
		return get(bracehttp.NewTransport(policy, bracehttp.TransportConfig{Base: next}))
	}
	return func(ctx context.Context) error { return policy.Do(ctx, get(next)) }
}

func get(transport http.RoundTripper) callee {
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://next.invalid/", nil)
		if err != nil {
			return err
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return errUnavailable
		}
		return nil
	}
}

// A wire carries only the request to its handler, which works on after the
// caller has left, as it would behind a proxy that does not pass that on.
type wire struct {
	running *sync.WaitGroup
	handler http.Handler
}

func (w wire) RoundTrip(req *http.Request) (*http.Response, error) {
	answer, received := make(chan *httptest.ResponseRecorder, 1), req.Clone(context.Background())
	w.running.Go(func() {
		time.Sleep(hopTime)
		recorder := httptest.NewRecorder()
		w.handler.ServeHTTP(recorder, received)
		answer <- recorder
	})
	select {
	case recorder := <-answer:
		return recorder.Result(), nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}
