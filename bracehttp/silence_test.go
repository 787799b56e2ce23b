package bracehttp_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func TestHandlerThatRunsOutOfTimeInSilenceIsNotASuccess(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, limit := range []func(http.Handler) http.Handler{
			bracehttp.Deadline(bracehttp.DeadlineConfig{Max: short}),
			bracehttp.Shed(brace.NewTimeout(short)),
		} {
			got := t.get(&http.Client{Transport: t.base}, t.serve(limit(http.HandlerFunc(hang)).ServeHTTP).URL)
			t.wantStatus(504, got)
		}
	})
}

func TestAnswerBegunBeforeTimeRunsOutIsLeftAlone(t *testing.T) {
	limit := bracehttp.Deadline(bracehttp.DeadlineConfig{Max: short})
	for name, begin := range map[string]func(http.ResponseWriter){
		"WriteHeader": func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK) },
		"Write":       func(w http.ResponseWriter) { _, _ = w.Write(nil) },
		"WriteString": func(w http.ResponseWriter) { _, _ = io.WriteString(w, "") },
		"ReadFrom":    func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(http.NoBody) },
		"Flush":       func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := httptest.NewRecorder()
				limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					begin(w)
					hang(w, r)
				})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
				assert.Equal(t, 200, w.Code)
				assert.Empty(t, w.Body.String())
			})
		})
	}
}
