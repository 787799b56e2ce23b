package interop

import (
	"context"
	"fmt"
	"net/http"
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

// messagesOf does not use anthropic.NewClient, which reads an address and
// credentials from the environment.
func messagesOf(f *flaky) anthropic.MessageService {
	return anthropic.NewMessageService(option.WithBaseURL(f.URL), option.WithAPIKey("placeholder"), option.WithHTTPClient(f.Client()))
}

var greeting = anthropic.MessageNewParams{
	Model:     "placeholder",
	MaxTokens: 10,
	Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Hello"))},
}

// streamText asks f for a message as a stream.
func streamText(ctx context.Context, f *flaky, opts ...option.RequestOption) (string, error) {
	messages := messagesOf(f)
	stream := messages.NewStreaming(ctx, greeting, opts...)
	defer stream.Close()
	var text strings.Builder
	for stream.Next() {
		text.WriteString(stream.Current().Delta.Text)
	}
	return text.String(), stream.Err()
}

// through follows the advice in docs/http.md: the SDK's retries are off, and the
// transport retries a 500 and a body that breaks.
func through(t *testing.T, d *brace.Dependency) []option.RequestOption {
	cfg := bracehttp.TransportConfig{RetryStatuses: []int{408, 500, 502, 503, 504, 529}, ReadAheadBytes: 1 << 20}
	client := &http.Client{Transport: bracehttp.NewTransport(d, cfg)}
	t.Cleanup(client.CloseIdleConnections)
	return []option.RequestOption{option.WithHTTPClient(client), option.WithMaxRetries(0)}
}

// streamOf sends each word as an event, with a pause after it.
func streamOf(pause time.Duration, words ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, word := range words {
			fmt.Fprintf(w, "event: content_block_delta\ndata: "+
				`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":%q}}`+"\n\n", word)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(pause)
		}
	}
}

func apiError(status int, headers ...string) http.HandlerFunc {
	return reply(status, `{"type":"error","error":{"type":"api_error","message":"sorry"}}`,
		append(headers, "Content-Type", "application/json")...)
}

// The SDK repeats a POST that has no key, even if it may have run. brace does
// that only if the server says so, or the caller gives a key or marks it Idempotent.
func TestTheTransportRetriesWhatTheAnthropicSDKWouldWhenThatIsSafe(t *testing.T) {
	const once, twice = 1, 2
	for name, c := range map[string]struct {
		fault               http.HandlerFunc
		sdk, unkeyed, keyed int32
	}{
		"529 that asks for a retry": {apiError(529, "X-Should-Retry", "true"), twice, twice, twice},
		"500 that asks for a retry": {apiError(500, "X-Should-Retry", "true"), twice, twice, twice},
		"400 that asks for a retry": {apiError(400, "X-Should-Retry", "true"), twice, twice, twice},
		"429":                       {apiError(429, "Retry-After-Ms", "5"), twice, twice, twice},
		"408":                       {apiError(408), twice, once, twice},
		"409":                       {apiError(409), twice, once, twice},
		"500":                       {apiError(500), twice, once, twice},
		"502":                       {apiError(502), twice, once, twice},
		"503":                       {apiError(503), twice, once, twice},
		"504":                       {apiError(504), twice, once, twice},
		"529":                       {apiError(529), twice, once, twice},
		"no answer":                 {hangUp, twice, once, twice},
		"529 that forbids a retry":  {apiError(529, "X-Should-Retry", "false"), once, once, once},
		"400":                       {apiError(400), once, once, once},
		"a stream that breaks":      {cutShort(streamOf(0, "Good ")), once, once, once},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requests := func(ctx context.Context, opts ...option.RequestOption) int32 {
				f := startFlaky(t, c.fault, streamOf(0, "Good ", "day"))
				text, err := streamText(ctx, f, opts...)
				if f.requests.Load() == once {
					assert.Error(t, err)
				} else if assert.NoError(t, err) {
					assert.Equal(t, "Good day", text)
				}
				return f.requests.Load()
			}
			keyed := brace.WithIdempotencyKey(t.Context(), "greeting-1")
			assert.Equal(t, c.sdk, requests(t.Context()), "the SDK alone")
			assert.Equal(t, c.unkeyed, requests(t.Context(), through(t, quickDependency(t))...), "with no key")
			assert.Equal(t, c.keyed, requests(keyed, through(t, quickDependency(t))...), "with a key")
			if name != "409" { // Without a key, that is an answer.
				assert.Equal(t, c.sdk, requests(brace.Idempotent(t.Context()), through(t, quickDependency(t))...), "Idempotent")
			}
		})
	}
}

func TestAMessageThatIsCutShortIsRetriedAsTheAnthropicSDKWould(t *testing.T) {
	requests := func(ctx context.Context, opts ...option.RequestOption) int32 {
		f := startFlaky(t, cutShort(reply(200, `{"id":`, "Content-Type", "application/json")),
			reply(200, `{"id":"whole"}`, "Content-Type", "application/json"))
		messages := messagesOf(f)
		message, err := messages.New(ctx, greeting, opts...)
		if f.requests.Load() == 1 {
			assert.Error(t, err)
		} else if assert.NoError(t, err) {
			assert.Equal(t, "whole", message.ID)
		}
		return f.requests.Load()
	}
	keyed := brace.WithIdempotencyKey(t.Context(), "greeting-1")
	assert.EqualValues(t, 2, requests(t.Context()), "the SDK alone")
	assert.EqualValues(t, 1, requests(t.Context(), through(t, quickDependency(t))...), "with no key")
	assert.EqualValues(t, 2, requests(keyed, through(t, quickDependency(t))...), "with a key")
}

func TestTheAnthropicSDKStillGetsItsOwnErrorWhenRetriesRunOut(t *testing.T) {
	overloaded := apiError(529, "X-Should-Retry", "true")
	f := startFlaky(t, overloaded, overloaded)
	_, err := streamText(t.Context(), f, through(t, quickDependency(t))...)

	var answer *anthropic.Error
	require.ErrorAs(t, err, &answer)
	assert.Equal(t, 529, answer.StatusCode)
	assert.Contains(t, answer.RawJSON(), "sorry")
	assert.EqualValues(t, 3, f.requests.Load())
}

func TestAnAnthropicStreamMayOutlastTheTimeout(t *testing.T) {
	t.Parallel()
	d, err := brace.New(brace.Config{Name: "api", Timeout: time.Second})
	require.NoError(t, err)
	f := startFlaky(t, apiError(529, "X-Should-Retry", "true"), streamOf(300*time.Millisecond, "a", "b", "c", "d", "e"))

	text, err := streamText(bracehttp.Streaming(t.Context(), time.Minute), f, through(t, d)...)
	require.NoError(t, err)
	assert.Equal(t, "abcde", text)
	assert.Zero(t, d.Stats().Failures)
}
