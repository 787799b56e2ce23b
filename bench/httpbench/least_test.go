package httpbench

import (
	"context"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"
)

// least is a yardstick. It does only what any transport must, to bound an attempt
// with a context and to tell the server the time left. It has no policy.
type least struct{ base http.RoundTripper }

// leastAttempt is one allocation for all that an attempt needs.
type leastAttempt struct {
	io.ReadCloser
	cancel   context.CancelFunc
	out      http.Request
	timeLeft [1]string
}

func (l least) RoundTrip(req *http.Request) (*http.Response, error) {
	deadline := time.Now().Add(attemptTimeout)
	ctx, cancel := context.WithDeadline(req.Context(), deadline)
	a := &leastAttempt{cancel: cancel, out: *req.WithContext(ctx)}
	a.timeLeft[0] = strconv.FormatInt(time.Until(deadline).Milliseconds(), 10)
	a.out.Header = http.Header{"X-Request-Timeout-Ms": a.timeLeft[:]}
	maps.Copy(a.out.Header, req.Header)

	resp, err := l.base.RoundTrip(&a.out)
	if err != nil {
		cancel()
		return nil, err
	}
	a.ReadCloser, resp.Body = resp.Body, a
	return resp, nil
}

func (a *leastAttempt) Close() error {
	defer a.cancel()
	return a.ReadCloser.Close()
}
