package interop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	azruntime "github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/bradfitz/gomemcache/memcache"
	redigo "github.com/gomodule/redigo/redis"
	"github.com/googleapis/gax-go/v2/apierror"
	mssql "github.com/microsoft/go-mssqldb"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"google.golang.org/api/googleapi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	kubernetes "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/brace-go/brace"
)

// A treatment is what a dependency does with a write that keeps returning one error.
type treatment struct {
	outcome   brace.Outcome
	attempts  uint64
	throttled bool
}

var (
	answer    = treatment{outcome: brace.Success, attempts: 1}
	conflict  = treatment{outcome: brace.Success, attempts: 3}
	failure   = treatment{outcome: brace.Failure, attempts: 3}
	lost      = treatment{outcome: brace.Failure, attempts: 1}
	mistake   = treatment{outcome: brace.Neutral, attempts: 1}
	throttled = treatment{outcome: brace.Neutral, attempts: 3, throttled: true}
)

func assertTreatment(t *testing.T, want treatment, errs ...error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		for _, err := range errs {
			require.Error(t, err)
			wrapped, d := fmt.Errorf("load: %w", err), quickDependency(t)
			call := func() error { return d.Do(t.Context(), func(context.Context) error { return wrapped }) }
			require.ErrorIs(t, call(), wrapped)
			v := brace.VerdictOf(wrapped)
			assert.Equal(t, want, treatment{v.Outcome, d.Stats().Attempts, v.Throttled}, "%T %v", err, err)
			if want == answer || want == mistake {
				for range 20 {
					time.Sleep(time.Second)
					require.Same(t, wrapped, call())
				}
				assert.Zero(t, d.Stats().Failures)
			}
		}
	})
}

// cannedClient answers every request itself, and opens no socket.
type cannedClient struct{ handler http.HandlerFunc }

func (c cannedClient) Do(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	c.handler(w, req)
	resp := w.Result()
	resp.Request = req
	return resp, nil
}

func (c cannedClient) get() *http.Response {
	resp, _ := c.Do(httptest.NewRequest(http.MethodGet, "http://api.test/", nil))
	return resp
}

func googleError(c cannedClient) error { return googleapi.CheckResponse(c.get()) } //nolint:bodyclose // It is in memory.

// httpClients each return their library's error for a response.
var httpClients = map[string]func(cannedClient) error{
	"OpenAI": func(c cannedClient) error {
		models := openai.NewModelService(openaioption.WithBaseURL("https://api.test/"), openaioption.WithHTTPClient(c),
			openaioption.WithMaxRetries(0), openaioption.WithAPIKey("placeholder"))
		_, err := models.Get(context.Background(), "model")
		return err
	},
	"Anthropic": func(c cannedClient) error {
		models := anthropic.NewModelService(anthropicoption.WithBaseURL("https://api.test/"), anthropicoption.WithHTTPClient(c),
			anthropicoption.WithMaxRetries(0), anthropicoption.WithAPIKey("placeholder"))
		_, err := models.Get(context.Background(), "model", anthropic.ModelGetParams{})
		return err
	},
	"Azure":     func(c cannedClient) error { return azruntime.NewResponseError(c.get()) },
	"googleapi": googleError,
	"gax": func(c cannedClient) error {
		err, _ := apierror.FromError(googleError(c))
		return err
	},
}

func TestTheErrorsOfHTTPClientsGoByTheirStatus(t *testing.T) {
	for name, errorFor := range httpClients {
		t.Run(name, func(t *testing.T) {
			of := func(status int, headers ...string) error {
				return errorFor(cannedClient{reply(status, `{"error": {"message": "no"}}`, headers...)})
			}
			assertTreatment(t, answer, of(400), of(403), of(404), of(409))
			assertTreatment(t, failure, of(408), of(500), of(503), of(529))
			assertTreatment(t, throttled, of(429), of(429, "Retry-After", "soon"))
			assert.Equal(t, 7*time.Second, brace.VerdictOf(of(429, "Retry-After", "7")).RetryAfter)
			assert.Greater(t, brace.VerdictOf(of(503, "Retry-After", "99999999999999999999")).RetryAfter, time.Hour)
		})
	}
}

func TestSomeBodiesOverruleTheStatus(t *testing.T) {
	assertTreatment(t, answer, httpClients["OpenAI"](cannedClient{reply(429, `{"error": {"code": "insufficient_quota"}}`)}))
	assertTreatment(t, throttled, googleError(cannedClient{reply(403, `{"error": {"code": 403, "errors": [{"reason": "rateLimitExceeded"}]}}`)}))
}

func TestAGaxErrorThatWrapsNothing(t *testing.T) {
	overHTTP, _ := apierror.ParseError(&googleapi.Error{Code: 409}, false)
	overGRPC, _ := apierror.ParseError(status.Error(codes.NotFound, "no"), false)
	wrapping, _ := apierror.FromError(status.Error(codes.NotFound, "no"))
	assertTreatment(t, answer, overHTTP, overGRPC, wrapping)
}

func TestTheErrorsOfKubernetes(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	assertTreatment(t, answer, kubernetes.NewNotFound(pods, "a"), kubernetes.NewAlreadyExists(pods, "a"), kubernetes.NewBadRequest("no"))
	assertTreatment(t, conflict, kubernetes.NewConflict(pods, "a", errors.New("it has been modified")))
	assertTreatment(t, failure, kubernetes.NewServiceUnavailable("no"), kubernetes.NewServerTimeout(pods, "list", 1))
	assertTreatment(t, throttled, kubernetes.NewTooManyRequests("later", 3))
	assert.Equal(t, 3*time.Second, brace.VerdictOf(kubernetes.NewTooManyRequests("later", 3)).RetryAfter)
}

func TestTheErrorsOfGRPC(t *testing.T) {
	for want, list := range map[treatment][]codes.Code{
		answer: {
			codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
			codes.FailedPrecondition, codes.OutOfRange, codes.Unimplemented, codes.Unauthenticated,
		},
		conflict:  {codes.Aborted},
		throttled: {codes.ResourceExhausted},
		failure:   {codes.Unknown, codes.Internal, codes.DataLoss},
		lost:      {codes.Unavailable, codes.DeadlineExceeded},
	} {
		for _, code := range list {
			assertTreatment(t, want, status.Error(code, "no"))
		}
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	defer server.Stop()
	go func() { _ = server.Serve(listener) }()
	invoke := func(options ...grpc.DialOption) error {
		conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
		require.NoError(t, err)
		defer conn.Close()
		return conn.Invoke(t.Context(), "/shop/Buy", new(emptypb.Empty), new(emptypb.Empty), grpc.MaxCallSendMsgSize(-1))
	}
	tooLarge := invoke()
	require.Equal(t, codes.ResourceExhausted, status.Code(tooLarge))
	assertTreatment(t, answer, tooLarge)

	neverSent := invoke(grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, errors.New("refused") }))
	require.Equal(t, codes.Unavailable, status.Code(neverSent))
	assertTreatment(t, failure, neverSent)
}

func TestTheAWSSDKsInvalidParametersAreTheCallersOwn(t *testing.T) {
	f := startFlaky(t, awsIdentity, awsIdentity)
	_, err := awsClient(f, awsNoRetries).AssumeRole(t.Context(), &sts.AssumeRoleInput{})
	assertTreatment(t, mistake, err)
	assert.Zero(t, f.requests.Load())
}

func TestTheErrorsOfMongoDB(t *testing.T) {
	assertTreatment(t, answer, mongo.ErrNoDocuments, mongo.CommandError{Code: 11001}, mongo.CommandError{Code: 12582},
		mongo.WriteException{WriteErrors: mongo.WriteErrors{{Code: 11000}}},
		mongo.BulkWriteException{WriteErrors: []mongo.BulkWriteError{{WriteError: mongo.WriteError{Code: 121}}}})
	assertTreatment(t, conflict, mongo.CommandError{Code: 112})
	assertTreatment(t, lost, mongo.CommandError{Labels: []string{"NetworkError"}})
	assertTreatment(t, failure, mongo.CommandError{Code: 10107})
}

func TestTheErrorsOfSQLServer(t *testing.T) {
	of := func(number int32, class uint8) error { return mssql.Error{Number: number, Class: class} }
	assertTreatment(t, answer, of(2627, 14), of(2601, 14), of(547, 16), of(102, 15))
	assertTreatment(t, conflict, of(1205, 13), of(1222, 16), of(3960, 16))
	assertTreatment(t, failure, of(3906, 16), of(4060, 11), of(10928, 16), of(40613, 17), of(18456, 14), of(824, 24))
}

func TestTheErrorsOfOtherCacheClients(t *testing.T) {
	assertTreatment(t, answer, memcache.ErrCacheMiss, memcache.ErrNotStored, rueidis.Nil, redigo.ErrNil, redigo.Error("WRONGTYPE no"))
	assertTreatment(t, conflict, memcache.ErrCASConflict)
	assertTreatment(t, failure, memcache.ErrServerError, redigo.Error("LOADING the data"))
}
