package crashtest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

type client struct {
	fleet []*server
	http  http.Client
}

func newClient(fleet []*server) *client {
	return &client{fleet, http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: keysInFlight * copies}}}
}

// answer is how one copy of a charge ended.
type answer struct {
	receipt string
	unknown bool
	err     error
}

// charge tries each server in turn until the answer is final.
func (c *client) charge(ctx context.Context, key string, turn int) answer {
	for ; ; turn++ {
		status, body, err := post(ctx, &c.http, c.fleet[turn%len(c.fleet)].url, http.Header{keyHeader: {key}})
		switch {
		case ctx.Err() != nil:
			return answer{err: fmt.Errorf("no final answer: %w", ctx.Err())}
		case err != nil, status == http.StatusConflict, status == http.StatusServiceUnavailable:
			time.Sleep(time.Millisecond)
		case status == http.StatusOK:
			return answer{receipt: body}
		case strings.Contains(body, "idempotency-outcome-unknown"):
			return answer{unknown: true}
		default:
			return answer{err: fmt.Errorf("status %d: %s", status, body)}
		}
	}
}

// sendFatalCharge returns once s has died of it. It takes a new connection, on
// which net/http does not resend a request.
func sendFatalCharge(ctx context.Context, s *server, key string) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	_, _, _ = post(ctx, client, s.url, http.Header{keyHeader: {key}, fatalHeader: {"true"}})
}

func post(ctx context.Context, client *http.Client, url string, header http.Header) (status int, body string, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("amount=10"))
	if err != nil {
		return 0, "", err
	}
	req.Header = header
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}
