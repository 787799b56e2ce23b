package brace_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func TestErrorsSayWhoWhyAndWhat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Timeout: time.Second, Breaker: brace.BreakerConfig{ConsecutiveFailures: 7, OpenFor: time.Minute}})
		assert.EqualError(t, d.Do(t.Context(), fail), "payments: retries exhausted after 3 attempts: boom")
		assert.EqualError(t, d.Do(brace.Idempotent(t.Context()), hang),
			"payments: retries exhausted after 3 attempts: attempt timed out: context deadline exceeded")
		assert.EqualError(t, d.Do(t.Context(), fail), "payments: circuit breaker open: boom")

		time.Sleep(10 * time.Second)
		refusal := details(t, d.Do(t.Context(), explode))
		assert.EqualError(t, refusal, "payments: circuit breaker open")
		assert.Zero(t, refusal.Attempts)
		assert.InDelta(t, 50*time.Second, refusal.RetryAfter, float64(100*ms))
		assert.False(t, refusal.Timeout())
	})
}

func TestMarksLeaveTheErrorAsItReads(t *testing.T) {
	marked := brace.NoRetry(os.ErrDeadlineExceeded)
	assert.EqualError(t, marked, os.ErrDeadlineExceeded.Error())
	assert.ErrorIs(t, marked, os.ErrDeadlineExceeded)
	assert.True(t, (&url.Error{Err: marked}).Timeout())

	assert.NoError(t, errors.Join(brace.Permanent(nil), brace.NoRetry(nil), brace.RetryAfter(nil, time.Second)))
}

func TestTheOutermostMarkWinsAndJoinedErrorsAreReadWithCare(t *testing.T) {
	unsent := brace.Mark(errBoom, brace.Verdict{NotSent: true})
	for i, tc := range []struct {
		err  error
		want brace.Verdict
	}{
		{nil, brace.Verdict{Outcome: brace.Success}},
		{errBoom, brace.Verdict{}},
		{brace.RetryAfter(errBoom, -time.Second), brace.Verdict{Retry: brace.Retryable}},
		{fmt.Errorf("a: %w", brace.NoRetry(brace.Permanent(errBoom))), brace.Verdict{Retry: brace.NotRetryable}},
		{errors.Join(unsent, unsent), brace.Verdict{NotSent: true}},
		{errors.Join(unsent, errBoom), brace.Verdict{}},
		{errors.Join(brace.Throttled(errBoom, 0), errBoom), brace.Verdict{Retry: brace.Retryable}},
		{errors.Join(brace.RetryAfter(errBoom, ms), brace.NoRetry(errBoom)), brace.Verdict{Retry: brace.NotRetryable, RetryAfter: ms}},
	} {
		assert.Equal(t, tc.want, brace.VerdictOf(tc.err), "case %d", i)
	}
}

func TestANestedRefusalDoesNotProveThatNothingWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger := newDependency(t, brace.Config{Name: "ledger"})
		ledger.Breaker().ForceOpen()
		charges := 0
		err := newDependency(t, brace.Config{}).Do(t.Context(), func(ctx context.Context) error {
			charges++
			return ledger.Do(ctx, explode)
		})
		assert.ErrorIs(t, err, brace.ErrBreakerOpen)
		assert.False(t, brace.NotSent(err))
		assert.Equal(t, 1, charges)
	})
}

func TestARequestThatWasNotSentDoesNotProveThatFnSentNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusing := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: errBoom}
		}}
		client := &http.Client{Transport: bracehttp.NewTransport(brace.NewTimeout(time.Second), bracehttp.TransportConfig{Base: refusing})}
		charges := 0
		err := newDependency(t, brace.Config{}).Do(brace.AtMostOnce(t.Context()), func(ctx context.Context) error {
			charges++
			req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://ledger.test", nil)
			require.NoError(t, err)
			_, err = client.Do(req) //nolint:bodyclose // There is no response.
			assert.True(t, brace.NotSent(err))
			return err
		})
		assert.False(t, brace.NotSent(err))
		assert.Equal(t, 1, charges)
	})
}

func TestIsTransient(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	_, refused := net.Dial("tcp", listener.Addr().String())

	for _, err := range []error{
		refused, brace.ErrTimeout, context.DeadlineExceeded, os.ErrDeadlineExceeded, io.ErrUnexpectedEOF, io.EOF,
		&url.Error{Err: io.EOF}, &net.OpError{Op: "dial", Err: &net.DNSError{IsTemporary: true}}, brace.RetryAfter(errBoom, 0),
	} {
		assert.True(t, brace.IsTransient(err), "%v", err)
	}
	for _, err := range []error{
		nil, errBoom, context.Canceled, brace.NoRetry(refused),
		&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}},
		&net.OpError{Op: "remote error", Err: errBoom},
		&url.Error{Err: x509.UnknownAuthorityError{}},
		brace.NewDeadline(time.Second).Do(within(t, 0), explode),
	} {
		assert.False(t, brace.IsTransient(err), "%v", err)
	}
}
