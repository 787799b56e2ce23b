package bracehttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func (t *wire) plain() *http.Client { return &http.Client{Transport: t.base} }

func (t *wire) wantProblem(status int, code string, got reply) {
	t.Helper()
	t.wantStatus(status, got)
	assert.Equal(t, "application/problem+json", got.header.Get("Content-Type"))
	assert.Contains(t, got.body, `"type":"urn:brace:problem:`+code+`"`)
}

func TestDeadlineRefusesExpiredWorkAndStopsTheRest(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(bracehttp.Deadline(bracehttp.DeadlineConfig{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.NotEqual(t, "0", r.Header.Get(ourTimeout))
			hang(w, r)
			bracehttp.WriteError(w, r.Context().Err())
		})).ServeHTTP)
		t.wantProblem(504, "deadline-expired", t.get(t.plain(), o.URL, ourTimeout, "0"))
		t.wantStatus(504, t.get(t.plain(), o.URL, ourTimeout, "20"))
	})
}

func TestRetryGuardMarksOnlyFailuresAfterAGiveUp(t *testing.T) {
	cases := map[string]struct {
		downstream []http.HandlerFunc
		own        http.HandlerFunc
		want       string
	}{
		"gave up":                 {[]http.HandlerFunc{answer(503)}, answer(503), "false"},
		"was told not to retry":   {[]http.HandlerFunc{answer(503, "X-Should-Retry", "false")}, answer(503), "false"},
		"gave up, but fell back":  {[]http.HandlerFunc{answer(503)}, answer(200), ""},
		"retried, and succeeded":  {[]http.HandlerFunc{answer(503), answer(200)}, answer(503), ""},
		"the handler has its say": {[]http.HandlerFunc{answer(503)}, answer(503, "X-Should-Retry", "true"), "true"},
	}
	onBothProtocols(t, func(t *wire) {
		for name, c := range cases {
			downstream, client := t.serve(c.downstream...), t.defaultClient()
			o := t.serve(bracehttp.RetryGuard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fetch(client, newRequest(r.Context(), http.MethodGet, downstream.URL, nil))
				c.own(w, r)
			})).ServeHTTP)
			assert.Equal(t, c.want, t.get(t.plain(), o.URL).header.Get("X-Should-Retry"), name)
		}
	})
}

func TestWriteErrorAnswersForEachKindOfFailure(test *testing.T) {
	t := newWire(test, 1)
	failure := func(p brace.Policy, h http.HandlerFunc) error { return t.get(t.client(p), t.serve(h).URL).failure }
	once, retrying, open := brace.Chain(), dependency(t, brace.Config{}), dependency(t, brace.Config{})
	open.Breaker().ForceOpen()

	for name, c := range map[string]struct {
		err                     error
		status                  int
		retryAfter, shouldRetry string
	}{
		"unknown error":    {errors.New("secret"), 502, "", ""},
		"broken":           {failure(once, dropReply), 502, "", ""},
		"500":              {failure(once, answer(500)), 502, "", "false"},
		"404":              {failure(once, answer(404)), 502, "", "false"},
		"503":              {failure(once, answer(503)), 503, "", ""},
		"503, retried":     {failure(retrying, answer(503)), 503, "", "false"},
		"429, long pause":  {failure(retrying, answer(429, "Retry-After", "90")), 503, "90", "false"},
		"refused":          {failure(open, answer(200)), 503, "", "false"},
		"part of a second": {brace.RetryAfter(brace.ErrRateLimited, 1100*time.Millisecond), 503, "2", ""},
		"504":              {failure(once, answer(504)), 504, "", ""},
		"timeout":          {failure(brace.NewTimeout(short), hang), 504, "", ""},
		"socket timeout":   {&net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}, 504, "", ""},
	} {
		w := httptest.NewRecorder()
		bracehttp.WriteError(w, fmt.Errorf("secret: %w", c.err))
		assert.Equal(t, c.status, w.Code, name)
		assert.Equal(t, c.retryAfter, w.Header().Get("Retry-After"), name)
		assert.Equal(t, c.shouldRetry, w.Header().Get("X-Should-Retry"), name)
		assert.NotContains(t, w.Body.String(), "secret", name)
	}
}

func TestShedRefusesWhatDoesNotFit(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		room, proceed := brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxQueue: 1}), make(chan struct{})
		o := t.serve(bracehttp.Shed(room)(sendWhen(proceed, 1)).ServeHTTP)
		admitted := make(chan reply, 2)
		for range 2 {
			go func() { admitted <- t.get(t.plain(), o.URL) }()
		}
		eventually(t, func() bool { return room.Usage().Waiting == 1 })

		shed := t.get(t.plain(), o.URL)
		t.wantProblem(503, "overloaded", shed)
		assert.Equal(t, "1", shed.header.Get("Retry-After"))

		close(proceed)
		t.wantStatus(200, <-admitted)
		t.wantStatus(200, <-admitted)
	})
}

func TestShedFreesThePermitOfAHandlerThatPanics(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		shed := bracehttp.Shed(brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1}))
		o := t.serve(shed(http.HandlerFunc(dropReply)).ServeHTTP, shed(answer(200)).ServeHTTP)
		assert.Error(t, t.get(t.plain(), o.URL).err)
		t.wantStatus(200, t.get(t.plain(), o.URL))
	})
}

func TestShedRunsTheHandlerOnceAndReportsItsFailures(t *testing.T) {
	serveUnder := func(p brace.Policy, h http.HandlerFunc) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		bracehttp.Shed(p)(h).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w
	}
	assert.Equal(t, "OK", serveUnder(runTwice, answer(200)).Body.String())

	dep := dependency(t, brace.Config{Breaker: brace.BreakerConfig{FailureCount: 1, OpenFor: time.Hour}})
	assert.Equal(t, 404, serveUnder(dep, answer(404)).Code)
	assert.Equal(t, "Internal Server Error", serveUnder(dep, answer(500)).Body.String())
	assert.Regexp(t, `^3[56]\d\d$`, serveUnder(dep, answer(200)).Header().Get("Retry-After"), "until the breaker probes")

	slow := dependency(t, brace.Config{Timeout: short})
	serveUnder(slow, hang)
	assert.EqualValues(t, 1, slow.Stats().Timeouts)
}

func TestWrappedWritersWorkWithResponseController(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		received := make(chan struct{})
		h := http.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(t, control.SetReadDeadline(time.Now().Add(ample)))
			assert.NoError(t, control.SetWriteDeadline(time.Now().Add(ample)))
			assert.NoError(t, control.EnableFullDuplex())
			if r.ProtoMajor == 2 {
				_, _, err := control.Hijack()
				assert.ErrorIs(t, err, http.ErrNotSupported)
			}

			_, _ = io.Copy(w, readOnce("a"))
			assert.NoError(t, control.Flush())
			<-received
			_, _ = io.WriteString(w, "b")
			w.(http.Flusher).Flush()
			<-received
		}))
		h = bracehttp.Shed(onePermit(t))(bracehttp.RetryGuard(h))
		h = bracehttp.Deadline(bracehttp.DeadlineConfig{Max: ample})(h)

		ctx, cancel := context.WithTimeout(t.Context(), ample)
		defer cancel()
		defer close(received)
		body := t.open(ctx, t.plain(), t.serve(h.ServeHTTP).URL)
		var got strings.Builder
		for range 2 {
			_, err := io.CopyN(&got, body, 1)
			require.NoError(t, err)
			received <- struct{}{}
		}
		assert.Equal(t, "ab", got.String())
	})
}

// uploadForm returns a keyed request with one file in a multipart form.
func uploadForm(t *testing.T) *http.Request {
	var body strings.Builder
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile("photo", "photo.jpg")
	require.NoError(t, err)
	_, _ = io.WriteString(file, "pixels")
	require.NoError(t, form.Close())
	return newRequest(t.Context(), http.MethodPost, "/", strings.NewReader(body.String()),
		"Content-Type", form.FormDataContentType(), "Idempotency-Key", "k", ourTimeout, "30000", callersPriority, "8")
}

func TestMiddlewareRemovesTheTemporaryFilesOfAFormParsedUnderIt(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	files := func() int {
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		return len(entries)
	}
	parse := func(r *http.Request) {
		assert.NoError(t, r.ParseMultipartForm(0))
		assert.Equal(t, 1, files())
	}
	keyed := func(scope func(*http.Request)) func(http.Handler) http.Handler {
		return func(h http.Handler) http.Handler { // a new store for each request
			return bracehttp.Idempotency(bracehttp.IdempotencyConfig{Scope: func(r *http.Request) string { scope(r); return "shop" }})(h)
		}
	}
	for name, wrap := range map[string]func(http.Handler) http.Handler{
		"Deadline":             bracehttp.Deadline(bracehttp.DeadlineConfig{}),
		"RetryGuard":           bracehttp.RetryGuard,
		"TrustPriority":        bracehttp.TrustPriority,
		"Shed":                 bracehttp.Shed(brace.Chain()),
		"Idempotency":          keyed(func(*http.Request) {}),
		"Idempotency in Scope": keyed(parse),
	} {
		parsing := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { parse(r) })
		wrap(parsing).ServeHTTP(httptest.NewRecorder(), uploadForm(t))
		require.Zero(t, files(), name)

		panicking := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { parse(r); panic("broken") })
		assert.Panics(t, func() { wrap(panicking).ServeHTTP(httptest.NewRecorder(), uploadForm(t)) })
		require.Zero(t, files(), name)

		outer := uploadForm(t)
		parse(outer)
		wrap(parsing).ServeHTTP(httptest.NewRecorder(), outer)
		require.Equal(t, 1, files(), "%s removed the files of a handler further out", name)
		require.NoError(t, outer.MultipartForm.RemoveAll())
	}
}
