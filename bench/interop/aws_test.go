package interop

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// awsClient loads no config and no credential chain, so it knows of no server but f.
func awsClient(f *flaky, retries func(*sts.Options)) *sts.Client {
	return sts.New(sts.Options{
		Region:       "us-east-1",
		BaseEndpoint: aws.String(f.URL),
		HTTPClient:   f.Client(),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "placeholder", SecretAccessKey: "placeholder"}, nil
		}),
	}, retries)
}

func awsOwnRetries(o *sts.Options) {
	o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
		o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
	})
}

func awsNoRetries(o *sts.Options) { o.Retryer = aws.NopRetryer{} }

// awsOneAttempt has the SDK wrap errors in its MaxAttemptsError.
func awsOneAttempt(o *sts.Options) { o.RetryMaxAttempts = 1 }

func whoAmI(client *sts.Client) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := client.GetCallerIdentity(ctx, nil)
		return err
	}
}

var awsIdentity = reply(200, `<GetCallerIdentityResponse><GetCallerIdentityResult/></GetCallerIdentityResponse>`)

func awsError(status int, code string, headers ...string) http.HandlerFunc {
	return reply(status, "<ErrorResponse><Error><Code>"+code+"</Code></Error></ErrorResponse>", headers...)
}

func TestBraceRetriesWhatTheAWSSDKWouldAndNoMore(t *testing.T) {
	anHourAhead := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	retried := map[string]http.HandlerFunc{
		"429":        awsError(429, "Other"),
		"no answer":  hangUp,
		"clock skew": awsError(403, "SignatureDoesNotMatch", "Date", anHourAhead),
	}
	// The SDK's own lists, so that a code added to them fails this test.
	for code := range retry.DefaultThrottleErrorCodes {
		retried[code] = awsError(400, code)
	}
	for code := range retry.DefaultRetryableErrorCodes {
		retried[code] = awsError(400, code)
	}
	for status := range retry.DefaultRetryableHTTPStatusCodes {
		retried[http.StatusText(status)] = awsError(status, "Other")
	}
	final := map[string]http.HandlerFunc{
		"invalid":       awsError(400, "ValidationError"),
		"bad signature": awsError(403, "SignatureDoesNotMatch"),
		"not found":     awsError(404, "NoSuchEntity"),
		"not modified":  reply(304, ""),
	}

	for requests, faults := range map[int32]map[string]http.HandlerFunc{2: retried, 1: final} {
		for name, fault := range faults {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				alone := startFlaky(t, fault, awsIdentity)
				_ = whoAmI(awsClient(alone, awsOwnRetries))(t.Context())
				require.Equal(t, requests, alone.requests.Load(), "by the SDK alone")

				for _, off := range []func(*sts.Options){awsNoRetries, awsOneAttempt} {
					f, d := startFlaky(t, fault, awsIdentity), quickDependency(t)
					err := d.Do(brace.Idempotent(t.Context()), whoAmI(awsClient(f, off)))
					assert.Equal(t, requests, f.requests.Load())
					assert.Equal(t, requests == 2, err == nil, err)
					assert.Zero(t, d.Stats().Failures)
				}
			})
		}
	}
}

func TestAnAWSResponseThatIsCutShortIsRetried(t *testing.T) {
	for _, status := range []int{200, 400} {
		f := startFlaky(t, cutShort(reply(status, "<Err")), awsIdentity)
		assert.NoError(t, quickDependency(t).Do(brace.Idempotent(t.Context()), whoAmI(awsClient(f, awsNoRetries))), status)
	}
}

func TestAWSThrottlingIsNoFailureButAnOutageIs(t *testing.T) {
	for code, failures := range map[string]uint64{"SlowDown": 0, "ServiceUnavailable": 1} {
		f, d := startFlaky(t, awsError(503, code), awsError(503, code)), quickDependency(t)
		require.ErrorContains(t, d.Do(t.Context(), whoAmI(awsClient(f, awsNoRetries))), code)
		assert.Equal(t, failures, d.Stats().Failures, code)
	}
}

func TestAWSThrottlingDoesNotRepeatAnAtMostOnceCall(t *testing.T) {
	f := startFlaky(t, awsError(400, "Throttling"), awsIdentity)
	err := quickDependency(t).Do(brace.AtMostOnce(t.Context()), whoAmI(awsClient(f, awsNoRetries)))
	require.ErrorContains(t, err, "Throttling")
	assert.False(t, brace.NotSent(err))
}
