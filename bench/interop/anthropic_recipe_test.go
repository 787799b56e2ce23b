package interop

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// An assistant is the recipe in docs/models.md.
type assistant struct {
	models   *brace.Dependency
	messages anthropic.MessageService
}

func newAssistant(t *testing.T, first, second string) *assistant {
	models, err := brace.New(brace.Config{
		Name:       "models",
		Timeout:    30 * time.Second,
		Idempotent: true,                    // A repeat costs tokens, but changes nothing.
		Endpoints:  []string{first, second}, // base URLs
	})
	require.NoError(t, err)
	client := bracehttp.NewClient(models)
	messages := anthropic.NewMessageService(
		option.WithBaseURL(first),
		option.WithHTTPClient(client),
		option.WithMaxRetries(0),
	)
	t.Cleanup(client.CloseIdleConnections)
	return &assistant{models, messages}
}

func (a *assistant) ask(ctx context.Context, params anthropic.MessageNewParams) (string, error) {
	messages := a.messages
	var text strings.Builder

	ctx = brace.WithQuota(ctx, params.Model)
	ctx = bracehttp.Streaming(ctx, time.Minute) // the longest silence
	stream := messages.NewStreaming(ctx, params)
	defer stream.Close()
	for stream.Next() {
		text.WriteString(stream.Current().Delta.Text)
	}
	bracehttp.FailStream(ctx, stream.Err()) // an error event in a 200 stream
	return text.String(), stream.Err()
}

// deployments returns an assistant with two deployments that both act as server does.
func deployments(t *testing.T, server http.Handler) *assistant {
	first, second := httptest.NewServer(server), httptest.NewServer(server)
	t.Cleanup(first.Close)
	t.Cleanup(second.Close)
	return newAssistant(t, first.URL, second.URL)
}

func TestTheModelRecipeSurvivesWhatTheSDKAloneDoes(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"500": apiError(500), "529": apiError(529), "429": apiError(429, "Retry-After-Ms", "5"), "no answer": hangUp,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			alone, err := streamText(t.Context(), startFlaky(t, fault, streamOf(0, "Good ", "day")))
			require.NoError(t, err)

			f := startFlaky(t, fault, streamOf(0, "Good ", "day"))
			a := deployments(t, f.Config.Handler)
			text, err := a.ask(t.Context(), greeting)
			require.NoError(t, err)
			assert.Equal(t, alone, text)
			assert.EqualValues(t, 2, f.requests.Load())
			assert.Zero(t, a.models.Stats().Failures)
		})
	}
}

func TestTheModelRecipeMovesToTheOtherDeployment(t *testing.T) {
	overloaded, well := httptest.NewServer(apiError(529)), httptest.NewServer(streamOf(0, "Hello"))
	defer overloaded.Close()
	defer well.Close()
	a := newAssistant(t, overloaded.URL, well.URL)
	for range 20 {
		text, err := a.ask(t.Context(), greeting)
		require.NoError(t, err)
		assert.Equal(t, "Hello", text)
	}
}

func TestTheModelRecipeCountsAnErrorEventButNotARefusedRequest(t *testing.T) {
	errorEvent := func(w http.ResponseWriter, r *http.Request) {
		streamOf(0, "Good ")(w, r)
		_, _ = io.WriteString(w, "event: error\ndata: "+`{"type":"error","error":{"type":"overloaded_error"}}`+"\n\n")
	}
	a := deployments(t, startFlaky(t, errorEvent, apiError(400)).Config.Handler)

	text, err := a.ask(t.Context(), greeting)
	assert.Equal(t, "Good ", text)
	assert.ErrorContains(t, err, "overloaded_error")
	assert.EqualValues(t, 1, a.models.Stats().Failures)

	_, err = a.ask(t.Context(), greeting)
	assert.ErrorContains(t, err, "400")
	assert.EqualValues(t, 1, a.models.Stats().Failures)
	assert.EqualValues(t, 2, a.models.Stats().Attempts)
}

func TestTheModelRecipeKeepsOneModelsSpentQuotaFromAnother(t *testing.T) {
	a := deployments(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "large") {
			apiError(429, "Retry-After", "3600")(w, r)
		} else {
			streamOf(0, "Hello")(w, r)
		}
	}))
	large := greeting
	large.Model = "large"
	require.Eventually(t, func() bool {
		_, err := a.ask(t.Context(), large)
		return errors.Is(err, brace.ErrRateLimited)
	}, time.Minute, 10*time.Millisecond, "the large model's calls are held back")

	for range 10 {
		_, err := a.ask(t.Context(), greeting)
		require.NoError(t, err)
	}
}
