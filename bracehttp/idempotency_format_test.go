package bracehttp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/dedup"
)

// These values are in users' stores. Add versions; never edit one.
const (
	goldenFingerprint = "v1:d4b650743a28d6154678116e0278a8e8ae62bb77db2429e5d691189005409d56"
	goldenEnvelope    = "\x01\x00\x00\x00"
	goldenAnswer      = "\x01\xc9\x01\x02" + "\x04Link\x02\x03<a>\x03<b>" + "\x08Location\x01\x02/1" + "paid"
)

func recordKeyedPost(store dedup.Store, key string, handler http.HandlerFunc) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/charges?x=1", strings.NewReader("10"))
	r.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	cfg := bracehttp.IdempotencyConfig{Store: store, Scope: func(*http.Request) string { return "acme" }}
	bracehttp.Idempotency(cfg)(handler).ServeHTTP(w, r)
	return w
}

func replayStoredAnswer(t *testing.T, answer string) *httptest.ResponseRecorder {
	store := newHookedStore()
	store.claim = func(context.Context, dedup.Claim) (dedup.Record, error) {
		return dedup.Record{State: dedup.StateDone, Result: []byte(goldenEnvelope + answer)}, nil
	}
	return recordKeyedPost(store, "k", func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
}

func TestIdempotencyWritesTheGoldenFormats(t *testing.T) {
	store := newHookedStore()
	var fingerprint, stored string
	store.complete = func(_ context.Context, c dedup.Claim, result []byte) error {
		fingerprint, stored = c.Fingerprint, string(result)
		return nil
	}
	recordKeyedPost(store, "k", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/1")
		w.Header().Set("Set-Cookie", "never=stored")
		w.Header()["Link"] = []string{"<a>", "<b>"}
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, "paid")
	})
	assert.Equal(t, goldenFingerprint, fingerprint)
	assert.Equal(t, goldenEnvelope+goldenAnswer, stored)
}

func TestIdempotencyReadsTheGoldenAnswer(t *testing.T) {
	w := replayStoredAnswer(t, goldenAnswer)
	assert.Equal(t, http.StatusCreated, w.Code)
	assert.Equal(t, http.Header{"Link": {"<a>", "<b>"}, "Location": {"/1"}, "Idempotent-Replayed": {"true"}}, w.Header())
	assert.Equal(t, "paid", w.Body.String())
}

func TestIdempotencyRefusesAnUnreadableAnswer(t *testing.T) {
	assert.Equal(t, http.StatusServiceUnavailable, replayStoredAnswer(t, "\x02"+goldenAnswer[1:]).Code)
	for end := 1; end < len(goldenAnswer)-len("paid"); end++ {
		assert.Equal(t, http.StatusServiceUnavailable, replayStoredAnswer(t, goldenAnswer[:end]).Code, "cut at %d", end)
	}
}

func FuzzIdempotencyStoredAnswer(f *testing.F) {
	f.Add(goldenAnswer)
	f.Add("\x01\xc8\x01\xff\xff\xff\xff\xff\xff\xff\xff\x7f")
	f.Fuzz(func(t *testing.T, answer string) {
		w := replayStoredAnswer(t, answer)
		if w.Header().Get("Idempotent-Replayed") == "" {
			assert.Equal(t, http.StatusServiceUnavailable, w.Code)
		} else if answer != "" {
			assert.GreaterOrEqual(t, w.Code, http.StatusOK)
			assert.True(t, strings.HasSuffix(answer, w.Body.String()))
		}
	})
}

// For printable ASCII, Go's string literals are an independent model of the header's.
func FuzzIdempotencyKeyHeader(f *testing.F) {
	for _, seed := range []string{"k", ` "a\"b\\" `, `"`, `"a\`, `""`, "é", `"a";b`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		store := dedup.NewMemoryStore(dedup.MemoryConfig{})
		w := recordKeyedPost(store, line, echoCharge)
		if w.Code != http.StatusCreated {
			assert.Equal(t, http.StatusBadRequest, w.Code)
			return
		}
		key := strings.Trim(line, " \t")
		if key[0] == '"' {
			var err error
			key, err = strconv.Unquote(key)
			assert.NoError(t, err)
		}
		assert.Equal(t, "true", recordKeyedPost(store, strconv.Quote(key), echoCharge).Header().Get("Idempotent-Replayed"))
	})
}
