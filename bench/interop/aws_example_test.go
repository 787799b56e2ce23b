package interop

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/brace-go/brace"
)

// The SDK's first request fails. brace makes the retry, and the SDK signs it anew.
func Example_awsSDK() {
	identity, err := brace.New(brace.Config{Name: "sts", Timeout: 2 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			awsError(503, "ServiceUnavailable")(w, r)
		} else {
			awsIdentity(w, r)
		}
	}))
	defer server.Close()
	// This config loads nothing, so the SDK knows of no other server.
	ctx, cfg := context.Background(), aws.Config{
		Region:       "us-east-1",
		BaseEndpoint: aws.String(server.URL),
		HTTPClient:   server.Client(),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "placeholder", SecretAccessKey: "placeholder"}, nil
		}),
	}

	client := sts.NewFromConfig(cfg, func(o *sts.Options) { o.Retryer = aws.NopRetryer{} })
	out, err := brace.Get(ctx, identity, func(ctx context.Context) (*sts.GetCallerIdentityOutput, error) {
		return client.GetCallerIdentity(ctx, nil)
	})

	fmt.Println(out != nil, err, "after", requests.Load(), "requests and", identity.Stats().Attempts, "attempts")
	// Output: true <nil> after 2 requests and 2 attempts
}
