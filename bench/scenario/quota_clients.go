package scenario

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/timeout"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// An HTTPClient is one way to call an HTTP API.
type HTTPClient struct {
	Name string
	New  func(base http.RoundTripper, timeout time.Duration) http.RoundTripper
}

// The HTTP clients. failsafe-go has nothing like a patient call.
var (
	FailsafeHTTP = HTTPClient{"failsafe-go", failsafeHTTP}
	AWSAdaptive  = HTTPClient{"AWS adaptive", awsAdaptive}
	BraceHTTP    = HTTPClient{"brace", braceHTTP}
)

func braceHTTP(base http.RoundTripper, d time.Duration) http.RoundTripper {
	return bracehttp.NewTransport(newBrace(brace.Config{Timeout: d}), bracehttp.TransportConfig{Base: base})
}

// failsafeHTTP is failsafe-go's retry policy for HTTP, which obeys Retry-After,
// with brace's default backoff where there is none.
//
//nolint:bodyclose // A response is only a type argument here.
func failsafeHTTP(base http.RoundTripper, d time.Duration) http.RoundTripper {
	retries := failsafehttp.NewRetryPolicyBuilder().WithBackoff(baseDelay, maxDelay).WithJitterFactor(jitter)
	return failsafehttp.NewRoundTripper(base, retries.Build(), timeout.New[*http.Response](d))
}

// awsAdaptive is the AWS SDK's own retry loop in adaptive mode, with its defaults.
// A 429 is given the error code by which the SDK knows throttling.
func awsAdaptive(base http.RoundTripper, d time.Duration) http.RoundTripper {
	mode := retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) { o.FailOnNoAttemptTokens = true })
	loop := retry.NewAttemptMiddleware(awsQueue{mode, d, make(chan struct{}, 1)}, func(req any) any { return req })
	return roundTripFunc(func(req *http.Request) (resp *http.Response, err error) {
		send := func(ctx context.Context, _ middleware.FinalizeInput) (out middleware.FinalizeOutput, _ middleware.Metadata, err error) {
			ctx, cancel := context.WithTimeout(ctx, d)
			defer cancel()
			if resp, err = base.RoundTrip(req.WithContext(ctx)); err == nil { //nolint:bodyclose // it has no body
				err = awsError(resp)
			}
			return out, middleware.Metadata{}, err
		}
		_, _, err = loop.HandleFinalize(req.Context(), middleware.FinalizeInput{Request: req}, middleware.FinalizeHandlerFunc(send))
		return resp, err
	})
}

// awsQueue waits for the SDK's tokens in place of its own loop, whose sleeps round
// to zero and so stop virtual time. Calls wait in order, and as long as at brace:
// for one timeout, unless they are patient.
type awsQueue struct {
	*retry.AdaptiveMode
	maxWait time.Duration
	head    chan struct{}
}

func (q awsQueue) GetAttemptToken(ctx context.Context) (release func(error) error, err error) {
	if !ctx.Value(quotaCallKey{}).(*quotaCall).patient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, q.maxWait)
		defer cancel()
	}
	select {
	case q.head <- struct{}{}:
		defer func() { <-q.head }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for {
		if release, err = q.AdaptiveMode.GetAttemptToken(ctx); err == nil || sleep(ctx, time.Millisecond) != nil {
			return release, err
		}
	}
}

func awsError(resp *http.Response) error {
	code := "ServiceUnavailable"
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusTooManyRequests:
		code = "TooManyRequestsException"
	}
	return &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: resp}, Err: &smithy.GenericAPIError{Code: code}}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
