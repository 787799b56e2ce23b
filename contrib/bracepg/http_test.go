package bracepg_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/bracepg"
)

// serveCharges books each request, and then lets answer finish it. It returns a
// function that posts a body under one key.
func serveCharges(t *testing.T, db database, answer http.HandlerFunc) (post func(body string) (status int, text string)) {
	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Store: db.txStore(bracepg.TxStoreConfig{}),
		Scope: func(*http.Request) string { return "shop" },
	})
	server := httptest.NewServer(once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, book(r.Context(), "k", "paid"))
		answer(w, r)
	})))
	t.Cleanup(server.Close)
	return func(body string) (int, string) {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, strings.NewReader(body))
		req.Header.Set("Idempotency-Key", "k")
		resp, err := server.Client().Do(req)
		if !assert.NoError(t, err) {
			return 0, ""
		}
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		return resp.StatusCode, string(text)
	}
}

func TestHandlerCannotAnswerSuccessAheadOfACommitThatFails(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	db.exec("ALTER TABLE ledger ADD UNIQUE (key) INITIALLY DEFERRED; INSERT INTO ledger VALUES ('k', 'in the way')")
	post := serveCharges(t, db, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "paid")
		assert.NoError(t, http.NewResponseController(w).Flush())
	})
	status, text := post("10")
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.NotContains(t, text, "paid")

	db.exec("DELETE FROM ledger")
	for range 2 {
		status, text = post("10")
		assert.Equal(t, http.StatusOK, status)
		assert.Equal(t, "paid", text)
		assert.Equal(t, []string{"k"}, db.ledger())
	}
}

func TestStatusDecidesWhetherTheHandlerCommits(t *testing.T) {
	t.Parallel()
	for status, ledger := range map[int][]string{201: {"k"}, 402: {"k"}, 429: {}, 500: {}, 503: {}} {
		db := newDatabase(t)
		post := serveCharges(t, db, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		for range 2 {
			got, _ := post("10")
			assert.Equal(t, status, got)
		}
		assert.Equal(t, ledger, db.ledger(), "after %d", status)
	}
}

func TestOtherBodyIsRefusedWhileTheFirstIsUncommitted(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	running, finish, first := make(chan struct{}), make(chan struct{}), make(chan int)
	post := serveCharges(t, db, func(http.ResponseWriter, *http.Request) {
		close(running)
		<-finish
	})
	go func() {
		status, _ := post("10")
		first <- status
	}()
	<-running
	status, _ := post("99")
	assert.Equal(t, http.StatusUnprocessableEntity, status)
	close(finish)
	require.Equal(t, http.StatusOK, <-first)
}
